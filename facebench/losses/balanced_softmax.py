from torch import Tensor

from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class BalancedSoftmax(CosineLoss):
    """NormFace, with the logarithm of each class's size added to its logit in training."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0) -> None:
        super().__init__(class_counts, dim, scale)

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return self.others(cosine, labels, classes=labels)

    def others(self, cosine: Tensor, labels: Tensor, classes: Tensor | slice) -> Tensor:
        if not self.training:
            return cosine
        return cosine + self.class_counts[classes].to(cosine.dtype).clamp_(min=1).log_().div_(self.scale)
