"""`train` and `losses`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import facebench
from facebench.cli.output import Device, Json, emit
from facebench.errors import FacebenchError
from facebench.render.losses import print_losses
from facebench.render.summaries import print_trained

LOSS = "The loss"
RECIPE = "Overrides of the preset"
IMBALANCE = "Against imbalance"
WATCHING = "Watching it train"
MACHINE = "The machine"


def _in(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, **settings)


def train(
    manifest: Annotated[Path, Argument(help="A split, or any manifest: then all its kept rows are used.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The run folder. Default: runs/MANIFEST-LOSS.")
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of these options. Those given here win.")] = None,
    preset: Annotated[
        str | None, Option(help="cpu, arcface or paper. Default: cpu without a GPU, else arcface.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the weights, batches and augmentation. Default: 0.")] = None,
    loss: Annotated[str | None, _in(LOSS, "A name from `facebench losses`, or my_module:MyLoss.")] = None,
    margin: Annotated[float | None, _in(LOSS, "Short for --loss-option margin=...")] = None,
    scale: Annotated[float | None, _in(LOSS, "Short for --loss-option scale=...")] = None,
    loss_option: Annotated[
        list[str] | None, _in(LOSS, "Any option of the loss. Repeatable.", metavar="NAME=VALUE")
    ] = None,
    sample_rate: Annotated[
        float | None, _in(LOSS, "Partial FC: the share of the classes that a step sees.")
    ] = None,
    broadface: Annotated[
        int | None, _in(LOSS, "Also train the classifier on this many past embeddings.", metavar="QUEUE_SIZE")
    ] = None,
    compensate: Annotated[
        bool | None, _in(LOSS, "Correct the queue for drift. Default: on.", "--compensate/--no-compensate")
    ] = None,
    broadface_warmup: Annotated[
        float | None, _in(LOSS, "The share of steps before the queue starts. Default: 0.1.")
    ] = None,
    sampler: Annotated[
        str | None, _in(IMBALANCE, "instance, sqrt, balanced or pk. Default: instance; pk for pair losses.")
    ] = None,
    per_identity: Annotated[
        int | None, _in(IMBALANCE, "K: images of each person in a pk batch. Default: 4.")
    ] = None,
    reweight: Annotated[
        str | None, _in(IMBALANCE, "Class weights: none, inverse, sqrt or effective.")
    ] = None,
    init: Annotated[Path | None, _in(RECIPE, "Start from this run's backbone, or from a model.pt.")] = None,
    backbone: Annotated[
        str | None, _in(RECIPE, "tiny, small, mobilefacenet, iresnet18, 34, 50 or 100, or my_module:MyNet.")
    ] = None,
    dim: Annotated[int | None, _in(RECIPE, "The embedding's length.")] = None,
    epochs: Annotated[int | None, _in(RECIPE, "Passes over the images.")] = None,
    steps: Annotated[int | None, _in(RECIPE, "Batches in all, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, _in(RECIPE, "Images a step.")] = None,
    accumulate: Annotated[
        int | None, _in(RECIPE, "Take each batch in this many parts, to save memory.")
    ] = None,
    optimizer: Annotated[str | None, _in(RECIPE, "sgd, adam, adamw or muon.")] = None,
    lr: Annotated[float | None, _in(RECIPE, "The peak learning rate.")] = None,
    weight_decay: Annotated[float | None, _in(RECIPE, "As the optimiser defines it.")] = None,
    schedule: Annotated[str | None, _in(RECIPE, "After the warm-up: constant or linear.")] = None,
    warmup: Annotated[float | None, _in(RECIPE, "The share of steps over which the rate rises.")] = None,
    clip: Annotated[float | None, _in(RECIPE, "The largest gradient norm; 0 for none.")] = None,
    augment: Annotated[str | None, _in(RECIPE, "none, flip or jitter.")] = None,
    validate: Annotated[
        list[str] | None,
        _in(WATCHING, "heldout, identities or pairs=FILE. Repeatable.", metavar="NAME[=PATH]"),
    ] = None,
    validate_on: Annotated[
        Path | None, _in(WATCHING, "The manifest for that. Default: the val rows.")
    ] = None,
    validate_every: Annotated[int | None, _in(WATCHING, "Default: each epoch.", metavar="STEPS")] = None,
    tensorboard: Annotated[
        bool | None, _in(WATCHING, "Also log to RUN/tensorboard.", "--tensorboard")
    ] = None,
    device: Device = None,
    devices: Annotated[
        int | None, _in(MACHINE, "Share each batch among this many GPUs, or CPU processes.", metavar="N")
    ] = None,
    precision: Annotated[str | None, _in(MACHINE, "fp32, bf16 or fp16. Default: what pays here.")] = None,
    compile: Annotated[
        bool | None, _in(MACHINE, "Default: compile long runs.", "--compile/--no-compile")
    ] = None,
    workers: Annotated[int | None, _in(MACHINE, "Loader processes. Default: none on a CPU.")] = None,
    as_json: Json = False,
) -> None:
    """Train a recogniser. Give the same command again to carry on after an interruption."""
    options = dict(locals())
    shortcuts = {name: value for name in ("margin", "scale") if (value := options.pop(name)) is not None}
    options["loss_options"] = dict(map(_parse_option, options.pop("loss_option") or ())) | shortcuts
    under_torchrun = devices is None and "LOCAL_RANK" in os.environ
    emit(
        facebench.train, options, print_trained, silent=under_torchrun and os.environ.get("RANK", "0") != "0"
    )


def losses(
    name: Annotated[str | None, Argument(help="Only this one, or my_module:MyLoss.")] = None,
    as_json: Json = False,
) -> None:
    """List the losses, with their options and defaults."""
    emit(facebench.losses.describe, locals(), print_losses)


def _parse_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise FacebenchError(f"Write --loss-option as NAME=VALUE, such as scale=32, not '{text}'.")
    for parse in (int, float, lambda word: json.loads(word.lower())):
        with suppress(ValueError):
            return name.replace("-", "_"), parse(value)
    return name.replace("-", "_"), value
