"""`study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import facebench
from facebench.cli.output import Device, Json, Ray, emit
from facebench.errors import FacebenchError
from facebench.render.study_summary import print_study
from facebench.runtime.toml import parse_toml


def study(
    file: Annotated[Path, Argument(help="A TOML file that names the images, losses, fractions and seeds.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The folder to work in. Default: studies/FILE.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override the file, as in train.steps=10. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the file, and show the grid and its time and disk.")
    ] = False,
    device: Device = None,
    workers: Annotated[
        int | None, Option(help="Runs at a time. Default: one a GPU, or one a core as far as memory allows.")
    ] = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Train and score losses × fractions × seeds, through to a paper's tables and figures."""
    options = locals() | {"changes": dict(map(_parse_change, changes or ()))}
    result = emit(facebench.study, options, lambda console, done: print_study(console, vars(done)))
    if not dry_run and any(cell["status"] == "failed" for cell in result.cells):
        raise Exit(1)


def _parse_change(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise FacebenchError(f"Write --set as KEY=VALUE, such as seeds=2 or train.steps=10, not '{text}'.")
    try:
        return name, parse_toml(f"value = {value}")["value"]
    except ValueError:
        return name, value  # text, whose quotes the shell took
