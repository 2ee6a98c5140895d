import torch
from torch import Tensor, nn

from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class Softmax(CosineLoss):
    """A plain linear classifier: nothing is normalised."""

    normalised = False

    def __init__(self, class_counts: ClassCounts, dim: int) -> None:
        super().__init__(class_counts, dim, scale=1.0)
        self.bias = nn.Parameter(torch.zeros(len(self.weight)))

    def target(self, product: Tensor, labels: Tensor) -> Tensor:
        return product + self.bias[labels]

    def others(self, product: Tensor, labels: Tensor, classes: Tensor | slice) -> Tensor:
        return product + self.bias[classes]

    def class_parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]
