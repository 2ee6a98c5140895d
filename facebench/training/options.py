"""From `train`'s options to a recipe, the settings beside it, and the weights to start from."""

import dataclasses
from pathlib import Path
from typing import Any

from facebench.errors import check_choice, check_range, check_types
from facebench.protocols import ProtocolArgument
from facebench.runtime.devices import pick_device
from facebench.runtime.files import PathLike
from facebench.training.acceleration import PRECISIONS
from facebench.training.config import TrainConfig, configure, preset_as_of
from facebench.training.logbook import require_tensorboard
from facebench.training.start import Start, open_start
from facebench.version import __version__

MAX_DEVICES = 64  # on one machine


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that are not part of the recipe."""

    device: str | None = None
    devices: int | None = None
    precision: str | None = None
    compile: bool | None = None
    workers: int | None = None
    validate: ProtocolArgument = ()
    validate_on: PathLike | None = None
    validate_every: int | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        check_range("--devices", self.devices, 1, MAX_DEVICES)
        check_types(self, "devices", "precision", "compile", "workers", "validate_every", "tensorboard")
        if self.precision is not None:
            check_choice("precision", self.precision, PRECISIONS)
        check_range("--workers", self.workers, 0)
        check_range("--validate-every", self.validate_every, 1)
        if self.tensorboard:
            require_tensorboard()

    @property
    def validates(self) -> bool:
        return bool(self.validate or self.validate_on or self.validate_every)


SETTING_NAMES = [field.name for field in dataclasses.fields(Settings)]
OPTION_NAMES = [field.name for field in dataclasses.fields(TrainConfig)] + SETTING_NAMES


def default_preset(device: str) -> str:
    return "cpu" if device == "cpu" else "arcface"


def settle(
    options: dict[str, Any], begun_by: str = __version__
) -> tuple[TrainConfig, Settings, Start | None]:
    options = {name: value for name, value in options.items() if value is not None}
    settings = Settings(**{name: options.pop(name) for name in SETTING_NAMES if name in options})
    preset = options.pop("preset", None) or default_preset(pick_device(settings.device).type)
    start = None
    if (init := options.pop("init", None)) is not None:
        start = open_start(Path(init), options.get("backbone"))
        options = start.options | options
    return configure(preset_as_of(begun_by, preset), options), settings, start
