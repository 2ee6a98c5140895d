"""Finding a class by its built-in name or as `my_module:MyClass`."""

import ast
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.runtime.files import hash_json

HASH_SCHEME = "2:"  # hashes of another scheme cannot be compared

_files: set[str | None] = set()  # of the plug-ins that were loaded


def is_plugin(name: str) -> bool:
    return ":" in name


def plugin_name(code: Any) -> Any:
    """A class or function as `my_module:MyClass`. Anything else stays as it is."""
    return (
        f"{code.__module__}:{code.__qualname__}"
        if inspect.isclass(code) or inspect.isfunction(code)
        else code
    )


def fault_in_plugin(error: Exception) -> str | None:
    """Where it was raised, if that is within a user's own loss or backbone."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _files]
    if not frames:
        return None
    last = frames[-1]
    return f"{last.filename}, line {last.lineno}, `{last.line}`: {type(error).__name__}: {error}"


def is_own_file(name: str) -> bool:
    """A file from elsewhere may name only such code, or it could call whatever is installed."""
    module, _, attribute = name.partition(":")
    parts = module.split(".")
    return (
        all(part.isidentifier() for part in [*parts, attribute]) and Path(*parts).with_suffix(".py").is_file()
    )


def resolve(what: str, name: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    if not is_plugin(name):
        if name.endswith(".py"):
            raise FacebenchError(f"Name the class in {name} too, as in --{what} {Path(name).stem}:MyClass.")
        check_choice(what, name, built_in)
        return built_in[name]
    # A console script, unlike `python`, does not look in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except SyntaxError as error:
        raise FacebenchError(f"Cannot load the {what} '{name}': {error}. Mend it.") from None
    except (ImportError, AttributeError, ValueError) as error:
        raise FacebenchError(
            f"Cannot load the {what} '{name}': {error}. Write it as my_module:MyClass, "
            "with my_module.py in the working folder or on PYTHONPATH."
        ) from None
    _files.add(getattr(sys.modules.get(name.partition(":")[0]), "__file__", None))
    return found


def code_hash(name: str) -> str:
    """Of a loaded `my_module:MyClass` and what it uses in its own module, comments and layout aside."""
    module, _, attribute = name.partition(":")
    try:
        statements = ast.parse(inspect.getsource(sys.modules[module])).body
    except (KeyError, OSError, TypeError, SyntaxError):  # as in a notebook
        return HASH_SCHEME + hash_json(_compiled(pkgutil.resolve_name(name), module, set()))
    statements = [s for statement in statements for s in _one_name_each(statement) if not _is_main(s)]
    imported = {name for s in statements if isinstance(s, ast.Import | ast.ImportFrom) for name in _set_by(s)}
    wanted, used = {attribute.partition(".")[0]}, set()
    while found := {
        s for s in statements if s not in used and (_set_by(s) | _called_on(s) - imported) & wanted
    }:
        used |= found
        wanted |= {node.id for s in found for node in ast.walk(s) if isinstance(node, ast.Name)}
    return HASH_SCHEME + hash_json([ast.unparse(statement) for statement in statements if statement in used])


def _compiled(value: Any, module: str, seen: set[int]) -> Any:
    """Its bytecode and constants, with those of the functions and plain values of `module` that it names."""
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _compiled(value.co_consts, module, seen)]
    if isinstance(value, tuple):
        return [_compiled(part, module, seen) for part in value]
    value = getattr(value, "__func__", None) or getattr(value, "fget", value)
    if getattr(value, "__module__", None) != module or id(value) in seen:
        return getattr(value, "__qualname__", None)
    seen.add(id(value))
    if inspect.isfunction(value):
        named = (value.__globals__.get(word) for word in value.__code__.co_names)
        return _compiled((value.__code__, value.__defaults__, *named), module, seen)
    if inspect.isclass(value):
        members = (item for item in vars(value).items() if item[0] not in ("__firstlineno__", "__doc__"))
        return _compiled((*value.__bases__, *members), module, seen)
    return None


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
