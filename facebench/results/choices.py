"""Checking what a user asks of the protocols."""

from collections.abc import Sequence

import numpy as np

from facebench.errors import FacebenchError, check_choice
from facebench.manifest.schema import ROLES
from facebench.protocols.base import Choices
from facebench.protocols.ijb import POOLINGS
from facebench.scoring.rules import RULES


def parse_choices(
    *,
    role: str | None = None,
    allow_overlap: bool = False,
    far: float | Sequence[float] | None = None,
    rule: str | None = None,
    by: str | None = None,
    pooling: str | None = None,
) -> Choices:
    for what, value, known in (("role", role, ROLES), ("rule", rule, RULES), ("pooling", pooling, POOLINGS)):
        if value is not None:
            check_choice(what, value, known)
    return Choices(role, allow_overlap, _parse_fars(far), rule, by and by.lower(), pooling)


def _parse_fars(far: float | Sequence[float] | None) -> list[float]:
    try:  # through text, or float32's 0.01 would be 0.0099999998
        fars = sorted(
            {float(str(value)) for value in np.atleast_1d([] if far is None else far)}, reverse=True
        )
    except ValueError:
        raise FacebenchError(f"--far must be a number, such as 1e-4, not {far!r}.") from None
    if bad := [value for value in fars if not 0 < value <= 1]:
        raise FacebenchError(f"--far must be a fraction above 0 and at most 1, such as 1e-4, not {bad[0]:g}.")
    return fars
