"""Building a loss, with what any classifier can be given on top of its formula."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import ClassCounts, Loss
from facebench.losses.broadface import BroadFace
from facebench.losses.catalogue import find, full_options, own_options
from facebench.losses.classifier import CosineLoss
from facebench.losses.partial_fc import ClassSampling
from facebench.losses.reweighting import class_weights
from facebench.runtime.plugins import plugin_name

HOOKS = ("target", "others", "forward", "after_step", "adapt_to_step", "class_state")


@dataclass(frozen=True)
class Extras:
    reweight: str = "none"
    sample_rate: float = 1.0
    broadface: int = 0  # the queue's size
    compensate: bool = True
    broadface_warmup_steps: int = 0
    accumulate: int = 1


def create(name: str | type, class_counts: ClassCounts, dim: int, **options: Any) -> Loss:
    """A loss by name, or as `my_module:MyLoss`. `class_counts[j]` is the number of images of class j.
    `options` are the loss's own, and the fields of `Extras`."""
    name = plugin_name(name)
    shared = {field.name for field in dataclasses.fields(Extras)} - {p.name for p in own_options(name)}
    extras = Extras(**{option: options.pop(option) for option in shared & options.keys()})
    return build(name, class_counts, dim, full_options(name, options, extras.reweight != "none"), extras)


def _check_definition(name: str, maker: Callable[..., Loss], options: dict[str, Any]) -> None:
    try:
        inspect.signature(maker).bind(None, None, **options)
    except TypeError as error:
        raise FacebenchError(
            f"The loss '{name}' cannot be made from (class_counts, dim) and its options: {error}. Derive it "
            "from facebench.losses.CosineLoss, and give each option a default or a value."
        ) from None
    methods = {
        key: value for key, value in getattr(maker, "__dict__", {}).items() if inspect.isfunction(value)
    }
    known = {*dir(CosineLoss), *(key for base in getattr(maker, "__mro__", ())[1:] for key in vars(base))}
    called = {word for method in methods.values() for word in method.__code__.co_names}
    for key in methods.keys() - known - called:
        if close := get_close_matches(key, [hook for hook in HOOKS if hook not in methods], 1, 0.8):
            raise FacebenchError(f"Nothing calls the method `{key}` of '{name}'. Did you mean `{close[0]}`?")


def build(name: str, class_counts: ClassCounts, dim: int, options: dict[str, Any], extras: Extras) -> Loss:
    _check_definition(name, maker := find(name), options)
    loss = maker(class_counts, dim, **options)
    if not callable(getattr(loss, "after_step", None)):
        raise FacebenchError(f"The loss '{name}' has no after_step(). Derive it from facebench.losses.Loss.")
    check_range("The sample rate", extras.sample_rate, 1e-6, 1)
    if extras.reweight != "none" or extras.sample_rate < 1:
        if not isinstance(loss, CosineLoss):
            raise FacebenchError(
                f"Re-weighting and sampling classes need a classifier, which '{name}' is not. Leave them out."
            )
        if extras.sample_rate < 1:
            loss.class_sampling = ClassSampling(len(loss.weight), extras.sample_rate)
        if extras.reweight != "none":
            loss.weight_by_label = class_weights(loss.class_counts, extras.reweight)
    if extras.broadface:
        return BroadFace(
            loss, extras.broadface, extras.compensate, extras.broadface_warmup_steps, extras.accumulate
        )
    return loss
