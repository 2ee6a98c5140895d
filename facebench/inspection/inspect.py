"""The `inspect` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import check_choice
from facebench.inspection.check import Check, check_bytes, rewritten_files
from facebench.inspection.moving import point_at
from facebench.manifest.identities import Imbalance, count_values
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import ROLES, SCHEMA, take_rows
from facebench.manifest.store import Manifest, read_manifest
from facebench.runtime.files import PathLike
from facebench.runtime.ordering import evenly

CHECKS = ("sample", "all", "none")
PEOPLE_SHOWN = 8
IMAGES_SHOWN = 8


@dataclass(frozen=True)
class Inspection:
    manifest: Path
    content_hash: str
    format_version: int
    edited: bool  # since facebench wrote it
    alignment: str
    images: int
    kept: int
    identities: int
    unlabelled: int  # kept images without an identity
    dropped: dict[str, int]  # by reason
    roles: dict[str, dict[str, int]]  # the images and identities of each
    imbalance: Imbalance | None  # of the rows that would train, or else of all
    extra_columns: list[str]
    sources: list[dict[str, Any]]
    lineage: list[dict[str, Any]]  # command, options and content_hash of each step, this one last
    check: Check | None
    notes: list[str]
    html: Path | None


def inspect(
    manifest: PathLike,
    *,
    check: str = "sample",
    moved_to: PathLike | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
) -> Inspection:
    """Describe a manifest, or a run's, and check its images. Options are as in docs/commands.md."""
    check_choice("check", check, CHECKS)
    in_run = Path(manifest, "manifest.parquet")
    data = read_manifest(in_run if in_run.is_file() else manifest)
    if moved_to is not None:
        data = point_at(data, Path(moved_to))
    checked = None if check == "none" else check_bytes(data, everything=check == "all")
    notes = [
        f"{path} was written or copied after it was indexed. Most of its images have no digest, so a change "
        "in them may go unseen; `facebench prepare --verify` gives them one."
        for path in (rewritten_files(data)[:3] if checked else [])
    ]

    kept = data.kept()
    people = kept.select(["identity", "role"])
    by_role = {role: people.filter(pc.equal(people["role"], role)) for role in ROLES}
    counted = kept if not len(by_role["train"]) else data.kept("train")
    sizes = pa.table(pc.value_counts(counted["identity"].drop_null()).flatten(), ["identity", "images"])
    sizes = sizes.sort_by([("images", "descending"), ("identity", "ascending")])
    result = Inspection(
        manifest=data.path,
        content_hash=data.content_hash,
        format_version=data.metadata["format_version"],
        edited=data.edited,
        alignment=data.alignment,
        images=len(data.table),
        kept=len(kept),
        identities=pc.count_distinct(kept["identity"]).as_py(),
        unlabelled=kept["identity"].null_count,
        dropped=count_values(data.table["dropped"]),
        roles={
            role: {"images": len(rows), "identities": pc.count_distinct(rows["identity"]).as_py()}
            for role, rows in by_role.items()
            if len(rows)
        },
        imbalance=Imbalance.of(sizes["images"].to_numpy()) if len(sizes) else None,
        extra_columns=[name for name in data.table.column_names if name not in SCHEMA.names],
        sources=data.metadata.get("sources", []),
        lineage=_lineage(data),
        check=checked,
        notes=notes,
        html=Path(html) if html else None,
    )
    if result.html:
        from facebench.render.inspection_page import write_inspection_page

        samples = _samples(counted, sizes, data.folder) if checked else {}
        write_inspection_page(result.html, result, sizes["images"].to_numpy(), samples, overwrite=overwrite)
    return result


def _lineage(manifest: Manifest) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = manifest.inheritance()["ancestors"]
    if len(steps) == 1 and (parent := manifest.metadata.get("parent_hash")):  # all that format 1 recorded
        steps.insert(0, {"command": None, "options": {}, "content_hash": parent})
    return steps


def _samples(rows: pa.Table, sizes: pa.Table, folder: Path) -> dict[str, list[tuple[str, int, list[bytes]]]]:
    """Under each heading, some identities with their number of images and a few of those."""

    def some_of(members: pa.Table) -> list[bytes]:
        return list(ImageReader(members, folder).read(evenly(np.arange(len(members)), IMAGES_SHOWN)))

    if not len(sizes):
        return {"Images": [("no identity", len(rows), some_of(rows))]} if len(rows) else {}
    head = min(PEOPLE_SHOWN, -(-len(sizes) // 2))
    ends = {"Head": sizes[:head], "Tail": sizes[max(head, len(sizes) - PEOPLE_SHOWN) :]}
    shown = pa.concat_tables(ends.values())["identity"].combine_chunks()
    rows = take_rows(rows, np.flatnonzero(pc.is_in(rows["identity"], shown)))
    return {
        heading: [
            (name, count, some_of(rows.filter(pc.equal(rows["identity"], name))))
            for name, count in zip(*end.to_pydict().values(), strict=True)
        ]
        for heading, end in ends.items()
        if len(end)
    }
