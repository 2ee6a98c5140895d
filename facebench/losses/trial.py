"""Whether a user's formula can be computed a few rows, or a few classes, at a time."""

import copy
import math
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn

from facebench.losses.engine.cross_entropy import Replay

LONGEST_COPIED_LIST = 64
COPIED_NUMBERS_A_CLASS = 8
# The rows that join the one on trial: how far their cosines lie from its, and their label. A comparison with
# the batch shows between lower and higher rows. A NaN shows even through a term whose weight is still 0.
COMPANIES = (((-0.6,), 1), ((0.5, 0.6), -1), ((math.nan, math.nan), 0))


def obstacle_to_tiling(loss: nn.Module, logits: Callable[..., Tensor], cosine: Tensor) -> str | None:
    """Why `logits(loss, cosine, labels, norm)` would change with the tile size, if it would. `cosine` is one
    row. The trial runs on a copy, so that the loss's own state stays as it is."""
    largest = COPIED_NUMBERS_A_CLASS * cosine.shape[1]
    try:
        twin = copy.deepcopy(loss, _not_to_copy(loss, largest))
        before, firsts = _state(twin, largest), []
        for shifts, other_label in COMPANIES:
            shift = cosine.new_tensor([0, *shifts])[:, None]
            labels = torch.full_like(shift, other_label % cosine.shape[1], dtype=torch.long)
            labels[0] = 0
            cosines = (cosine + shift).requires_grad_(torch.is_grad_enabled()).clone()
            with torch.random.fork_rng([cosine.device] if cosine.is_cuda else []):
                firsts.append(logits(twin, cosines, labels, 20 + 25 * shift)[0].detach())
            if not _equal(before, _state(twin, largest)):
                return "changes its own state"
    except Exception as error:  # a user's code may raise anything; a real fault will show again
        return f"cannot be tried on a few rows ({type(error).__name__})"
    if firsts[0].isnan().any():
        return "gives NaN for ordinary cosines"
    alike = all(torch.allclose(firsts[0], first, rtol=1e-6, atol=1e-7) for first in firsts[1:])
    return None if alike else "depends on the whole batch"


@torch.no_grad()
def obstacle_to_sharding(others: Callable[[Tensor, Tensor, slice], Tensor], like: Tensor) -> str | None:
    """Why `others(cosine, labels, classes)` would change if it saw only some columns of the row `like`."""
    cosine, half = 0.5 * (2.4 * torch.ones_like(like).cumsum(1)).sin(), like.shape[1] // 2
    labels = like.new_zeros((1, 1), dtype=torch.long)
    try:
        with torch.random.fork_rng([like.device] if like.is_cuda else []):
            whole, *parts = (
                others(cosine[:, columns].clone(), labels, columns)
                for columns in (slice(0, like.shape[1]), slice(0, half), slice(half, like.shape[1]))
            )
    except Exception as error:  # as above
        return f"cannot be tried on some of the classes ({type(error).__name__})"
    alike = torch.allclose(whole[:, 1:], torch.cat(parts, 1)[:, 1:], rtol=1e-5, atol=1e-6)
    return None if alike else "looks across a row's classes"


def _not_to_copy(loss: nn.Module, largest: int) -> dict[int, Any]:
    """deepcopy's memo, so that a trial costs little: what is large is shared."""
    memo: dict[int, Any] = {}
    for module in loss.modules():
        for value in [*vars(module).values(), *module.parameters(False), *module.buffers(False)]:
            if isinstance(value, Tensor):
                memo[id(value)] = value if value.numel() > largest else value.detach().clone()
            elif isinstance(value, Replay) or (isinstance(value, list) and len(value) > LONGEST_COPIED_LIST):
                memo[id(value)] = value
    return memo


def _state(value: Any, largest: int, depth: int = 8) -> list[Any]:
    if isinstance(value, Tensor):
        return [id(value), value._version] if value.numel() > largest else [value.detach().clone()]
    if isinstance(value, Number | str):
        return [value]
    if isinstance(value, list | tuple | set):
        return [len(value)]
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return [leaf for part in members.values() for leaf in _state(part, largest, depth - 1)] if depth else []


def _equal(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        type(a) is type(b) and (torch.equal(a, b) if isinstance(a, Tensor) else a == b)
        for a, b in zip(before, after, strict=True)
    )
