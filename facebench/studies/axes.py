"""The losses of a study, and the options whose lists of values are its further axes."""

import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError, check_choice
from facebench.losses.catalogue import canonical_name, own_options
from facebench.runtime.plugins import is_own_file, is_plugin
from facebench.studies.reading import as_list, as_table, checked, find_path, find_protocol, within
from facebench.training.options import OPTION_NAMES

MAX_CELLS = 5000
TOP_KEYS = ("title", "source", "train_on", "losses", "baseline", "fractions", "seeds")
SET_ELSEWHERE = {
    "seed": "seeds = [...]",
    "loss": "losses = [...]",
    "device": "the option --device",
    "devices": "giving each run one",
}
TRAIN_OPTIONS = [name for name in OPTION_NAMES if name not in SET_ELSEWHERE and name != "loss_options"]

Options = dict[str, Any]


@dataclass(frozen=True)
class Arm:
    """One loss, at one point of its own axes."""

    entry: str  # the name that all its points share
    loss: str
    axes: Options
    options: Options  # the axes among them

    @property
    def name(self) -> str:
        return labelled(self.entry, self.axes)


def labelled(name: str, options: Options) -> str:
    texts = (value if isinstance(value, str) else json.dumps(value) for value in options.values())
    names = (option.removeprefix("train.") for option in options)
    return " ".join([name, *map("{}={}".format, names, texts)]).strip()


def check_size(count: int) -> None:
    if count > MAX_CELLS:
        raise FacebenchError(
            f"That makes {count:,} cells or more, and the limit is {MAX_CELLS:,}. Split the study."
        )


def points(options: Options) -> list[Options]:
    """Every combination of the values of those options that are lists."""
    axes = {name: value for name, value in options.items() if isinstance(value, list) and name != "validate"}
    check_size(math.prod(map(len, axes.values())))
    for name, values in axes.items():
        with within(name):
            if any(value in values[:place] for place, value in enumerate(as_list(values))):
                raise FacebenchError("A value is given twice. Keep one.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def read_training(value: Any) -> Options:
    """A loss's own options may stand beside `train`'s, or under `loss_options` as in a config file."""
    options = as_table(value)
    nested = as_table(options.pop("loss_options", {}))
    if twice := nested.keys() & options.keys():
        raise FacebenchError(f"{min(twice)} is given twice, once under loss_options. Keep one.")
    for name in options.keys() & SET_ELSEWHERE.keys():
        raise FacebenchError(f"A study sets {name} by {SET_ELSEWHERE[name]}. Leave it out here.")
    for name in options.keys() & TOP_KEYS:
        raise FacebenchError(f"Move {name} above the first [table]: below one, TOML takes it as part of it.")
    return options | nested


def read_arms(entries: Any, shared: Options) -> list[Arm]:
    arms: dict[str, Arm] = {}
    for entry in as_list(entries):
        table = as_table(entry if isinstance(entry, dict) else {"loss": entry})
        if "loss" not in table:
            raise FacebenchError(f'{entry} names no loss. Add loss = "NAME" to it.')
        loss = canonical_name(checked("A loss", table.pop("loss"), str).strip())
        name, options = checked("name", table.pop("name", ""), str).strip(), read_training(table)
        for option in options.keys() & points(shared)[0].keys():
            raise FacebenchError(f"{option} is an axis of [train], so {name or loss} cannot set it too.")
        for point in points(options):
            fixed = {option: value for option, value in options.items() if option not in point}
            arm = Arm(name or labelled(loss, fixed), loss, point, options | point)
            if arms.setdefault(arm.name, arm) is not arm:
                raise FacebenchError(f"Two are called '{arm.name}'. Remove one, or give it another name.")
            check_size(len(arms))
    return list(arms.values())


def training_options(arm: Arm, shared: Options, base: Path) -> Options:
    """What `train` is called with."""
    if arm.options.keys() & {"epochs", "steps"}:
        shared = {name: value for name, value in shared.items() if name not in ("epochs", "steps")}
    given = shared | arm.options
    for code in (arm.loss, checked("backbone", given.get("backbone", ""), str)):
        if is_plugin(code) and not is_own_file(code):
            raise FacebenchError(
                f"The code '{code}' is not a file under the working folder, and a study runs no other. "
                "Move it there; or, if you trust it, import it in such a file."
            )
    parameters = own_options(arm.loss)
    options: Options = {"loss": arm.loss, "loss_options": {}}
    for name, value in given.items():
        if name in ("init", "validate_on"):
            options[name] = find_path(value, base)
        elif name == "validate":
            options[name] = [find_protocol(text, base) for text in as_list(value)]
        elif name in TRAIN_OPTIONS:
            options[name] = value
        else:
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                known = [*(parameter.name for parameter in parameters), *TRAIN_OPTIONS]
                check_choice(f"option of {arm.loss} or of training", name, known)
            options["loss_options"][name] = value
    return options
