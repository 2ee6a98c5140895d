"""`train`'s options from a TOML file."""

import json
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.losses import canonical_name
from facebench.runtime.plugins import is_plugin

MAX_BYTES = 1 << 20
PATHS = ("init", "validate_on")


def merge_config_file(path: Path, given: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The file's options, overridden by those `given` that are not None."""
    given = {name: value for name, value in given.items() if value is not None}
    options = _read(path)
    own = options.pop("loss_options", {})
    if not isinstance(own, dict):
        raise FacebenchError(
            f"In {path}, loss_options must be a table: [loss_options], then NAME = VALUE lines."
        )
    own = {name.replace("-", "_"): value for name, value in own.items()}
    for name in {"margin", "scale"} & options.keys():
        if name in own:
            raise FacebenchError(f"{path} gives {name} twice, once under [loss_options]. Keep one.")
        own[name] = options.pop(name)
    for name in {"loss", "backbone"} & options.keys():
        if not isinstance(options[name], str):
            raise FacebenchError(
                f'In {path}, write {name} = "NAME". Options of the loss go under [loss_options].'
            )
    if (
        own
        and "loss" in options
        and canonical_name(given.get("loss", options["loss"])) != canonical_name(options["loss"])
    ):
        raise FacebenchError(
            f"The loss options in {path} are for {options['loss']}, not {given['loss']}. Move them to the "
            "command line or, if they are for any loss, leave `loss` out of the file."
        )
    for name, value in options.items():
        check_choice(f"option in {path}", name, known)
        if name in PATHS:
            options[name] = path.parent / Path(str(value)).expanduser()
        if name in ("loss", "backbone") and name not in given and is_plugin(value):
            _check_is_the_users_own(path, name, value)
    if "validate" in options:
        texts = options["validate"] if isinstance(options["validate"], list) else [options["validate"]]
        parts = (str(text).partition("=") for text in texts)
        options["validate"] = [
            f"{name}={path.parent / Path(file).expanduser()}" if file else name for name, _, file in parts
        ]
    if "epochs" in given or "steps" in given:
        options |= {"epochs": None, "steps": None}
    return options | given | {"loss_options": own | given.get("loss_options", {})}


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise FacebenchError(f"{path} is not a file of at most 1 MiB. Give --config a TOML file of options.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FacebenchError(
            f'{path} is not UTF-8 TOML ({error}). Write lines such as loss = "arcface".'
        ) from None
    document = json.loads(json.dumps(document, default=str))  # no option is a date
    options = {name.lower().replace("-", "_"): value for name, value in document.items()}
    if len(options) < len(document):
        raise FacebenchError(f"{path} gives an option twice, in two spellings. Keep one.")
    return options


def _check_is_the_users_own(path: Path, option: str, name: str) -> None:
    """A file from elsewhere must not be able to call whatever is installed."""
    module, _, attribute = name.partition(":")
    parts = module.split(".")
    if not (
        all(part.isidentifier() for part in [*parts, attribute]) and Path(*parts).with_suffix(".py").is_file()
    ):
        raise FacebenchError(
            f"{path} names the code '{name}', which is not a file under the working folder. "
            f"If you trust it, name it yourself with --{option}."
        )
