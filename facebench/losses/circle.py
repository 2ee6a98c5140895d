from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


def positive_logit(cosine: Tensor, r: Tensor | float) -> Tensor:
    return (1 + r - cosine).detach().clamp_(min=0) * (cosine - (1 - r))


def negative_logit(cosine: Tensor, r: Tensor | float) -> Tensor:
    return (cosine + r).detach().clamp_(min=0) * (cosine + -r)  # adding is the cheaper to differentiate


class Circle(CosineLoss):
    """Each cosine is weighted by how far it is from its optimum. A larger margin is looser."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0, margin: float = 0.3) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("margin", margin, -1, 1)
        self.margin = margin

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return positive_logit(cosine, self.margin)

    def others(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return negative_logit(cosine, self.margin)
