"""A margin for each class, learned from the loss or set from the class's size."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from facebench.errors import check_choice, check_range
from facebench.losses.base import ClassCounts
from facebench.losses.classifier import CosineLoss


class LearnedMargins(CosineLoss):
    """The loss pushes a margin down once an image and a reward pushes it up once a class, so rare classes
    end higher. The margins are a buffer that `after_step` moves; no optimiser sees them."""

    defaults_when_evened: ClassVar[dict[str, Any]] = {"margins": "counts"}

    margins: Tensor
    pending: Tensor

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float,
        *,
        margin: float,
        bounds: tuple[float, float],
        reward: float,  # for the mean margin, over the scale
        kappa: float,
        margins: str,
        freeze: bool,
    ) -> None:
        super().__init__(class_counts, dim, scale)
        check_range("min_margin", bounds[0], -1, 1)
        check_range("max_margin", bounds[1], 0, 1)
        check_range("margin, which min_margin and max_margin bound,", margin, *bounds)
        check_range("reward", reward, 0, 100)
        check_range("kappa", kappa, 0, 100)
        check_choice("kind of margins", margins, ("learned", "counts"))
        self.bounds, self.reward, self.kappa = bounds, reward, kappa
        self.learned, self.freeze = margins == "learned", freeze
        self.images = int(self.class_counts.sum())

        start = torch.full((len(self.weight),), float(margin))
        rarity = self.class_counts.clamp(min=1) ** -0.25
        if not self.learned and rarity.max() > rarity.min():
            low, high = bounds
            start = low + (high - low) * (rarity - rarity.min()) / (rarity.max() - rarity.min())
        self.register_buffer("margins", start)
        self.register_buffer("pending", torch.zeros_like(start), persistent=False)
        self._seen = self._seen_this_step = 0
        self._tracked: Tensor | None = None

    def margin_of(self, labels: Tensor) -> Tensor:
        return (self.margins if self._tracked is None else self._tracked)[labels]

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        reward = self.reward * self.scale
        if not self.learned or (self.freeze and self._seen >= self.images) or not self.is_learning:
            return super().forward(embeddings, labels) - reward * self.margins.mean()

        # The gradient is taken here, apart from the caller's backward pass, so that neither loss scaling
        # nor gradient accumulation changes how far a margin moves.
        tracked = self._tracked = self.margins.detach().requires_grad_()
        try:
            loss = super().forward(embeddings, labels) - reward * tracked.mean()
        finally:
            self._tracked = None
        (gradient,) = torch.autograd.grad(loss, tracked, retain_graph=True)
        rate = self.kappa * len(labels) * len(self.margins) / (self.scale * self.images)
        self.pending -= rate * gradient.nan_to_num(0.0, 0.0, 0.0)
        self._seen_this_step += len(labels)
        return loss

    def after_step(self) -> None:
        super().after_step()
        self.margins.add_(self.pending).clamp_(*self.bounds)
        self.pending.zero_()
        self._seen, self._seen_this_step = self._seen + self._seen_this_step, 0

    def class_state(self) -> dict[str, Tensor]:
        return {"margin": self.margins}

    # The count is a Python number, so that reading it never waits for the device.
    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._seen)

    def set_extra_state(self, state: Tensor) -> None:
        self._seen = int(state)
