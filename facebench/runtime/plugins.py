"""Finding a class by its built-in name or as `my_module:MyClass`."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError, check_choice


def is_plugin(name: str) -> bool:
    return ":" in name


def resolve(what: str, name: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    if not is_plugin(name):
        check_choice(what, name, built_in)
        return built_in[name]
    # A console script, unlike `python`, does not look in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FacebenchError(
            f"Cannot load the {what} '{name}': {error}. Write it as my_module:MyClass, "
            "with my_module.py in the working folder or on PYTHONPATH."
        ) from None
