import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.arcface import ArcFace
from facebench.losses.base import ClassCounts


class CurricularFace(ArcFace):
    """ArcFace, with the classes that beat the true one weighted up as training goes on."""

    progress: Tensor  # T, the running mean of the true class's cosine

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.5,
        rate: float = 0.01,
    ) -> None:
        super().__init__(class_counts, dim, scale, margin)
        check_range("rate", rate, 0, 1)
        self.rate = rate
        self.register_buffer("progress", torch.tensor(0.0))

    def others(self, cosine: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        # 1 for a hard class, else 0. As a number, since a CPU is slow at `where`.
        hard = (cosine - target).detach().sign_().clamp_(min=0)
        return torch.addcmul(cosine, hard * cosine, cosine + (self.progress - 1))

    def adapt_to_step(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> None:
        self.progress.lerp_(cosine.mean().to(self.progress.dtype), self.rate)
