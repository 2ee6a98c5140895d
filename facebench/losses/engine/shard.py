"""The classes whose centres one process holds."""

from dataclasses import dataclass

from torch import Tensor

from facebench.runtime.team import ALONE, Team

KEEP_WHOLE = "Set `shardable = False` in its class, so that each process holds all the weights."


@dataclass(frozen=True)
class Shard:
    classes: int  # of all processes
    team: Team = ALONE

    @property
    def whole(self) -> bool:
        return self.team.size == 1

    @property
    def span(self) -> slice:
        return self.team.share(self.classes)

    def holds(self, labels: Tensor) -> Tensor:
        return (labels >= self.span.start) & (labels < self.span.stop)

    def own(self, classes: Tensor) -> Tensor:
        """Those of them that it holds, as rows of its matrices."""
        return classes if self.whole else classes[self.holds(classes)] - self.span.start

    def rows(self, matrix: Tensor, labels: Tensor) -> Tensor:
        """The labels' centres, from whichever process holds them."""
        if self.whole:
            return matrix[labels]
        held = self.holds(labels)
        return self.team.sum(matrix[(labels - self.span.start) * held].mul_(held[:, None]))
