"""`curate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import facebench
from facebench.cli.output import Backbone, Bgr, Device, Json, Overwrite, Precision, Preprocess, emit
from facebench.errors import FacebenchError
from facebench.render.curation import print_curated

if TYPE_CHECKING:
    from facebench.curation.curate import Curated


def curate(
    manifest: Annotated[Path, Argument(help="A manifest from `prepare`.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The cleaner manifest. Default: MANIFEST-curated.parquet.")
    ] = None,
    model: Annotated[
        str | None,
        Option(help="A recogniser, in any form that `report` takes. Without one: exact copies only."),
    ] = None,
    against: Annotated[
        list[Path] | None,
        Option(metavar="TEST", help="Drop the people of this manifest or .bin. Repeatable."),
    ] = None,
    exclude: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Drop the keys or identities in this list. Repeatable."),
    ] = None,
    split_identities: Annotated[
        str, Option(help="For one person under two labels: keep, merge or drop.")
    ] = "keep",
    mixed_identities: Annotated[
        str, Option(help="For a second person under one label: keep or drop.")
    ] = "keep",
    min_images: Annotated[int, Option(help="Drop identities that are left with fewer.")] = 1,
    min_size: Annotated[float | None, Option(help="Drop crops made from fewer pixels a side.")] = None,
    min_sharpness: Annotated[float | None, Option(help="Drop crops whose `sharpness` is lower.")] = None,
    min_score: Annotated[float | None, Option(help="Drop faces whose detector's score is lower.")] = None,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Override copy, stranger, same, merge or overlap. Repeatable."),
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page to review the findings on.")
    ] = None,
    decisions: Annotated[
        Path | None, Option(metavar="FILE", help="Apply what you saved from that page.")
    ] = None,
    preprocess: Preprocess = None,
    bgr: Bgr = False,
    backbone: Backbone = None,
    device: Device = None,
    precision: Precision = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Find duplicates, wrong labels, split identities and test people, and write a cleaner manifest."""
    emit(_curate, locals(), print_curated)


def _curate(threshold: list[str] | None, **options: Any) -> "Curated":
    try:
        thresholds = {
            name: float(value) for name, _, value in (text.partition("=") for text in threshold or [])
        }
    except ValueError:
        raise FacebenchError("Write --threshold as NAME=VALUE, such as stranger=0.25.") from None
    return facebench.curate(thresholds=thresholds, **options)
