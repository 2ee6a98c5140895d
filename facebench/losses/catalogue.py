"""The losses by name, and their options."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.losses.base import Loss
from facebench.losses.classifier import CosineLoss
from facebench.losses.pairs import PairLoss
from facebench.registry import LOSSES
from facebench.runtime.plugins import is_plugin, resolve

ALIASES = {"am-softmax": "cosface", "a-softmax": "sphereface", "sub-center": "subcenter"}


@dataclass(frozen=True)
class Catalogue:
    losses: list[dict[str, Any]]  # name, summary, kind, sampler, and options with their defaults


def describe(name: str | None = None) -> Catalogue:
    """Every built-in loss; or the named one, which may be `my_module:MyLoss`."""
    return Catalogue([_entry(each) for each in ([canonical_name(name)] if name else LOSSES)])


def _entry(name: str) -> dict[str, Any]:
    maker = find(name)
    bases = getattr(maker, "__mro__", ())
    kind = "pairs" if PairLoss in bases else "other"
    if CosineLoss in bases:
        kind = "cosine" if getattr(maker, "normalised", True) else "linear"
    return {
        "name": name,
        "summary": (maker.__doc__ or "").strip().partition("\n")[0],
        "kind": kind,
        "sampler": default_sampler(name),
        "options": full_options(name, {}),
    }


def canonical_name(name: str) -> str:
    plain = name.lower().replace("_", "-")
    return name if is_plugin(name) else ALIASES.get(plain, plain)


def find(name: str) -> Callable[..., Loss]:
    return resolve("loss", canonical_name(name), LOSSES)


def default_sampler(name: str) -> str:
    return getattr(find(name), "default_sampler", Loss.default_sampler)


def own_options(name: str) -> list[inspect.Parameter]:
    return list(inspect.signature(find(name)).parameters.values())[2:]


def full_options(name: str, given: dict[str, Any], evened: bool = False) -> dict[str, Any]:
    """The loss's defaults, overridden by `given`, whose names and types are checked. `evened` says that
    a sampler or re-weighting hides the classes' sizes from the loss."""
    parameters = own_options(name)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    names = [p.name for p in parameters]
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if evened:
        changed = getattr(find(name), "defaults_when_evened", {})
        defaults |= {option: value for option, value in changed.items() if open_ended or option in defaults}
    for option, value in given.items():
        if not names:
            raise FacebenchError(f"The loss '{name}' has no options. Leave out '{option}'.")
        if not open_ended:
            check_choice(f"option of {name}", option, names)
        default = defaults.get(option)
        if default is not None and _kind(value) != _kind(default):
            raise FacebenchError(f"The option {option} of {name} must be {_kind(default)}, not {value!r}.")
    return defaults | given


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "true or false"
    return "a number" if hasattr(value, "__float__") else f"a {type(value).__name__}"
