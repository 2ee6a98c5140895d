"""The exception for mistakes that a user can put right."""

from collections.abc import Collection
from difflib import get_close_matches


class FacebenchError(Exception):
    """Its message names the cause and the remedy. The CLI prints it and exits with code 2."""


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
