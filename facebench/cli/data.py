"""`prepare`, `inspect`, `split` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import facebench
from facebench.cli.output import Json, Overwrite, Ray, emit
from facebench.registry import EXPORT_FORMATS, SOURCE_FORMATS
from facebench.render.inspection import print_inspection
from facebench.render.summaries import print_exported, print_prepared, print_split


def prepare(
    source: Annotated[
        list[Path],
        Argument(
            help="Folders, a RecordIO pack, archives, shards, a list or a manifest. Several are merged."
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The manifest. Default: data_manifests/SOURCE.parquet.")
    ] = None,
    detector: Annotated[
        str | None,
        Option(help="An insightface pack, SCRFD or YuNet. Default: $FACEBENCH_DETECTOR, or buffalo_l."),
    ] = None,
    landmarks: Annotated[Path | None, Option(help="Align by this list: path x1 y1 ... x5 y5.")] = None,
    aligned: Annotated[
        bool, Option("--aligned", help="The images are 112×112 ArcFace crops already.")
    ] = False,
    alignment: Annotated[
        str | None,
        Option(metavar="NAME", help="Take the images as they are: 'none', or another template's name."),
    ] = None,
    realign: Annotated[bool, Option("--realign", help="Run the detector even on a pack of crops.")] = False,
    keep_faceless: Annotated[
        bool, Option("--keep-faceless", help="Where no face is found, keep a plain crop. For test sets.")
    ] = False,
    verify: Annotated[
        bool, Option("--verify", help="Decode every image of a pack, and not a sample.")
    ] = False,
    format: Annotated[
        str | None,
        Option(help=f"{', '.join(SOURCE_FORMATS)}. Default: recognised."),
    ] = None,
    only: Annotated[Path | None, Option(help="Take only the identities in this list.")] = None,
    identity_depth: Annotated[
        int | None, Option(help="Which level of nested folders names the person; 1 is the top.")
    ] = None,
    label_column: Annotated[
        str | None, Option(help="The column of a list or shard that names the person.")
    ] = None,
    root: Annotated[Path | None, Option(help="The folder that a list's paths start from.")] = None,
    ignore_roles: Annotated[
        bool, Option("--ignore-roles", help="Pool the source's own train, val and test images.")
    ] = False,
    workers: Annotated[int | None, Option(help="Processes. Default: one a core.")] = None,
    ray: Ray = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Recognise a dataset, align its faces if they need it, and write its manifest."""
    emit(facebench.prepare, locals(), print_prepared)


def inspect(
    manifest: Annotated[Path, Argument(help="A manifest, or a run folder.")],
    check: Annotated[str, Option(help="Which images to read and compare: sample, all or none.")] = "sample",
    moved_to: Annotated[
        Path | None, Option(metavar="PLACE", help="Point the manifest at its images' new file or folder.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page with a plot and sample faces.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Describe a manifest, and check that its images are still there and unchanged."""
    emit(facebench.inspect, locals(), print_inspection)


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


def export(
    source: Annotated[Path, Argument(help="A manifest, a split or a run folder.")],
    output: Annotated[Path, Option("--output", "-o", help="A folder; for pairs or a run, a file.")],
    format: Annotated[
        str | None,
        Option(help=f"{', '.join(EXPORT_FORMATS)}, pairs, bin or onnx. Default: by -o, else folders."),
    ] = None,
    role: Annotated[
        str | None, Option(help="Only the train, val or test rows. Default: each apart; for pairs, test.")
    ] = None,
    pairs: Annotated[
        int | None, Option(metavar="N", help="How many pairs. Default: 6,000, or as many as possible.")
    ] = None,
    seed: Annotated[int, Option(help="Draws the pairs, and shuffles WebDataset shards.")] = 0,
    backbone: Annotated[str | None, Option(help="Let a run import this my_module:MyNet.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a manifest's images, verification pairs or a run's model in a format that other tools read."""
    emit(facebench.export, locals(), print_exported)
