import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.arcface import check_angle, widen_angle
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class MagFace(CosineLoss):
    """ArcFace whose margin grows with the embedding's length, and a reward for that length."""

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        min_margin: float = 0.45,
        max_margin: float = 0.8,
        min_norm: float = 10.0,
        max_norm: float = 110.0,
        penalty: float = 35.0,
    ) -> None:
        super().__init__(class_counts, dim, scale)
        check_angle("min_margin", min_margin)
        check_angle("max_margin", max_margin)
        check_range("max_margin", max_margin, min_margin)
        check_range("min_norm", min_norm, 1e-3)
        check_range("max_norm", max_norm, min_norm + 1e-3, 1e6)
        check_range("penalty", penalty, 0, 1e6)
        self.min_margin, self.min_norm, self.max_norm, self.penalty = min_margin, min_norm, max_norm, penalty
        self.slope = (max_margin - min_margin) / (max_norm - min_norm)

    def target(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
        length = norm.clamp(self.min_norm, self.max_norm)
        return widen_angle(cosine, self.min_margin + self.slope * (length - self.min_norm))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        loss = super().forward(embeddings, labels)
        length = torch.linalg.vector_norm(embeddings.to(loss.dtype), dim=1).clamp(
            self.min_norm, self.max_norm
        )
        return loss + self.penalty * (1 / length + length / self.max_norm**2).mean()
