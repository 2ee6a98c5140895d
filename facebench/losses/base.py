"""What the trainer expects of a loss, and the classifier that all cosine losses share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from facebench.errors import FacebenchError, check_range

ClassCounts = Sequence[int] | np.ndarray | Tensor


class Loss(nn.Module):
    """Called with (embeddings, labels), gives a scalar. Owns its class weights, (classes, dim)."""

    class_counts: Tensor

    def __init__(self, class_counts: ClassCounts, dim: int) -> None:
        super().__init__()
        counts = torch.asarray(class_counts, device="cpu", copy=True).long()
        if counts.ndim != 1 or (counts < 0).any() or not counts.any():
            raise FacebenchError("class_counts must list each class's number of images, such as [5, 1, 30].")
        check_range("dim", dim, 1)
        self.register_buffer("class_counts", counts, persistent=False)
        self.weight = nn.Parameter(torch.randn(len(counts), dim) * 0.01)

    def after_step(self) -> None:
        """Called after each optimiser step: where a loss moves its own margins, queues or schedule."""

    def class_state(self) -> dict[str, Tensor]:
        """Values of shape (classes,) to log and to store with the run, such as margins."""
        return {}


class CosineLoss(Loss):
    """Cross-entropy over scaled cosines. A subclass states how it reshapes them, and nothing else."""

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float) -> None:
        super().__init__(class_counts, dim)
        check_range("scale", scale, 1e-3, 1e4)
        self.scale = scale

    def target(self, cosine: Tensor, labels: Tensor) -> Tensor:
        """The true class's logit before scaling. Both arguments are (batch, 1)."""
        return cosine

    def others(self, cosine: Tensor, labels: Tensor) -> Tensor:
        """The other classes' logits before scaling, from (batch, classes) and (batch, 1)."""
        return cosine

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        exact = torch.promote_types(self.weight.dtype, torch.float32)
        faces = functional.normalize(embeddings.to(exact))
        centres = functional.normalize(self.weight.to(exact))
        column = labels[:, None]
        # Only the big product follows autocast: bf16 is too coarse for the cosine that bears the margin.
        others = self.others(functional.linear(faces, centres).to(exact), column)
        target = self.target((faces * centres.index_select(0, labels)).sum(1, keepdim=True), column)
        return functional.cross_entropy(self.scale * others.scatter(1, column, target), labels)
