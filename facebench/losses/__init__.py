"""Losses for facebench's trainer, or anyone's: `create(name, class_counts, dim, **options)`."""

import sys
from types import ModuleType

from facebench.losses.base import Loss
from facebench.losses.broadface import BroadFace
from facebench.losses.catalogue import Catalogue, canonical_name, describe, full_options
from facebench.losses.classifier import CosineLoss
from facebench.losses.creation import create
from facebench.registry import LOSSES

__all__ = [
    "LOSSES",
    "BroadFace",
    "CosineLoss",
    "Loss",
    "canonical_name",
    "create",
    "describe",
    "full_options",
]


class _Command(ModuleType):
    """Every command is a function of the same name, so `facebench.losses()` lists the losses."""

    def __call__(self, name: str | None = None) -> Catalogue:
        return describe(name)


sys.modules[__name__].__class__ = _Command
