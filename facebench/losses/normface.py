import torch
from torch import nn

from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class NormFace(CosineLoss):
    """Softmax over cosines, with no margin."""

    def __init__(
        self, class_counts: ClassCounts, dim: int, scale: float = 64.0, learn_scale: bool = False
    ) -> None:
        super().__init__(class_counts, dim, scale)
        if learn_scale:
            self.scale = nn.Parameter(torch.tensor(float(scale)))
