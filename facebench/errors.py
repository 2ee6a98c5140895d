"""The exception for mistakes that a user can put right."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real
from types import UnionType
from typing import get_args, get_origin

# For each annotation, what passes for it and what a message calls it.
KINDS: dict[object, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    dict: (dict, "a table of names and values"),
}


class FacebenchError(Exception):
    """Its message names the cause and the remedy. The CLI prints it and exits with code 2."""


class DivergedError(FacebenchError):
    """Training reached NaN or infinity, and would do so again."""


def check_choice(what: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        close = get_close_matches(str(name).lower(), list(choices), n=1)
        hint = f" Did you mean '{close[0]}'?" if close else ""
        raise FacebenchError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def check_range(what: str, value: float | None, low: float, high: float | None = None) -> None:
    """Refuse a number outside [low, high], NaN included. None means "not given" and passes."""
    if value is None:
        return
    if isinstance(value, str) or not (low <= value and (high is None or value <= high)):
        wanted = f"at least {low:,}" if high is None else f"between {low:,} and {high:,}"
        raise FacebenchError(f"{what} must be {wanted}, not {value}.")


def check_types(options: object, *names: str) -> None:
    """Refuse a dataclass field whose value is not of its annotated kind, as a config file's may be."""
    for name in names:
        value, annotation = getattr(options, name), type(options).__annotations__[name]
        kind = (
            get_args(annotation)[0]
            if isinstance(annotation, UnionType)
            else get_origin(annotation) or annotation
        )
        accepted, wanted = KINDS[kind]
        if value is not None and (
            not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool)
        ):
            raise FacebenchError(f"The option {name} must be {wanted}, not {value!r}.")
