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

HASH_SCHEME = "2:"  # hashes of another scheme cannot be compared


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
    statements = [s for statement in statements for s in _one_name_each(statement) if not _is_main(s)]
    imported = {name for s in statements if isinstance(s, ast.Import | ast.ImportFrom) for name in _set_by(s)}
    wanted, used = {attribute.partition(".")[0]}, set()
    while found := {
        s for s in statements if s not in used and (_set_by(s) | _called_on(s) - imported) & wanted
    }:
        used |= found
        wanted |= {node.id for s in found for node in ast.walk(s) if isinstance(node, ast.Name)}
    return HASH_SCHEME + hash_json([ast.unparse(statement) for statement in statements if statement in used])


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _is_main(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def _set_by(node: ast.AST) -> set[str]:
    """The names that it binds, or stores something into."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    return set().union(*map(_set_by, ast.iter_child_nodes(node)))


def _called_on(statement: ast.stmt) -> set[str]:
    """OPTIONS, in `OPTIONS.update(...)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner))):
            return {name.id for name in ast.walk(owner) if isinstance(name, ast.Name)}
    return set()
