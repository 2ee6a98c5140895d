from torch import Tensor

from facebench.losses.base import ClassCounts
from facebench.losses.margins import LearnedMargins


class AdaptiveFace(LearnedMargins):
    """CosFace with a learned margin for each class."""

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.4,
        min_margin: float | None = None,
        max_margin: float = 0.5,
        reward: float = 50 / 64,
        kappa: float = 0.1,
        margins: str = "learned",
        freeze: bool = False,
    ) -> None:
        bounds = (margin if min_margin is None else min_margin, max_margin)
        super().__init__(
            class_counts,
            dim,
            scale,
            margin=margin,
            bounds=bounds,
            reward=reward,
            kappa=kappa,
            margins=margins,
            freeze=freeze,
        )

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return cosine - self.margin_of(labels)
