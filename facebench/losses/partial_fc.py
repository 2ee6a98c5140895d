"""Partial FC: each step sees a sample of the classes, and leaves the others exactly as they are."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


def sample_classes(labels: Tensor, classes: int, rate: float) -> Tensor:
    """The labels' classes, and others at random up to the share `rate`. Sorted."""
    count = max(2, round(rate * classes))
    if count < len(labels):  # only then, since counting waits for the device
        count = max(count, len(labels.unique()))
    priority = torch.rand(classes, device=labels.device).scatter_(0, labels, 2)
    return priority.topk(min(count, classes), sorted=False).indices.sort().values


def spare_unsampled(optimizer: Optimizer, parameters: list[Tensor]) -> None:
    """Have each step see only the sampled rows of `parameters` and of their state, so that neither weight
    decay nor momentum reaches the others. The first parameter's sparse gradient says which rows those are."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    swapped: list[tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]] = []

    def narrow(*_: Any) -> None:
        sampled = parameters[0].grad
        if swapped or sampled is None or not sampled.is_sparse:
            return
        rows = sampled.coalesce().indices()[0]
        for parameter in parameters:
            if parameter not in held or (gradient := parameter.grad) is None:
                continue
            state = dict(optimizer.state[parameter])
            swapped.append((parameter, rows, parameter.data, gradient, state))
            optimizer.state[parameter] |= {k: v[rows] for k, v in state.items() if _is_like(v, parameter)}
            parameter.grad, parameter.data = None, parameter.data[rows]
            parameter.grad = gradient.coalesce().values() if gradient.is_sparse else gradient[rows]

    def widen(*_: Any) -> None:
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


def _is_like(state: Any, parameter: Tensor) -> bool:
    return isinstance(state, Tensor) and state.shape == parameter.shape
