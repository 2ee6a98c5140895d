import torch
from torch import Tensor

from facebench.errors import check_choice, check_range
from facebench.losses.base import ClassCounts
from facebench.losses.circle import Circle

# r = MIRROR - m, because in Circle loss a larger margin is the looser one, and in AdaCM the tighter.
MIRROR = 0.6


class AdaCM(Circle):
    """Adaptive circle margins: Circle loss with a learned margin a class. A reconstruction: docs/losses.md.

    The loss pushes a margin down once an image and a reward pushes it up once a class, so rare classes
    end higher. The margins are a buffer that `after_step` moves; no optimiser sees them.
    """

    margins: Tensor
    pending: Tensor

    def __init__(
        self,
        class_counts: ClassCounts,
        dim: int,
        scale: float = 64.0,
        margin: float = 0.3,
        min_margin: float | None = None,
        max_margin: float = 0.45,
        kappa: float = 0.3,
        margins: str = "learned",
        freeze: bool = True,
    ) -> None:
        super().__init__(class_counts, dim, scale, margin)
        self.bounds = (margin if min_margin is None else min_margin, max_margin)
        check_range("min_margin", min_margin, -1, 1)
        check_range("max_margin", max_margin, 0, 1)
        check_range("margin, which min_margin and max_margin bound,", margin, *self.bounds)
        check_range("kappa", kappa, 0, 100)
        check_choice("kind of margins", margins, ("learned", "counts"))
        self.kappa, self.learned, self.freeze = kappa, margins == "learned", freeze
        self.images = int(self.class_counts.sum())

        start = torch.full((len(self.weight),), float(margin))
        rarity = self.class_counts.clamp(min=1) ** -0.25
        if not self.learned and rarity.max() > rarity.min():
            low, high = self.bounds
            start = low + (high - low) * (rarity - rarity.min()) / (rarity.max() - rarity.min())
        self.register_buffer("margins", start)
        self.register_buffer("pending", torch.zeros_like(start), persistent=False)
        self._seen = 0
        self._tracked: Tensor | None = None

    def relaxation(self, labels: Tensor) -> Tensor:
        return MIRROR - (self.margins if self._tracked is None else self._tracked)[labels]

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        frozen = not self.learned or (self.freeze and self._seen >= self.images)
        if frozen or not self.training or not torch.is_grad_enabled():
            return super().forward(embeddings, labels) - self.scale * self.margins.mean()

        # The gradient is taken here, apart from the caller's backward pass, so that neither loss scaling
        # nor gradient accumulation changes how far a margin moves.
        tracked = self._tracked = self.margins.detach().requires_grad_()
        try:
            loss = super().forward(embeddings, labels) - self.scale * tracked.mean()
        finally:
            self._tracked = None
        (gradient,) = torch.autograd.grad(loss, tracked, retain_graph=True)
        rate = self.kappa * len(labels) * len(self.margins) / (self.scale * self.images)
        self.pending -= rate * gradient.nan_to_num(0.0, 0.0, 0.0)
        self._seen += len(labels)
        return loss

    def after_step(self) -> None:
        self.margins.add_(self.pending).clamp_(*self.bounds)
        self.pending.zero_()

    def class_state(self) -> dict[str, Tensor]:
        return {"margin": self.margins}

    # The count is a Python number, so that reading it never waits for the device.
    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._seen)

    def set_extra_state(self, state: Tensor) -> None:
        self._seen = int(state)
