"""What the trainer expects of a loss."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from facebench.errors import FacebenchError, check_range
from facebench.runtime.team import Team

ClassCounts = Sequence[int] | np.ndarray | Tensor


class Loss(nn.Module):
    """Called with (embeddings, labels), gives a scalar. Owns its class weights, (classes, dim)."""

    default_sampler: ClassVar[str] = "instance"  # the batches that it trains on, unless others are asked for
    # Defaults that change once a sampler or re-weighting hides how many images each class has.
    defaults_when_evened: ClassVar[dict[str, Any]] = {}

    class_counts: Tensor
    weight: Tensor

    def __init__(self, class_counts: ClassCounts, dim: int) -> None:
        super().__init__()
        counts = torch.asarray(class_counts, device="cpu", copy=True).long()
        if counts.ndim != 1 or (counts < 0).any() or not counts.any():
            raise FacebenchError("class_counts must list each class's number of images, such as [5, 1, 30].")
        check_range("dim", dim, 1)
        self.register_buffer("class_counts", counts, persistent=False)
        self.create_weight(len(counts), dim)

    def create_weight(self, classes: int, dim: int) -> None:
        self.weight = nn.Parameter(torch.randn(classes, dim).mul_(0.01))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` spares margins and running statistics, whose steps half precision would round away."""
        small = {name: b for name, b in self.named_buffers(recurse=False) if b.ndim < 2}
        super()._apply(fn, recurse)
        for name, before in small.items():
            if (after := getattr(self, name)).dtype in (torch.float16, torch.bfloat16):
                setattr(self, name, before.to(after.device))
        return self

    def attach(self, optimizer: Optimizer) -> None:
        """Called once with the optimiser of its parameters. Only a loss that samples its classes needs it."""

    def divide_among(self, team: Team) -> None:
        """Keep only this process's share of the class weights, if it can. Every process is then called with
        the same whole batch, and gets the same loss."""

    def sharded_parameters(self) -> list[Tensor]:
        return []

    def after_step(self) -> None:
        """Called after each optimiser step: where a loss moves its own margins, queues or schedule."""

    def class_state(self) -> dict[str, Tensor]:
        """Values of shape (classes,) to log and to store with the run, such as margins."""
        return {}
