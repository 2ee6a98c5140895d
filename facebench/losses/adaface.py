import math

import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.arcface import check_angle
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss

EPSILON = 1e-3


class AdaFace(CosineLoss):
    """The margin follows the image's quality, for which the embedding's length stands."""

    norm_mean: Tensor
    norm_deviation: Tensor

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.4,
        concentration: float = 0.333,
        rate: float = 0.01,
    ) -> None:
        super().__init__(class_counts, dim, scale)
        check_angle("margin", margin)
        check_range("concentration", concentration, 0, 100)
        check_range("rate", rate, 0, 1)
        self.margin, self.concentration, self.rate = margin, concentration, rate
        self.register_buffer("norm_mean", torch.tensor(20.0))
        self.register_buffer("norm_deviation", torch.tensor(100.0))

    def target(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
        standardised = (norm.detach() - self.norm_mean) / (self.norm_deviation + EPSILON)
        shift = self.margin * (self.concentration * standardised).clamp(-1, 1)
        limit = 1 - torch.finfo(cosine.dtype).eps  # acos has no finite slope at 1
        angle = cosine.clamp(-limit, limit).acos()
        return (angle - shift).clamp(EPSILON, math.pi - EPSILON).cos() - shift - self.margin

    def adapt_to_step(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> None:
        norm = norm.to(self.norm_mean.dtype)
        self.norm_mean.lerp_(norm.mean(), self.rate)
        if len(norm) > 1:
            self.norm_deviation.lerp_(norm.std(), self.rate)
