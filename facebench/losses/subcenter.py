import torch
from torch import Tensor, nn

from facebench.errors import FacebenchError
from facebench.losses.arcface import ArcFace
from facebench.losses.base import ClassCounts


class SubCenter(ArcFace):
    """ArcFace on the nearest of several centres for each class."""

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.5,
        sub_centers: int = 3,
    ) -> None:
        super().__init__(class_counts, dim, scale, margin)
        if sub_centers not in range(1, 65):
            raise FacebenchError(f"sub_centers must be a whole number from 1 to 64, not {sub_centers}.")
        # `weight` is the first, so that it is (classes, dim) as for every loss.
        self.more_weights = nn.ParameterList(
            torch.randn_like(self.weight).mul_(0.01) for _ in range(int(sub_centers) - 1)
        )

    def weight_matrices(self) -> list[Tensor]:
        return [self.weight, *self.more_weights]
