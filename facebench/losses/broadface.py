"""BroadFace (Kim, Park, Roh and Shin, 2020): the classifier also learns from a queue of past embeddings."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import Loss
from facebench.losses.classifier import CosineLoss
from facebench.losses.engine.centres import SHORTEST
from facebench.losses.engine.cross_entropy import Replay
from facebench.runtime.team import Team

MAX_QUEUE = 1 << 22


class BroadFace(Loss):
    """Wraps a cosine loss. Queueing starts after `warmup` steps. A step is `accumulate` calls of equal size,
    whose values the caller averages."""

    embeddings: Tensor
    labels: Tensor
    past_centres: Tensor  # of each entry's class, as it was then
    sub_centres: Tensor

    def __init__(
        self, loss: Loss, size: int, compensate: bool = True, warmup: int = 0, accumulate: int = 1
    ) -> None:
        if not isinstance(loss, CosineLoss) or not loss.normalised:
            raise FacebenchError(
                f"BroadFace needs a cosine classifier, which {type(loss).__name__} is not. "
                "`facebench losses` shows which are."
            )
        check_range("BroadFace's queue", size, 1, MAX_QUEUE)
        check_range("BroadFace's warm-up", warmup, 0)
        check_range("accumulate", accumulate, 1)
        super().__init__(loss.class_counts, loss.weight.shape[1])
        self.loss, self.compensate, self.warmup, self.accumulate = loss, compensate, warmup, accumulate
        for name in ("embeddings", "past_centres"):
            self.register_buffer(name, loss.weight.new_zeros(size, loss.weight.shape[1]))
        for name in ("labels", "sub_centres"):
            self.register_buffer(name, loss.class_counts.new_zeros(size))
        self.steps = self.queued = 0
        self._waiting: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    def create_weight(self, classes: int, dim: int) -> None:
        """It has none of its own."""

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.loss.weight

    @torch.no_grad()
    def queue(self) -> tuple[Tensor, Tensor]:
        """The queued embeddings as the classifier sees them, and their labels. Entry n is at n % size."""
        filled = slice(min(self.queued, len(self.labels)))
        embeddings, labels, then = self.embeddings[filled], self.labels[filled], self.past_centres[filled]
        if not self.compensate:
            return embeddings, labels
        # An embedding has drifted much as its class's centre has.
        now, *more = self.loss.centres_of(labels)
        for k, rows in enumerate(more, 1):
            now = torch.where(self.sub_centres[filled, None] == k, rows, now)
        ratio = embeddings.norm(dim=1, keepdim=True) / then.norm(dim=1, keepdim=True).clamp(min=SHORTEST)
        return now.sub_(then).mul_(ratio).add_(embeddings), labels

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):
            return self.loss(embeddings, labels)
        filled = min(self.queued, len(self.labels))
        rows = self.loss.weighted_rows(*self.queue()) if filled and not self._waiting else None  # once a step
        self.loss.broadface_replay = Replay(rows, self.accumulate / (self.accumulate * len(labels) + filled))
        try:
            value = self.loss(embeddings, labels)
        finally:
            self.loss.broadface_replay = None
        with torch.no_grad():
            faces = embeddings.to(self.embeddings.dtype, copy=True)
            own = torch.stack(self.loss.centres_of(labels))
            nearest = (functional.normalize(own, dim=2) * faces).sum(2).argmax(0)
            centres = own[nearest, torch.arange(len(labels), device=own.device)]
            self._waiting.append((faces, labels.long().clone(), centres, nearest))
        return value

    def attach(self, optimizer: Optimizer) -> None:
        self.loss.attach(optimizer)

    def divide_among(self, team: Team) -> None:
        self.loss.divide_among(team)

    def sharded_parameters(self) -> list[Tensor]:
        return self.loss.sharded_parameters()

    def after_step(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting and len(waiting) != self.accumulate:
            raise FacebenchError(
                f"BroadFace was called {len(waiting)} times in one step, and expected {self.accumulate}. "
                "Call after_step() after each step, and give `accumulate` if a step has several parts."
            )
        self.loss.after_step()
        self.steps += 1
        if not waiting or self.steps <= self.warmup:
            return
        entries, size = [torch.cat(parts) for parts in zip(*waiting, strict=True)], len(self.labels)
        self.queued += len(entries[0])
        kept = min(size, len(entries[0]))
        places = torch.arange(self.queued - kept, self.queued, device=self.labels.device) % size
        queues = (self.embeddings, self.labels, self.past_centres, self.sub_centres)
        for queue, values in zip(queues, entries, strict=True):
            queue[places] = values[-kept:]

    def class_state(self) -> dict[str, Tensor]:
        return self.loss.class_state()

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.steps, self.queued])

    def set_extra_state(self, state: Tensor) -> None:
        self.steps, self.queued = state.tolist()
