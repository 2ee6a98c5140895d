"""`report` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

import facebench
from facebench.cli.output import Backbone, Bgr, Device, Json, Precision, Preprocess, Ray, emit
from facebench.registry import PROTOCOLS
from facebench.render.results import print_results
from facebench.render.study_summary import print_study_tables
from facebench.render.summaries import print_next, print_report_files

if TYPE_CHECKING:
    from facebench.results.report import Report
    from facebench.synthetic.demo import Demo


def report(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL", help="Run folders, ONNX or .pt files, insightface packs or Parquet embeddings."
        ),
    ],
    on: Annotated[
        list[Path] | None, Option(help="A manifest of images to score. Default: the run's own split.")
    ] = None,
    role: Annotated[str | None, Option(help="The rows for `identities`: train, val or test.")] = None,
    protocol: Annotated[
        list[str] | None,
        Option(
            help=f"{', '.join(PROTOCOLS)}. A benchmark takes its files as =PATH. Repeatable.",
            metavar="NAME[=PATH]",
        ),
    ] = None,
    far: Annotated[
        list[float] | None, Option(metavar="RATE", help="A false-accept rate, such as 1e-4. Repeatable.")
    ] = None,
    rule: Annotated[
        str | None,
        Option(help="For TAR@FAR: strict, nearest, blufr, interpolated or ijb. Default: the protocol's."),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also break the figures down by this column.")
    ] = None,
    pooling: Annotated[
        str | None, Option(help="What weighs an IJB image: length+score (default), length, score or equal.")
    ] = None,
    preprocess: Preprocess = None,
    bgr: Bgr = False,
    flip: Annotated[
        bool | None, Option("--flip/--no-flip", help="Add the mirror's embedding. Default: except for ytf.")
    ] = None,
    backbone: Backbone = None,
    device: Device = None,
    precision: Precision = None,
    ray: Ray = None,
    allow_overlap: Annotated[
        bool, Option("--allow-overlap", help="Score images even if a run was trained on them.")
    ] = False,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Also write a .json, .csv, .md or .tex file. Repeatable."),
    ] = None,
    html: Annotated[Path | None, Option(help="Also write a page with plots and the worst errors.")] = None,
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write the plots, as PDF files.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that are not facebench's reports.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score models side by side on the field's benchmarks, with 95% intervals."""
    options = dict(locals())

    def render(console: Console, result: "Report") -> None:
        print_results(console, result.results, result.differences, result.notes)
        print_report_files(console, output or [], html, figures)

    emit(_report, options, render)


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


def _print_demo(console: Console, result: "Demo") -> None:
    print_results(console, result.results, result.differences, result.notes)
    console.print(f"\n{result.study.title}\n", style="bold")
    print_study_tables(console, vars(result.study))
    console.print("\nThe commands that ran:")
    for command in result.commands:
        console.print(f"  {command}", soft_wrap=True)
    console.print(f"Wrote {result.folder}. Open {result.study.folder / 'study.html'}.", soft_wrap=True)
    print_next(console, "prepare", "YOUR_PHOTOS")
