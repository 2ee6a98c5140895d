import math

import torch
from torch import Tensor

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class SphereFace(CosineLoss):
    """The angle to the true class is multiplied, and phased in. The embedding's length is the scale."""

    steps: Tensor

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        margin: int = 4,
        start_lambda: float = 1000.0,
        min_lambda: float = 5.0,
        decay: float = 0.12,
    ) -> None:
        super().__init__(class_counts, dim, scale=1.0)
        if margin not in range(1, 9):
            raise FacebenchError(
                f"SphereFace's margin multiplies the angle: give a whole number from 1 to 8, not {margin}."
            )
        for name, value in {"start_lambda": start_lambda, "min_lambda": min_lambda, "decay": decay}.items():
            check_range(name, value, 0, 1e9)
        self.margin, self.start_lambda, self.min_lambda, self.decay = (
            int(margin),
            start_lambda,
            min_lambda,
            decay,
        )
        self.register_buffer("steps", torch.tensor(0))

    def target(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
        # cos(m·t) by Chebyshev's recurrence, whose gradient stays finite at t = 0.
        previous, multiple = torch.ones_like(cosine), cosine
        for _ in range(self.margin - 1):
            previous, multiple = multiple, 2 * cosine * multiple - previous
        k = (self.margin * cosine.detach().clamp(-1, 1).acos() / math.pi).floor().clamp(max=self.margin - 1)
        psi = (1 - 2 * (k % 2)) * multiple - 2 * k
        blend = (self.start_lambda / (1 + self.decay * self.steps.to(cosine.dtype))).clamp(
            min=self.min_lambda
        )
        return norm * (blend * cosine + psi) / (1 + blend)

    def others(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
        return norm * cosine

    def after_step(self) -> None:
        super().after_step()
        self.steps += 1
