"""Whether a user's formula can be computed a few rows at a time."""

import copy
import math
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn

from facebench.losses.engine.cross_entropy import Replay

LONGEST_COPIED_LIST = 64


@torch.no_grad()
def obstacle_to_tiling(loss: nn.Module, logits: Callable[..., Tensor], cosine: Tensor) -> str | None:
    """Why `logits(loss, cosine, labels, norm)` would change with the tile size, if it would. `cosine` is one
    row. The trial runs on a copy, so that the loss's own state stays as it is."""
    cosines = torch.cat([cosine, cosine + 0.2, cosine + 0.4])
    labels = torch.arange(3, device=cosine.device)[:, None] % cosine.shape[1]
    norms = 20 + 10 * labels.to(cosine.dtype)
    # A NaN in the other rows shows even through a term whose weight is still 0.
    poison = torch.full_like(norms, math.nan)
    poison[0] = 1
    try:
        twin = copy.deepcopy(loss, _not_to_copy(loss))
        before = _state(twin)
        firsts = []
        for rows in (
            (cosines[:2].clone(), labels[:2], norms[:2]),
            (cosines * poison, labels * (poison == 1), norms * poison),
        ):
            with torch.random.fork_rng([cosine.device] if cosine.is_cuda else []):
                firsts.append(logits(twin, *rows)[0])
        if not _equal(before, _state(twin)):
            return "changes its own state"
    except Exception as error:  # a user's code may raise anything; a real fault will show again
        return f"cannot be tried on a few rows ({type(error).__name__})"
    return (
        None if torch.allclose(firsts[0], firsts[1], rtol=1e-6, atol=1e-7) else "depends on the whole batch"
    )


def _not_to_copy(loss: nn.Module) -> dict[int, Any]:
    """deepcopy's memo, so that a trial costs little: what is large is shared."""
    memo: dict[int, Any] = {}
    for module in loss.modules():
        for value in [*vars(module).values(), *module.parameters(False), *module.buffers(False)]:
            if isinstance(value, Tensor):
                memo[id(value)] = value if value.ndim > 1 else value.detach().clone()
            elif isinstance(value, Replay) or (isinstance(value, list) and len(value) > LONGEST_COPIED_LIST):
                memo[id(value)] = value
    return memo


def _state(value: Any, depth: int = 8) -> list[Any]:
    if isinstance(value, Tensor):
        return [id(value)] if value.ndim > 1 else [value.clone()]
    if isinstance(value, Number | str):
        return [value]
    if isinstance(value, list | tuple | set):
        return [len(value)]
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return [leaf for member in members.values() for leaf in _state(member, depth - 1)] if depth else []


def _equal(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        type(a) is type(b) and (torch.equal(a, b) if isinstance(a, Tensor) else a == b)
        for a, b in zip(before, after, strict=True)
    )
