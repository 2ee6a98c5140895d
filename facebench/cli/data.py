"""`prepare` and `split`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import facebench
from facebench.cli.output import Json, Overwrite, emit
from facebench.render.summaries import print_prepared, print_split


def prepare(
    source: Annotated[Path, Argument(help="A folder that holds one folder of images a person.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The manifest. Default: data_manifests/SOURCE.parquet.")
    ] = None,
    detector: Annotated[
        str | None,
        Option(help="An insightface pack or an ONNX file. Default: $FACEBENCH_DETECTOR, or buffalo_l."),
    ] = None,
    landmarks: Annotated[Path | None, Option(help="Align by this list: path x1 y1 ... x5 y5.")] = None,
    aligned: Annotated[
        bool, Option("--aligned", help="The images are 112×112 ArcFace crops already.")
    ] = False,
    format: Annotated[str | None, Option(help="The source's layout: folders.")] = None,
    only: Annotated[Path | None, Option(help="Take only the identities in this list.")] = None,
    identity_depth: Annotated[
        int | None, Option(help="Which level of nested folders names the person; 1 is the top.")
    ] = None,
    workers: Annotated[int | None, Option(help="Processes. Default: one a core.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Align faces, and write their crops and manifest."""
    emit(facebench.prepare, locals(), print_prepared)


def split(
    manifest: Annotated[Path, Argument(help="A manifest from `prepare`.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The split. Default: MANIFEST-uniform-FRACTION.parquet.")
    ] = None,
    uniform_frac: Annotated[
        str, Option(help="The share of identities that get exactly K images: 0.25 or 1/4.")
    ] = "1",
    per_identity: Annotated[
        int | None, Option(metavar="K", help="Mean training images an identity. Default: from the source.")
    ] = None,
    identities: Annotated[
        int | None, Option(metavar="N", help="Training identities. Default: from the source.")
    ] = None,
    test_identities: Annotated[
        int | None, Option(help="Default: a fifth of those with two or more images, at most 1,000.")
    ] = None,
    val_per_identity: Annotated[int, Option(help="Held-out images of each training identity.")] = 1,
    shape: Annotated[str, Option(help="Of the long tail: power, exponential or source.")] = "power",
    exponent: Annotated[float, Option(help="The shape's steepness.")] = 1.0,
    seed: Annotated[int, Option(help="Draws the test identities and orders the images.")] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make an imbalance split: the same people and amount of data, spread more or less evenly."""
    emit(facebench.split, locals(), print_split)
