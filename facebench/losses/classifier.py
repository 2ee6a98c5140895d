"""The base of every softmax-type loss: from its formula to the engine."""

import copy
import inspect
from collections.abc import Callable
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import ClassCounts, Loss
from facebench.losses.engine.centres import Centres
from facebench.losses.engine.cross_entropy import Formula, Replay, Rows, cross_entropy
from facebench.losses.partial_fc import sample_classes, spare_unsampled
from facebench.runtime.progress import note


class CosineLoss(Loss):
    """Cross-entropy over scaled cosines. A subclass states how it reshapes them, and nothing else.

    Both halves take `cosine` and `labels`, and may name `norm`, the embedding's length. `others` may also
    name `target`, which is that half's result, and `classes`, which indexes the classes of its columns.
    """

    normalised: ClassVar[bool] = True  # False turns the cosines into plain dot products

    scale: float | Tensor
    weight_by_label: Tensor | None
    class_sample_rate = 1.0  # the share of the classes that a training step sees
    broadface_replay: Replay | None = None  # set by BroadFace, for the length of a call

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float) -> None:
        super().__init__(class_counts, dim)
        check_range("scale", scale, 1e-3, 1e4)
        self.scale = scale
        self.register_buffer("weight_by_label", None, persistent=False)
        self._row_wise: bool | None = None
        self._attached = False
        self._observed: list[tuple[Tensor, Tensor, Tensor]] = []

    def _unchanged(self, cosine: Tensor, labels: Tensor) -> Tensor:
        return cosine

    # The logits before scaling: the true class's from (rows, 1) cosines, and the rest from (rows, classes).
    target: Callable[..., Tensor] = _unchanged
    others: Callable[..., Tensor] = _unchanged

    def adapt_to_step(self, cosine: Tensor, labels: Tensor, norm: Tensor) -> None:
        """Called by `after_step` with the step's true-class cosines: the place for running statistics."""

    def weight_matrices(self) -> list[Tensor]:
        """A class's cosine is the best over these (classes, dim) matrices."""
        return [self.weight]

    def class_parameters(self) -> list[Tensor]:
        """Those with a row for each class, which stays as it is while the class is not sampled."""
        return self.weight_matrices()

    @property
    def is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def weighted_rows(self, embeddings: Tensor, labels: Tensor) -> Rows:
        return Rows(
            embeddings, labels, None if self.weight_by_label is None else self.weight_by_label[labels]
        )

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # the engine runs autograd itself, which cannot be traced
            return torch.compiler.disable(CosineLoss.forward)(self, embeddings, labels)
        if not len(labels) or embeddings.shape != (*labels.shape, self.weight.shape[1]):
            raise FacebenchError(
                f"The loss takes embeddings of shape (batch, {self.weight.shape[1]}) and labels of shape "
                f"(batch,), not {tuple(embeddings.shape)} and {tuple(labels.shape)}."
            )
        labels = labels.long()
        classes = None
        if self.class_sample_rate < 1 and self.is_learning:
            needed = (
                torch.cat([labels, self.broadface_replay.rows.labels])
                if self.broadface_replay and self.broadface_replay.rows
                else labels
            )
            classes = sample_classes(needed, len(self.weight), self.class_sample_rate)
        centres = Centres(self.weight_matrices(), classes, self.normalised)
        value, cosine = cross_entropy(
            self._formula(classes), centres, self.weighted_rows(embeddings, labels), self.broadface_replay
        )
        if self.is_learning and type(self).adapt_to_step is not CosineLoss.adapt_to_step:
            norm = embeddings.detach().to(cosine.dtype).norm(dim=1, keepdim=True)
            self._observed.append((cosine, labels[:, None], norm))
        return value

    def attach(self, optimizer: Optimizer) -> None:
        if self.class_sample_rate < 1:
            spare_unsampled(optimizer, self.class_parameters())
        self._attached = True

    def after_step(self) -> None:
        if self.class_sample_rate < 1 and not self._attached:
            raise FacebenchError(
                "With sample_rate, call loss.attach(optimizer) once before training, so that the optimiser "
                "leaves the classes that were not sampled alone."
            )
        if self._observed:
            self.adapt_to_step(*(torch.cat(parts) for parts in zip(*self._observed, strict=True)))
            self._observed.clear()

    def _formula(self, classes: Tensor | None) -> Formula:
        # A learned scale goes inside the formula, where autograd sees it.
        learned = isinstance(self.scale, Tensor)

        def target(cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
            logit = _call(self.target, cosine, labels, norm=norm)
            return self.scale * logit if learned else logit

        def others(cosine: Tensor, labels: Tensor, norm: Tensor, target: Tensor) -> Tensor:
            columns = slice(None) if classes is None else classes
            unscaled = target / self.scale if learned else target
            logits = _call(self.others, cosine, labels, norm=norm, target=unscaled, classes=columns)
            return self.scale * logits if learned else logits

        if self._row_wise is None:
            self._row_wise = _is_row_wise(self)
        reshapes = learned or type(self).others is not CosineLoss.others
        return Formula(
            1.0 if learned else float(self.scale), target, others if reshapes else None, self._row_wise
        )


def _call(method: Callable[..., Tensor], cosine: Tensor, labels: Tensor, **offered: Tensor | slice) -> Tensor:
    wanted = _extra_arguments(getattr(method, "__func__", method))
    return method(cosine, labels, **{name: value for name, value in offered.items() if name in wanted})


@cache
def _extra_arguments(function: Callable[..., Tensor]) -> list[str]:
    return list(inspect.signature(function).parameters)[3:]


@torch.no_grad()
def _is_row_wise(loss: CosineLoss) -> bool:
    """Whether `others` gives the same a row at a time. One that uses the batch's statistics, or keeps state,
    would otherwise change with the tile size. Tried on a copy, so that its state stays as it is."""
    if type(loss).others is CosineLoss.others:
        return True
    classes, device = len(loss.class_counts), loss.weight.device
    dtype = torch.promote_types(loss.weight.dtype, torch.float32)
    steps = torch.arange(3, device=device)[:, None]
    cosine = torch.linspace(-0.2, 0.3, classes, device=device, dtype=dtype) + 0.2 * steps
    labels, norm, target = steps % classes, 10 + 10 * steps.to(dtype), 0.1 + 0.1 * steps.to(dtype)
    try:
        with torch.random.fork_rng([]):
            trial = copy.deepcopy(
                loss, {id(shared): shared for shared in [*loss.parameters(), loss.broadface_replay]}
            )
            whole, *parts = (
                _call(
                    trial.others,
                    cosine[r].clone(),
                    labels[r],
                    norm=norm[r],
                    target=target[r],
                    classes=slice(None),
                )
                for r in (slice(3), slice(1), slice(1, 3))
            )
        alike = torch.allclose(whole, torch.cat(parts), rtol=1e-6, atol=1e-7)
    except (RuntimeError, IndexError):  # such as a tensor that it keeps for the whole batch
        alike = False
    if not alike:
        note(f"{type(loss).__name__}.others depends on more than its own row, so it gets whole batches.")
    return alike
