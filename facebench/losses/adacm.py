from torch import Tensor

from facebench.losses.base import ClassCounts
from facebench.losses.circle import negative_logit, positive_logit
from facebench.losses.margins import LearnedMargins

# r = MIRROR - m, because in Circle loss a larger margin is the looser one, and in AdaCM the tighter.
MIRROR = 0.6


class AdaCM(LearnedMargins):
    """Circle loss with a learned margin for each class. A reconstruction, not its authors' code."""

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.3,
        min_margin: float | None = None,
        max_margin: float = 0.45,
        kappa: float = 0.3,
        margins: str = "learned",
        freeze: bool = True,
    ) -> None:
        bounds = (margin if min_margin is None else min_margin, max_margin)
        super().__init__(
            class_counts,
            dim,
            scale,
            margin=margin,
            bounds=bounds,
            reward=1,
            kappa=kappa,
            margins=margins,
            freeze=freeze,
        )

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return positive_logit(cosine, MIRROR - self.margin_of(labels))

    def others(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return negative_logit(cosine, MIRROR - self.margin_of(labels))
