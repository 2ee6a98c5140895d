from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts, CosineLoss


class Circle(CosineLoss):
    """Circle loss: each cosine is weighted by how far it is from its optimum. A larger margin is looser."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0, margin: float = 0.3) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("margin", margin, -1, 1)
        self.margin = margin

    def relaxation(self, labels: Tensor) -> Tensor | float:
        """r in the boundary s_n² + (s_p - 1)² = 2r²."""
        return self.margin

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        r = self.relaxation(labels)
        return (1 + r - cosine).detach().clamp_(min=0) * (cosine - (1 - r))

    def others(self, cosine: Tensor, labels: Tensor) -> Tensor:
        r = self.relaxation(labels)
        return (cosine + r).detach().clamp_(min=0) * (cosine - r)
