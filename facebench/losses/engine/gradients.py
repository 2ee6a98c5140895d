"""Taking a formula's gradients piece by piece, and handing finished gradients to autograd."""

from typing import Any

import torch
from torch import Tensor

from facebench.errors import FacebenchError
from facebench.losses.engine.shard import KEEP_WHOLE
from facebench.runtime.team import joins_a_team


def pull_back(output: Tensor, gradient: Tensor, sums: dict[Tensor, Tensor], sharded: bool) -> None:
    """Add to `sums` the gradient of every leaf that `output` depends on, so that none can be overlooked."""
    if not output.requires_grad:
        return
    leaves = _leaves(output, sharded)
    parts = torch.autograd.grad(output, leaves, gradient, retain_graph=True, allow_unused=True)
    for leaf, part in zip(leaves, parts, strict=True):
        if part is not None:
            sums[leaf] = sums[leaf] + part if leaf in sums else part


def _leaves(output: Tensor, sharded: bool) -> list[Tensor]:
    nodes: list[Any] = [torch.autograd.graph.get_gradient_edge(output).node]
    seen = set(nodes)
    for node in nodes:
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)
    if sharded and any(map(joins_a_team, nodes)):  # which expects a whole gradient, not a shard's part
        raise FacebenchError(f"The formula has a gradient through a value from the whole batch. {KEEP_WHOLE}")
    return [node.variable for node in nodes if hasattr(node, "variable")]


def with_gradients(value: Tensor, gradients: dict[Tensor, Tensor]) -> Tensor:
    """`value`, as a scalar whose backward pass gives each tensor its gradient."""
    for tensor, gradient in gradients.items():
        value = value + _Known.apply(tensor, gradient, value.dtype)
    return value


class _Known(torch.autograd.Function):
    """Zero, with a stated gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, gradient: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(gradient)
        return tensor.new_zeros((), dtype=dtype)

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            raise FacebenchError("A classifier loss has no second derivative. Leave out create_graph=True.")
        (gradient,) = ctx.saved_tensors
        # Sparing the copy matters on a CPU; elsewhere, reading the factor would wait for the device.
        return gradient if factor.is_cpu and factor == 1 else gradient * factor, None, None
