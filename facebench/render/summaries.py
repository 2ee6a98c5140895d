"""What `prepare`, `split`, `train` and `export` say when they end."""

import shlex
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from facebench.align.prepare import Prepared
    from facebench.exports.export import Exported
    from facebench.splits.split import Split
    from facebench.training.train import Trained

BAR_WIDTH = 40
READERS = {
    "folders": "torchvision's ImageFolder",
    "recordio": "arcface_torch",
    "webdataset": "webdataset.WebDataset",
    "parquet": "datasets.load_dataset",
}


def print_prepared(console: Console, result: "Prepared") -> None:
    console.print(wrote(result.manifest, result.up_to_date), soft_wrap=True)
    people = f"of {result.identities:,} identities" if result.identities else "without identities"
    console.print(f"Kept {result.kept:,} of {result.images:,} images, {people}.")
    for reason, count in result.dropped.items():
        example = f"{'such as ' * (count > 1)}{result.dropped_examples[reason]}"
        console.print(f"Dropped {count:,}: {reason} ({example})", soft_wrap=True)
    if result.roles:
        console.print(
            "Roles from the source: " + ", ".join(f"{n:,} {role}" for role, n in result.roles.items())
        )
    print_after_manifest(console, result.manifest, result.identities, result.roles, result.alignment)
    if result.identities > 1 and not result.roles and result.alignment != "none":
        cleaning = shlex.join(["curate", str(result.manifest), "--model", "buffalo_l"])
        console.print(f"Or clean it first: facebench {cleaning}", soft_wrap=True)


def print_after_manifest(
    console: Console, manifest: Path, identities: int, roles: Collection[str], alignment: str
) -> None:
    if identities > 1 and not roles:
        print_next(console, "split", str(manifest), "--uniform-frac", "1/4")
    elif alignment == "none":
        print_next(console, "prepare", str(manifest), "--realign", "-o", "ALIGNED.parquet")
    elif "train" in roles:
        print_next(console, "train", str(manifest), "--loss", "adacm")
    else:
        print_next(
            console, "report", "MODEL", "--on", str(manifest), *["--protocol", "NAME=PATH"] * (not identities)
        )


def print_exported(console: Console, result: "Exported") -> None:
    console.print(wrote(result.output, result.up_to_date), soft_wrap=True)
    if result.format == "onnx":
        console.print("It takes (batch, 3, 112, 112) RGB as (x - 127.5) / 127.5, as insightface's models do.")
    if result.pairs:
        console.print(f"{result.pairs:,} pairs in ten folds, half of them matched, from:")
    for role, images in result.images.items():
        console.print(f"{role:<6} {images:,} images of {result.identities[role]:,} identities")
    if result.format == "recordio" and (first := next(iter(result.images))) in ("train", "all"):
        console.print(
            f"For arcface_torch: num_classes = {result.identities[first]}, num_image = {result.images[first]}"
        )
    place = str(result.output)
    if result.format == "onnx":
        print_next(console, "report", place, "--on", "TEST_MANIFEST")
    elif result.pairs:
        print_next(
            console,
            "report",
            "MODEL",
            f"--protocol=pairs={place}",
            *["--on", "MANIFEST"] * (result.format != "bin"),
        )
    else:
        reader = READERS.get(result.format, "your own loader")
        console.print(f"Next: read it with {reader}, or with `facebench prepare`.")


def print_report_files(console: Console, tables: list[Path], page: Path | None, figures: Path | None) -> None:
    if written := [str(path) for path in (*tables, page, figures) if path]:
        console.print(f"Wrote {', '.join(written)}", soft_wrap=True)
    else:
        console.print("Next: add -o table.tex (or .csv, .md, .json) or --html report.html to keep this.")
        return
    console.print(
        f"Next: open {page}" if page else "Next: add --html report.html for plots and the worst errors.",
        soft_wrap=True,
    )


def print_split(console: Console, result: "Split") -> None:
    images, spread = result.images, result.imbalance
    groups = ", ".join(f"{count:,} {group}" for group, count in result.groups.items())
    console.print(wrote(result.manifest, result.up_to_date), soft_wrap=True)
    console.print(
        f"train  {images['train']:,} images: N = {result.identities:,} identities "
        f"({result.uniform_identities:,} uniform) × k = {result.per_identity}\n"
        f"val    {images['val']:,} images of the same identities ({groups})\n"
        f"test   {images['test']:,} images of {result.test_identities:,} other identities"
    )
    if result.copies_left_out:
        console.print(f"Left out {result.copies_left_out:,} images that are exact copies.")
    console.print(
        f"Imbalance ratio {spread.ratio:.1f} ({spread.largest:,} to {spread.smallest:,}), "
        f"Gini {spread.gini:.3f}\n"
    )
    print_histogram(console, spread.histogram)
    print_next(console, "train", str(result.manifest), "--loss", "adacm")


def print_trained(console: Console, result: "Trained") -> None:
    console.print(wrote(result.run, result.up_to_date), soft_wrap=True)
    loss = "" if result.final_loss is None else f"; final loss {result.final_loss:.3f}"
    console.print(
        f"{result.config['backbone']} with {result.config['loss']}: {result.steps:,} steps on "
        f"{result.images:,} images in {result.seconds:,.0f} s{loss}."
    )
    if result.steps and (seen := result.exposure):
        ends = {seen[end]["images"]: seen[end]["draws"] for end in ("smallest", "largest")}
        draws = ", ".join(f"{mean:,.1f} at size {size:,}" for size, mean in ends.items())
        console.print(f"Mean draws of a class: {draws}. Classes never drawn: {seen['never_drawn']:,}.")
    if result.skipped:
        console.print(
            f"Skipped {len(result.skipped):,} images that are not readable crops: run.json names them."
        )
    print_next(
        console, "report", str(result.run), *(() if result.has_test_rows else ("--on", "TEST_MANIFEST"))
    )


def wrote(path: object, up_to_date: bool) -> str:
    return f"{path} is up to date." if up_to_date else f"Wrote {path}"


def print_next(console: Console, *words: str) -> None:
    console.print(f"Next: facebench {shlex.join(words)}", soft_wrap=True)


def print_histogram(console: Console, identities_by_size: dict[int, int]) -> None:
    """Bins that double: 1, 2, 3-4, 5-8 and so on."""
    bins: Counter[int] = Counter()
    for size, identities in identities_by_size.items():
        bins[(size - 1).bit_length()] += identities
    mark = "#" if console.options.ascii_only else "█"
    console.print(f"{'images':>11}  identities")
    for power in range(min(bins), max(bins) + 1):
        low, high = 2**power // 2 + 1, 2**power
        bar = mark * -(-BAR_WIDTH * bins[power] // max(bins.values()))
        low, high = max(low, min(identities_by_size)), min(high, max(identities_by_size))
        console.print(f"{high if low == high else f'{low}-{high}':>11}  {bins[power]:>10,} {bar}".rstrip())
    console.print()
