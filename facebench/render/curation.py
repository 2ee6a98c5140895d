"""What `curate` says when it ends."""

import dataclasses
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from facebench.render.summaries import print_next, wrote

if TYPE_CHECKING:
    from facebench.curation.curate import Curated

MEANINGS = {
    "copy": "correlation of pixels, from which two images are one",
    "stranger": "cosine with the rest of its identity, below which an image is dropped",
    "same": "cosine from which two identities are listed as one person",
    "merge": "cosine from which --split-identities acts",
    "overlap": "cosine with a test person, from which an identity is dropped",
}


def finding_rows(result: dict[str, Any]) -> list[list[str]]:
    dropped, listed = result["dropped"], result["to_review"]
    rows = [[kind, f"{dropped.get(kind, 0):,}", f"{listed.get(kind, 0):,}"] for kind in dropped | listed]
    return [["finding", "images dropped", "kept, to review"], *rows]


def group_rows(result: dict[str, Any]) -> list[list[str]]:
    rows = [["group", "images each", "identities", "lost", "images", "lost"]]
    for name, group in result["groups"].items():
        sizes = "-".join(dict.fromkeys(f"{group[end]:,}" for end in ("smallest", "largest")))
        counts = (f"{group[count]:,}" for count in ("identities", "identities_lost", "images"))
        rows.append(
            [name, sizes, *counts, f"{group['images_lost']:,} ({group['images_lost'] / group['images']:.1%})"]
        )
    return rows


def threshold_rows(result: dict[str, Any]) -> list[list[str]]:
    rows = [
        [name, "none" if value is None else f"{value:g}", MEANINGS[name.split()[0]]]
        for name, value in result["thresholds"].items()
    ]
    return [["threshold", "value", "meaning"], *rows]


def print_curated(console: Console, curated: "Curated") -> None:
    result = dataclasses.asdict(curated)
    console.print(wrote(curated.manifest, curated.up_to_date), soft_wrap=True)
    merged = f" {curated.merged:,} were merged into others." * bool(curated.merged)
    console.print(
        f"Kept {curated.kept:,} of {curated.images:,} images, of {curated.identities:,} identities.{merged}\n"
    )
    for headings, *rows in (finding_rows(result), group_rows(result), threshold_rows(result)):
        if rows:
            table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in rows:
                table.add_row(*map(Text, row))
            console.print(table, "")
    for note in curated.notes:
        console.print(note)
    if curated.page:
        console.print(
            f"Review {curated.page}, save your decisions there, and repeat this with --decisions FILE."
        )
    elif curated.dropped or curated.to_review:
        console.print("Add --html review.html to see the faces and overrule findings.")
    if curated.identities > 1:
        print_next(console, "split", str(curated.manifest), "--uniform-frac", "1/4")
