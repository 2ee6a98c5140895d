"""The `prepare` command."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.job import Job
from facebench.align.treatment import Wishes
from facebench.errors import FacebenchError, check_choice, check_range
from facebench.manifest.identities import count_values
from facebench.manifest.packs import is_whole
from facebench.manifest.schema import ALIGNMENT, file_names
from facebench.manifest.store import Manifest, previous_output, write_manifest
from facebench.registry import SOURCE_FORMATS
from facebench.runtime.cluster import on_ray
from facebench.runtime.files import PathLike, Paths, exclusive, hash_json, listed, relative_path
from facebench.sources.listing import Reading
from facebench.sources.merging import distinct_names
from facebench.sources.survey import survey


@dataclass(frozen=True)
class Prepared:
    manifest: Path
    content_hash: str
    images: int
    kept: int
    identities: int
    dropped: dict[str, int]  # by reason
    roles: dict[str, int]  # kept images, where the source gives them roles
    alignment: str
    sources: list[dict[str, Any]]  # what was found: data_manifests/README.md lists the fields
    up_to_date: bool  # nothing needed doing
    dropped_examples: dict[str, str]  # the first key for each reason

    def __fspath__(self) -> str:
        return str(self.manifest)


def prepare(
    source: Paths,
    output: PathLike | None = None,
    *,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
    aligned: bool = False,
    alignment: str | None = None,
    realign: bool = False,
    keep_faceless: bool = False,
    verify: bool = False,
    format: str | None = None,
    only: PathLike | None = None,
    identity_depth: int | None = None,
    label_column: str | None = None,
    root: PathLike | None = None,
    ignore_roles: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> Prepared:
    """Write the manifest of some sources, aligning what needs it. Options are as in docs/commands.md."""
    if (detector is not None or realign) + (landmarks is not None) + aligned + (alignment is not None) > 1:
        raise FacebenchError(
            "Give only one of --detector (with or without --realign), --landmarks, --aligned and --alignment."
        )
    if format is not None:
        check_choice("format", format, SOURCE_FORMATS)
    if alignment is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,63}", alignment):
        raise FacebenchError(
            "--alignment is 'none' or a template's name, in lower-case letters, digits and hyphens."
        )
    check_range("--workers", workers, 1)
    check_range("--identity-depth", identity_depth, 1, 64)
    paths = [Path(entry) for entry in listed(source)]
    lists = {"only": only and Path(only), "landmarks": landmarks and Path(landmarks)}
    wishes = Wishes(
        ALIGNMENT if aligned else alignment,
        Path(landmarks) if landmarks else None,
        realign,
        verify,
        keep_faceless,
    )
    folder = Path(output).parent if output else Path("data_manifests")
    sources = survey(paths, format, folder, wishes.landmarks)
    if not sources or (len(sources) > 1 and any(lists.values())):
        raise FacebenchError(
            "Give at least one source; with --only or --landmarks, just one. Manifests can be merged later."
        )
    names = distinct_names(sources)
    path = Path(output) if output else folder / f"{'+'.join(names)[:200]}.parquet"
    if path.resolve() in [entry.resolve() for entry in paths]:
        raise FacebenchError(f"The manifest would replace its own source, {path}. Choose another -o.")

    places = [relative_path(entry, folder) for entry in paths]
    options = {
        "source": places[0] if len(places) == 1 else places,
        "format": format or sources[0].kind,
        "identity_depth": identity_depth,
        "label_column": label_column,
        "root": root and relative_path(Path(root), folder),
        **{name: file and relative_path(Path(file), folder) for name, file in lists.items()},
        "aligned": aligned,
        "alignment": alignment,
        "realign": realign or None,
        "keep_faceless": keep_faceless or None,
        "ignore_roles": ignore_roles or None,
    }
    previous = previous_output(path, options, overwrite=overwrite)
    packs = path.with_name(path.name.removesuffix(".parquet") + ".crops").absolute()
    reading = Reading(
        packs.parent,
        packs,
        hash_json([options, packs.name]),
        identity_depth,
        label_column,
        Path(root) if root else None,
        workers,
        ignore_roles,
    )
    job = Job(dict(zip(names, sources, strict=True)), reading, wishes, Path(only) if only else None, detector)
    inputs = job.stamp()
    if previous:
        used = previous.metadata["options"].get("detector")
        if used and used != job.weights[1]:
            previous_output(path, options | {"detector": job.weights[1]}, overwrite=overwrite)  # refuses
        elif (
            previous.metadata["inputs"] == inputs
            and (previous.metadata["options"]["verify"] or not verify)
            and all(map(is_whole, _packs_used(previous.table, packs)))
        ):
            return _summarise(previous, up_to_date=True)
        del previous

    with on_ray(ray), _scratch(packs):
        table, facts = job.run()
        options |= {"detector": job.detector_hash, "verify": verify}
        manifest = write_manifest(
            path, table, {"command": "prepare", "options": options, "inputs": inputs} | facts
        )
        job.remove_packs(keeping=_packs_used(table, packs))
    return _summarise(manifest, up_to_date=False)


@contextmanager
def _scratch(packs: Path) -> Iterator[None]:
    """Holds the folder of packs, and leaves no empty folder behind."""
    made = [packs, *(folder for folder in packs.parents if not folder.exists())]
    mine = False
    try:
        with exclusive(packs):
            mine = True
            yield
    finally:
        if mine and {entry.name for entry in packs.iterdir()} <= {".lock"}:
            (packs / ".lock").unlink(missing_ok=True)
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()


def _packs_used(table: pa.Table, packs: Path) -> list[Path]:
    files = file_names(table)
    names = files.dictionary.take(pc.unique(files.indices).drop_null())
    return [packs.parent / name for name in names.filter(pc.starts_with(names, packs.name + "/")).to_pylist()]


def _summarise(manifest: Manifest, *, up_to_date: bool) -> Prepared:
    rows = manifest.table.select(["identity", "role", "dropped"])
    dropped = count_values(rows["dropped"])
    kept = rows.filter(rows["dropped"].is_null()) if dropped else rows
    return Prepared(
        manifest=manifest.path,
        content_hash=manifest.metadata["content_hash"],
        images=len(rows),
        kept=len(kept),
        identities=pc.count_distinct(kept["identity"]).as_py(),
        dropped=dropped,
        roles=count_values(kept["role"]),
        alignment=manifest.alignment,
        sources=manifest.metadata["sources"],
        up_to_date=up_to_date,
        dropped_examples={
            reason: manifest.table["key"][pc.index(rows["dropped"], reason).as_py()].as_py()
            for reason in dropped
        },
    )
