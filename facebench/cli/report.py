"""`report` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

import facebench
from facebench.cli.output import Device, Json, emit
from facebench.render.results import print_results

if TYPE_CHECKING:
    from facebench.results.report import Report
    from facebench.synthetic.demo import Demo


def report(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL", help="Run folders, ONNX files or Parquet files of embeddings."),
    ],
    on: Annotated[Path | None, Option(help="The manifest to score. Default: the run's own split.")] = None,
    role: Annotated[str | None, Option(help="The rows for `identities`: train, val or test.")] = None,
    protocol: Annotated[
        list[str] | None, Option(help="identities, heldout or pairs=FILE. Repeatable.", metavar="NAME[=PATH]")
    ] = None,
    far: Annotated[
        list[float] | None, Option(metavar="RATE", help="A false-accept rate, such as 1e-4. Repeatable.")
    ] = None,
    preprocess: Annotated[
        str | None, Option(help="An ONNX model's input: arcface, imagenet or raw. Default: as insightface.")
    ] = None,
    bgr: Annotated[bool, Option("--bgr", help="An ONNX model takes BGR.")] = False,
    flip: Annotated[bool, Option("--flip/--no-flip", help="Add the mirror image's embedding.")] = True,
    backbone: Annotated[str | None, Option(help="Let runs import this my_module:MyNet.")] = None,
    device: Device = None,
    allow_overlap: Annotated[
        bool, Option("--allow-overlap", help="Score images even if a run was trained on them.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score models side by side: rank-1, TAR@FAR and pair accuracy."""
    emit(_report, locals(), _print_report)


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to work in.")] = Path("facebench-demo"),
    people: Annotated[int, Option(help="How many to draw.")] = 500,
    epochs: Annotated[int, Option(help="For each of the three losses.")] = 12,
    as_json: Json = False,
) -> None:
    """Run every stage on synthetic faces, with no data and no network."""
    emit(facebench.demo, locals(), _print_demo)


def _report(models: list[str], **options: Any) -> "Report":
    return facebench.report(*models, **{name: value for name, value in options.items() if value is not None})


def _print_report(console: Console, result: "Report") -> None:
    print_results(console, result.results, result.notes)


def _print_demo(console: Console, result: "Demo") -> None:
    print_results(console, result.results, result.notes)
    console.print("\nThe commands that ran:")
    for command in result.commands:
        console.print(f"  {command}", soft_wrap=True)
