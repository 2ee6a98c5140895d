"""Partial FC: each step sees a sample of the classes, and leaves the others exactly as they are."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from facebench.errors import FacebenchError
from facebench.losses.engine.shard import Shard


class ClassSampling:
    def __init__(self, classes: int, rate: float) -> None:
        self.classes, self.count = classes, min(max(2, round(rate * classes)), classes)
        self._drawn: list[Tensor] = []  # since the last step
        self._stepped = False
        self._attached: set[int] = set()  # by id, so that a copy of the loss must be attached anew

    def draw(self, labels: Tensor) -> Tensor:
        """The labels' classes, and others at random up to the count. Sorted."""
        if self._stepped:
            self._drawn, self._stepped = [], False
        count = self.count
        if count < len(labels):  # only then, since counting waits for the device
            count = max(count, len(labels.unique()))
        priority = torch.rand(self.classes, device=labels.device).scatter_(0, labels, 2)
        self._drawn.append(priority.topk(min(count, self.classes), sorted=False).indices.sort().values)
        return self._drawn[-1]

    def attach(self, optimizer: Optimizer, parameters: list[Tensor], shard: Shard) -> None:
        """Have each step see only the drawn rows of `parameters` and of their state, so that neither weight
        decay nor momentum reaches the others."""
        held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        parameters = [parameter for parameter in parameters if parameter in held]
        self._attached |= {id(parameter) for parameter in parameters}
        lengths = [len(parameter) for parameter in parameters]
        swapped: list[tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]] = []

        def narrow(*_: Any) -> None:
            if not self._drawn:
                return
            drawn = self._drawn[0] if len(self._drawn) == 1 else torch.cat(self._drawn).unique()
            for parameter, length in zip(parameters, lengths, strict=True):
                if (gradient := parameter.grad) is None or len(parameter) < length:
                    continue
                rows = drawn if length == self.classes else shard.own(drawn)
                state = dict(optimizer.state[parameter])
                swapped.append((parameter, rows, parameter.data, gradient, state))
                optimizer.state[parameter] |= {k: v[rows] for k, v in state.items() if _is_like(v, parameter)}
                parameter.grad, parameter.data = None, parameter.data[rows]
                parameter.grad = _rows_of(gradient, rows)

        def widen(*_: Any) -> None:
            self._stepped = True
            while swapped:
                parameter, rows, whole, gradient, before = swapped.pop()
                state = optimizer.state[parameter]
                for name, part in state.items():
                    if _is_like(part, parameter):
                        full = before[name] if before.get(name) is not None else torch.zeros_like(whole)
                        state[name] = full.index_copy_(0, rows, part)
                parameter.grad, parameter.data = None, whole.index_copy_(0, rows, parameter.data)
                parameter.grad = gradient

        optimizer.register_step_pre_hook(narrow)
        optimizer.register_step_post_hook(widen)

    def end_step(self, parameters: list[Tensor]) -> None:
        self._stepped = True  # even if loss scaling skipped the optimiser
        if any(parameter.requires_grad and id(parameter) not in self._attached for parameter in parameters):
            raise FacebenchError(
                "With sample_rate, call loss.attach(optimizer) once before training, with the optimiser of "
                "the loss's own parameters, so that it leaves the classes that were not sampled alone."
            )


def _rows_of(gradient: Tensor, rows: Tensor) -> Tensor:
    if not gradient.is_sparse:
        return gradient[rows]
    gradient = gradient.coalesce()
    if len(gradient.values()) == len(rows) > 1:  # a lone row may be an idle shard's
        return gradient.values()
    return gradient.index_select(0, rows).to_dense()  # some draw had no backward pass


def _is_like(state: Any, parameter: Tensor) -> bool:
    return isinstance(state, Tensor) and state.shape == parameter.shape
