"""Losses for facebench's trainer, or anyone's: `create(name, class_counts, dim, **options)`."""

import inspect
from collections.abc import Callable
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.losses.adacm import AdaCM
from facebench.losses.arcface import ArcFace
from facebench.losses.base import ClassCounts, CosineLoss, Loss
from facebench.losses.circle import Circle
from facebench.losses.cosface import CosFace
from facebench.losses.softmax import Softmax
from facebench.runtime.plugins import is_plugin, resolve

__all__ = ["LOSSES", "CosineLoss", "Loss", "canonical_name", "create", "full_options"]

LOSSES: dict[str, Callable[..., Loss]] = {
    "softmax": Softmax,
    "cosface": CosFace,
    "arcface": ArcFace,
    "circle": Circle,
    "adacm": AdaCM,
}
ALIASES = {"am-softmax": "cosface"}


def create(name: str, class_counts: ClassCounts, dim: int, **options: Any) -> Loss:
    """A loss by name, or as `my_module:MyLoss`. `class_counts[j]` is the number of images of class j."""
    loss = resolve("loss", canonical_name(name), LOSSES)(class_counts, dim, **full_options(name, options))
    if not callable(getattr(loss, "after_step", None)):
        raise FacebenchError(f"The loss '{name}' has no after_step(). Derive it from facebench.losses.Loss.")
    return loss


def canonical_name(name: str) -> str:
    return name if is_plugin(name) else ALIASES.get(name.lower(), name.lower())


def full_options(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The loss's defaults, overridden by `given`, whose names and types are checked."""
    parameters = list(inspect.signature(resolve("loss", canonical_name(name), LOSSES)).parameters.values())
    defaults = {p.name: p.default for p in parameters[2:] if p.default is not p.empty}
    names = [p.name for p in parameters[2:]]
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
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
