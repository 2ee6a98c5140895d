"""Building a loss, with what any classifier can be given on top of its formula."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from facebench.errors import FacebenchError, check_range
from facebench.losses.base import ClassCounts, Loss
from facebench.losses.broadface import BroadFace
from facebench.losses.catalogue import find, full_options, own_options
from facebench.losses.classifier import CosineLoss
from facebench.losses.partial_fc import ClassSampling
from facebench.losses.reweighting import class_weights


@dataclass(frozen=True)
class Extras:
    reweight: str = "none"
    sample_rate: float = 1.0
    broadface: int = 0  # the queue's size
    compensate: bool = True
    broadface_warmup_steps: int = 0
    accumulate: int = 1


def create(name: str, class_counts: ClassCounts, dim: int, **options: Any) -> Loss:
    """A loss by name, or as `my_module:MyLoss`. `class_counts[j]` is the number of images of class j.
    `options` are the loss's own, and the fields of `Extras`."""
    shared = {field.name for field in dataclasses.fields(Extras)} - {p.name for p in own_options(name)}
    extras = Extras(**{option: options.pop(option) for option in shared & options.keys()})
    return build(name, class_counts, dim, full_options(name, options, extras.reweight != "none"), extras)


def build(name: str, class_counts: ClassCounts, dim: int, options: dict[str, Any], extras: Extras) -> Loss:
    loss = find(name)(class_counts, dim, **options)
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
