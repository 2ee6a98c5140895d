"""Finding a class by its built-in name or as `my_module:MyClass`."""

import ast
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.runtime.files import hash_json


def is_plugin(name: str) -> bool:
    return ":" in name


def is_own_file(name: str) -> bool:
    """A file from elsewhere may name only such code, or it could call whatever is installed."""
    module, _, attribute = name.partition(":")
    parts = module.split(".")
    return (
        all(part.isidentifier() for part in [*parts, attribute]) and Path(*parts).with_suffix(".py").is_file()
    )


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


def code_hash(name: str) -> str | None:
    """Of a loaded `my_module:MyClass` and what it uses in its own module, comments and layout aside. None
    where there is no source, as in a notebook."""
    module, _, attribute = name.partition(":")
    try:
        statements = ast.parse(inspect.getsource(sys.modules[module])).body
    except (KeyError, OSError, TypeError, SyntaxError):
        return None
    wanted, used = {attribute.partition(".")[0]}, set()
    while found := {s for s in statements if s not in used and _defined_by(s) & wanted}:
        used |= found
        wanted |= {node.id for s in found for node in ast.walk(s) if isinstance(node, ast.Name)}
    return hash_json([ast.unparse(statement) for statement in statements if statement in used])


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return set()
