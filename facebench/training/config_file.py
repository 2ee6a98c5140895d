"""`train`'s options from a TOML file."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.losses import canonical_name
from facebench.runtime.plugins import is_own_file, is_plugin
from facebench.runtime.toml import read_toml

PATHS = ("init", "validate_on")


def merge_config_file(path: Path, given: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The file's options, overridden by those `given` that are not None."""
    given = {name: value for name, value in given.items() if value is not None}
    options = read_toml(path, 'loss = "arcface"')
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
        if name in ("loss", "backbone") and name not in given and is_plugin(value) and not is_own_file(value):
            raise FacebenchError(
                f"{path} names the code '{value}', which is not a file under the working folder. "
                f"If you trust it, name it yourself with --{name}."
            )
    if "validate" in options:
        texts = options["validate"] if isinstance(options["validate"], list) else [options["validate"]]
        parts = (str(text).partition("=") for text in texts)
        options["validate"] = [
            f"{name}={path.parent / Path(file).expanduser()}" if file else name for name, _, file in parts
        ]
    if "epochs" in given or "steps" in given:
        options |= {"epochs": None, "steps": None}
    return options | given | {"loss_options": own | given.get("loss_options", {})}
