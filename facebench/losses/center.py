import torch
from torch import Tensor

from facebench.errors import check_range
from facebench.losses.base import ClassCounts
from facebench.losses.softmax import Softmax


class Center(Softmax):
    """Softmax, plus each embedding's squared distance from the running mean of its class."""

    means: Tensor

    def __init__(
        self, class_counts: ClassCounts, dim: int, penalty: float = 0.003, rate: float = 0.5
    ) -> None:
        super().__init__(class_counts, dim)
        check_range("penalty", penalty, 0, 1e6)
        check_range("rate", rate, 0, 1)
        self.penalty, self.rate = penalty, rate
        self.register_buffer("means", torch.zeros_like(self.weight))
        self._offsets: list[tuple[Tensor, Tensor]] = []

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        loss = super().forward(embeddings, labels)
        offsets = embeddings.to(loss.dtype) - self.means[labels]
        if self.is_learning:
            self._offsets.append((offsets.detach(), labels))
        return loss + self.penalty / 2 * offsets.square().sum(1).mean()

    def after_step(self) -> None:
        super().after_step()
        if self._offsets:
            offsets, labels = (torch.cat(parts) for parts in zip(*self._offsets, strict=True))
            present = (labels[:, None] == labels).sum(1, keepdim=True)
            self.means.index_add_(0, labels, (self.rate * offsets / (1 + present)).to(self.means.dtype))
            self._offsets.clear()
