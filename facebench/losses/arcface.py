import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


def check_angle(name: str, margin: float) -> None:
    check_range(f"{name} is in radians (28.6 degrees is 0.5) and", margin, 0, 1.57)


def widen_angle(cosine: Tensor, margin: Tensor | float) -> Tensor:
    """cos(t + margin), continued so that it never rises with t."""
    angle = torch.as_tensor(margin, dtype=cosine.dtype)
    cos_m, sin_m = angle.cos(), angle.sin()
    # The floor keeps the gradient finite where the cosine is exactly 1 or -1.
    sine = (1 - cosine.square()).clamp(min=torch.finfo(cosine.dtype).eps).sqrt()
    return torch.where(cosine >= -cos_m, cosine * cos_m - sine * sin_m, cosine - angle * sin_m)


class ArcFace(CosineLoss):
    """A fixed margin, in radians, added to the angle to the true class."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0, margin: float = 0.5) -> None:
        super().__init__(class_counts, dim, scale)
        check_angle("margin", margin)
        self.margin = margin

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return widen_angle(cosine, self.margin)
