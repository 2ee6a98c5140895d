"""The base of every softmax-type loss: from its formula to the engine."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import ClassCounts, Loss
from facebench.losses.engine.centres import Centres
from facebench.losses.engine.cross_entropy import Formula, Replay, Rows, cross_entropy
from facebench.losses.engine.shard import KEEP_WHOLE, Shard
from facebench.losses.partial_fc import ClassSampling
from facebench.losses.trial import obstacle_to_sharding, obstacle_to_tiling
from facebench.runtime.progress import note
from facebench.runtime.team import Team

ALL = slice(None)


class CosineLoss(Loss):
    """Cross-entropy over scaled cosines. A subclass states how it reshapes them, and nothing else.

    Both halves take `cosine` and `labels`, and may name `norm`, the embedding's length. `others` may also
    name `target`, which is that half's result, and `classes`, which indexes the classes of its columns.
    """

    normalised: ClassVar[bool] = True  # False turns the cosines into plain dot products
    shardable: ClassVar[bool] = True  # False for one that reads `weight` itself

    scale: float | Tensor
    weight_by_label: Tensor | None
    class_sampling: ClassSampling | None = None
    broadface_replay: Replay | None = None  # set for the length of a call

    def __init__(self, class_counts: ClassCounts, dim: int, scale: float = 64.0) -> None:
        super().__init__(class_counts, dim)
        check_range("scale", scale, 1e-3, 1e4)
        self.scale, self.shard = scale, Shard(len(self.class_counts))
        self._hides_weight = False
        self.register_buffer("weight_by_label", None, persistent=False)
        self._classified = self._noted_untiled = False
        self._observed: list[tuple[Tensor, Tensor, Tensor]] = []
        self.register_forward_hook(_check_classified)

    def __getattr__(self, name: str) -> Any:
        if name == "weight" and self.__dict__.get("_hides_weight"):  # a label would index the wrong row
            raise FacebenchError(f"{type(self).__name__} reads `weight`, which is sharded. {KEEP_WHOLE}")
        return super().__getattr__(name)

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

    def divide_among(self, team: Team) -> None:
        if self.shardable and 1 < team.size <= self.shard.classes:
            self.shard = Shard(self.shard.classes, team)
            for matrix in self.weight_matrices():
                matrix.data = matrix.data[self.shard.span].clone()
            self._hides_weight = True

    def sharded_parameters(self) -> list[Tensor]:
        return [] if self.shard.whole else self._held(self.weight_matrices)

    def centres_of(self, labels: Tensor) -> list[Tensor]:
        """For each sub-centre, the labels' weights."""
        return [self.shard.rows(matrix, labels) for matrix in self._held(self.weight_matrices)]

    def _held(self, parameters: Callable[[], list[Tensor]]) -> list[Tensor]:
        hidden, self._hides_weight = self._hides_weight, False
        try:
            return parameters()
        finally:
            self._hides_weight = hidden

    @property
    def is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def weighted_rows(self, embeddings: Tensor, labels: Tensor) -> Rows:
        weights = None if self.weight_by_label is None else self.weight_by_label[labels]
        return Rows(embeddings, labels, weights)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # the engine runs autograd itself, which cannot be traced
            return torch.compiler.disable(CosineLoss.forward)(self, embeddings, labels)
        matrices = self._held(self.weight_matrices)
        if not len(labels) or embeddings.shape != (*labels.shape, matrices[0].shape[1]):
            raise FacebenchError(
                f"The loss takes embeddings of shape (batch, {matrices[0].shape[1]}) and labels of shape "
                f"(batch,), not {tuple(embeddings.shape)} and {tuple(labels.shape)}."
            )
        self._classified = True
        batch, replay = self.weighted_rows(embeddings, labels.long()), self.broadface_replay
        if not (slowness := self._why_untiled(matrices[0])):
            classes = None
            if self.class_sampling and self.is_learning:
                queued = [replay.rows.labels] if replay and replay.rows else []
                classes = self.class_sampling.draw(torch.cat([batch.labels, *queued]))
            centres = Centres(matrices, self.shard, classes, self.normalised)
            value, cosine = cross_entropy(self._formula(centres.class_numbers), centres, batch, replay)
        else:
            value, cosine = self._untiled(batch)
            if not self._noted_untiled:
                note(slowness)
                self._noted_untiled = True
        if self.is_learning and type(self).adapt_to_step is not CosineLoss.adapt_to_step:
            norm = embeddings.detach().to(cosine.dtype).norm(dim=1, keepdim=True)
            self._observed.append((cosine, batch.labels[:, None], norm))
        return value

    def attach(self, optimizer: Optimizer) -> None:
        if self.class_sampling:
            self.class_sampling.attach(optimizer, self._held(self.class_parameters), self.shard)

    def after_step(self) -> None:
        if self.class_sampling:
            self.class_sampling.end_step(self._held(self.class_parameters))
        if self._observed:
            self.adapt_to_step(*(torch.cat(parts) for parts in zip(*self._observed, strict=True)))
            self._observed.clear()

    def _formula(self, classes: Tensor | slice) -> Formula:
        # A learned scale goes inside the formula, where autograd sees it.
        learned = isinstance(self.scale, Tensor)

        def target(cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
            logit = _call(self.target, cosine, labels, norm=norm)
            return self.scale * logit if learned else logit

        def others(cosine: Tensor, labels: Tensor, norm: Tensor, target: Tensor) -> Tensor:
            unscaled = target / self.scale if learned else target
            logits = _call(self.others, cosine, labels, norm=norm, target=unscaled, classes=classes)
            return self.scale * logits if learned else logits

        reshapes = learned or self.others != self._unchanged
        return Formula(1.0 if learned else float(self.scale), target, others if reshapes else None)

    def _why_untiled(self, weight: Tensor) -> str | None:
        """A user's formula is tried at every call, since one may change its ways as training goes on."""
        if all(half.__module__.startswith(f"{__package__}.") for half in (self.target, self.others)):
            return None
        exact = torch.promote_types(weight.dtype, torch.float32)
        cosine = torch.linspace(0.3, -0.2, self.shard.classes, dtype=exact, device=weight.device)[None]
        obstacle = obstacle_to_tiling(self, _trial_logits, cosine)
        if not obstacle and not self.shard.whole:
            obstacle = obstacle_to_sharding(partial(_trial_others, self), cosine)
        if not obstacle:
            return None
        problem = f"The formula of {type(self).__name__} {obstacle}"
        remedy = "Keep running statistics in adapt_to_step(), and use only each row's own values."
        if not self.shard.whole:
            raise FacebenchError(f"{problem}, so it cannot be sharded. {KEEP_WHOLE}")
        if self.class_sampling or self.broadface_replay:
            raise FacebenchError(f"{problem}, so it cannot take BroadFace or sampled classes. {remedy}")
        return f"{problem}, so it gets whole batches, which is slower. {remedy}"

    def _untiled(self, batch: Rows) -> tuple[Tensor, Tensor]:
        """For a formula that must be called once, on the whole matrix."""
        exact = torch.promote_types(self.weight.dtype, torch.float32)
        unit: Callable[[Tensor], Tensor] = functional.normalize if self.normalised else torch.clone
        embeddings, column = batch.embeddings.to(exact), batch.labels[:, None]
        faces, centres = unit(embeddings), [unit(matrix.to(exact)) for matrix in self.weight_matrices()]
        own = torch.stack(
            [(faces * c.index_select(0, batch.labels)).sum(1, keepdim=True) for c in centres]
        ).amax(0)
        cosine = torch.stack([functional.linear(faces, c).to(exact) for c in centres]).amax(0)
        target, others = _halves(
            self, own.clone(), cosine.clone(), column, embeddings.norm(dim=1, keepdim=True)
        )
        losses = functional.cross_entropy(
            self.scale * others.scatter(1, column, target), batch.labels, reduction="none"
        )
        return (losses if batch.weights is None else losses * batch.weights).mean(), own.detach()


def _halves(
    loss: CosineLoss, own: Tensor, cosine: Tensor, labels: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor]:
    """`others` goes first, unless it asks for the target."""
    if "target" in _extra_arguments(loss.others):
        target = _call(loss.target, own, labels, norm=norm)
        return target, _call(loss.others, cosine, labels, norm=norm, target=target, classes=ALL)
    others = _call(loss.others, cosine, labels, norm=norm, classes=ALL)
    return _call(loss.target, own, labels, norm=norm), others


def _trial_logits(loss: CosineLoss, cosine: Tensor, labels: Tensor, norm: Tensor) -> Tensor:
    return torch.cat(_halves(loss, cosine.gather(1, labels), cosine, labels, norm), 1)


def _trial_others(loss: CosineLoss, cosine: Tensor, labels: Tensor, classes: slice) -> Tensor:
    norm, target = (cosine.new_full((1, 1), value) for value in (20.0, 0.1))
    return _call(loss.others, cosine, labels, norm=norm, target=target, classes=classes)


def _call(method: Callable[..., Tensor], cosine: Tensor, labels: Tensor, **offered: Tensor | slice) -> Tensor:
    wanted = _extra_arguments(method)
    logits = method(cosine, labels, **{name: value for name, value in offered.items() if name in wanted})
    if not isinstance(logits, Tensor) or logits.shape[1:] not in (cosine.shape[1:], (1,)):
        found = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else repr(logits)
        raise FacebenchError(
            f"{getattr(method, '__qualname__', 'The formula')} returns {found} for cosines of shape "
            f"{tuple(cosine.shape)}, and must return their shape. Note that `labels` is a column, (rows, 1)."
        )
    return logits


def _extra_arguments(method: Callable[..., Tensor]) -> list[str]:
    return list(inspect.signature(method).parameters)[2:]


def _check_classified(loss: CosineLoss, *_: Any) -> None:
    if not loss._classified and (
        loss.class_sampling or loss.broadface_replay or loss.weight_by_label is not None
    ):
        raise FacebenchError(
            f"{type(loss).__name__}.forward does not call super().forward, so BroadFace, sampled classes and "
            "re-weighting would do nothing. State the loss as `target` and `others`, or leave them out."
        )
