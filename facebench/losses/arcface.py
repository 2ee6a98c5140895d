import math

import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts, CosineLoss


class ArcFace(CosineLoss):
    """ArcFace: a fixed margin, in radians, added to the angle to the true class."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0, margin: float = 0.5) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("ArcFace's margin is in radians (28.6 degrees is 0.5) and", margin, 0, 1.57)
        self.margin = margin

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        cos_m, sin_m = math.cos(self.margin), math.sin(self.margin)
        # The floor keeps the gradient finite where the cosine is exactly 1 or -1.
        sine = (1 - cosine.square()).clamp(min=torch.finfo(cosine.dtype).eps).sqrt()
        # Past π - m, cos(t + m) would rise again.
        return torch.where(cosine >= -cos_m, cosine * cos_m - sine * sin_m, cosine - self.margin * sin_m)
