"""The values of a study file: each is taken once, by name and kind, and paths are resolved."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any, get_args, get_type_hints

from facebench.errors import KINDS, FacebenchError, check_choice
from facebench.runtime.toml import plain_name, with_plain_names


@contextmanager
def within(place: str) -> Iterator[None]:
    """Says where in the file a mistake is."""
    try:
        yield
    except FacebenchError as error:
        raise FacebenchError(f"{place}: {_in_keys(str(error))}") from None


def _in_keys(message: str) -> str:
    """Other commands' messages name their flags, which a study file has as keys."""
    if "facebench " in message:  # it gives a whole command
        return message
    flag = r"(?:`report` |(?<![\w/'-]))--(?!set |device)([a-z][a-z-]*)( (?=\d))?"
    return re.sub(flag, lambda found: plain_name(found[1]) + " = " * bool(found[2]), message)


def as_table(value: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FacebenchError(f"This must be a table of names and values, not {value!r}.")
    table = with_plain_names(value, "It")
    for name in table if known is not None else ():
        check_choice("key", name, known or ())
    return table


def as_list(value: Any) -> list[Any]:
    if value == []:
        raise FacebenchError("The list is empty. Give it a value, or leave it out.")
    return value if isinstance(value, list) else [value]


def checked(name: str, value: Any, kind: type) -> Any:
    accepted, wanted = KINDS[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise FacebenchError(f"{name} must be {wanted}, not {value!r}.")
    return value


def option_kinds(command: Callable[..., Any], *, without: Collection[str]) -> dict[str, type]:
    """A command's keyword options, each with the first plain type that it takes."""
    hints, parameters = get_type_hints(command), inspect.signature(command).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in without]
    return {name: next(k for k in (hints[name], *get_args(hints[name])) if k in KINDS) for name in names}


def expanded(text: Any) -> str:
    try:
        return Template(checked("A path", text, str)).substitute({k: v for k, v in os.environ.items() if v})
    except KeyError as error:
        raise FacebenchError(f"The environment variable {error.args[0]} is not set. Set it.") from None
    except ValueError:
        raise FacebenchError(f"'{text}' has a $ that starts no variable. Write a plain one as $$.") from None


def find_path(text: Any, base: Path) -> Path:
    """A relative path starts at the study file, unless it came from a variable: then it is the caller's."""
    path = Path(expanded(text)).expanduser()
    path = path if text.startswith("$") and not text.startswith("$$") else base / path
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        raise FacebenchError(f"{path} does not exist.")
    return path


def find_protocol(text: Any, base: Path) -> str:
    name, _, path = checked("A protocol", text, str).partition("=")
    return f"{name.strip().lower()}={find_path(path.strip(), base)}" if path else name.strip().lower()
