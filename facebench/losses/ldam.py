from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class LDAM(CosineLoss):
    """A cosine margin that falls with the fourth root of the class's size. `margin` is the rarest class's."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 30.0, margin: float = 0.5) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("margin", margin, 0, 2)
        self.margin, self.smallest = margin, int(self.class_counts[self.class_counts > 0].min())

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return cosine - self._margins(self.class_counts[labels].to(cosine.dtype))

    def class_state(self) -> dict[str, Tensor]:
        return {"margin": self._margins(self.class_counts.float())}

    def _margins(self, counts: Tensor) -> Tensor:
        return self.margin * (self.smallest / counts.clamp(min=self.smallest)) ** 0.25
