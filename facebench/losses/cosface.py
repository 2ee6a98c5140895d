from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class CosFace(CosineLoss):
    """A fixed margin off the true class's cosine. Also called am-softmax."""

    def __init__(
        self, class_counts: ClassCounts, dim: int, scale: float = 64.0, margin: float = 0.35
    ) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("margin", margin, 0, 2)
        self.margin = margin

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return cosine - self.margin
