"""The `export` command."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError, check_choice, check_range
from facebench.exports.destination import is_done, replacing, write_record
from facebench.exports.pairs import MAX_PAIRS, as_bin, as_text, draw_pairs
from facebench.exports.parts import Dataset, divide, number_classes
from facebench.manifest.digests import digests_of, without_copies
from facebench.manifest.identities import number_identities
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import ROLES, with_columns
from facebench.manifest.store import Manifest, read_manifest
from facebench.registry import EXPORT_FORMATS
from facebench.runs.run import Run
from facebench.runtime.files import PathLike, atomic
from facebench.runtime.progress import note, progress
from facebench.sources.tree import ARCHIVE_SUFFIXES, LIST_SUFFIXES

PAIR_FORMATS = ("pairs", "bin")
FORMAT_BY_SUFFIX = {".txt": "pairs", ".bin": "bin", ".parquet": "parquet"}


@dataclass(frozen=True)
class Exported:
    output: Path
    format: str
    images: dict[str, int]  # by role, or under "all"
    identities: dict[str, int]  # likewise
    pairs: int | None
    up_to_date: bool  # nothing needed doing

    def __fspath__(self) -> str:
        return str(self.output)


def export(
    source: PathLike,
    output: PathLike,
    *,
    format: str | None = None,
    role: str | None = None,
    pairs: int | None = None,
    seed: int = 0,
    backbone: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a manifest's images in another format, or a run as ONNX. Options are as in docs/commands.md."""
    path = Path(output)
    if Path(source).is_dir():
        if format not in (None, "onnx") or role or pairs:
            raise FacebenchError(
                f"{source} is a folder, and a run is exported only as ONNX. For images, give a manifest."
            )
        from facebench.exports.onnx_file import export_onnx

        return Exported(path, "onnx", {}, {}, None, export_onnx(Run(Path(source)), path, backbone, overwrite))
    if format == "onnx" or path.suffix.lower() == ".onnx" or backbone:
        raise FacebenchError(f"ONNX is made from a run folder, and {source} is not one. Give the run.")
    format = format or FORMAT_BY_SUFFIX.get(path.suffix.lower(), "folders")
    check_choice("format", format, [*EXPORT_FORMATS, *PAIR_FORMATS])
    if role is not None:
        check_choice("role", role, ROLES)
    check_range("--pairs", pairs, 1, MAX_PAIRS)
    check_range("--seed", seed, 0)
    if format in EXPORT_FORMATS and (
        pairs is not None or path.name.lower().endswith((".rec", *ARCHIVE_SUFFIXES, *LIST_SUFFIXES))
    ):
        problem = (
            "--pairs is for --format pairs or bin"
            if pairs
            else f"-o names a folder, not a file like {path.name}"
        )
        raise FacebenchError(
            f"{problem}. --format {format} writes a folder; only pairs and bin write a file."
        )
    manifest = read_manifest(source)
    if format in ("recordio", "bin"):
        manifest.require_crops()
    if format in PAIR_FORMATS:
        return _export_pairs(manifest, path, format, role, pairs, int(seed), overwrite)

    rows = _rows(manifest, role, labelled=format != "folders")
    parts = divide(rows)
    names, labels = number_classes(rows, parts[0])
    options = {"format": format, "role": role, "seed": int(seed)}
    if not (done := is_done(path, manifest, options, overwrite=overwrite)):
        with replacing(path) as draft, progress("Exporting", len(rows)) as advance:
            reader = ImageReader(rows, manifest.folder)
            written = EXPORT_FORMATS[format](
                Dataset(rows, parts, names, labels, manifest.alignment, seed, reader, advance), draft
            )
            del reader
            write_record(
                draft, rows, written, {"command": "export", "options": options} | manifest.inheritance()
            )
    by_role = {part.role or "all": labels[part.numbers] for part in parts}
    images = {name: len(members) for name, members in by_role.items()}
    identities = {
        name: int(np.count_nonzero(np.bincount(members + 1)[1:])) for name, members in by_role.items()
    }
    return Exported(path, format, images, identities, None, done)


def _rows(manifest: Manifest, role: str | None, *, labelled: bool) -> pa.Table:
    rows = manifest.labelled(role) if labelled else manifest.kept(role)
    if 0 < rows["role"].null_count < len(rows):  # rows without a role train only if none is marked so
        trains = pc.any(pc.equal(rows["role"], "train")).as_py()
        rows = (
            rows.filter(rows["role"].is_valid())
            if trains
            else with_columns(rows, role=rows["role"].fill_null("train"))
        )
    if not len(rows):
        raise FacebenchError(
            f"{manifest.path} has no {role or 'kept'} rows. `facebench split` gives rows their roles."
        )
    if left := len(manifest.kept(role)) - len(rows):
        note(f"{left:,} images have no identity or no role, and are left out.")
    return rows


def _export_pairs(
    manifest: Manifest,
    path: Path,
    format: str,
    role: str | None,
    count: int | None,
    seed: int,
    overwrite: bool,
) -> Exported:
    if role is None and manifest.table["role"].null_count < len(manifest.table):
        role = "test"  # never the rows that train, unless asked
    rows = _rows(manifest, role, labelled=True)
    labels = number_identities(rows)[1]
    usable = without_copies(rows["key"], labels, digests_of(rows, manifest.folder))
    chosen, same = draw_pairs(usable, labels[usable], count, seed)
    if format == "bin":
        content = as_bin(ImageReader(rows, manifest.folder), chosen, same)
    else:
        content = as_text(rows["key"].take(chosen.ravel()).to_pylist(), same)
    if path.is_dir() or path.resolve() == manifest.path.resolve():
        raise FacebenchError(f"{path} is a folder or the manifest itself. Give -o a new file.")
    done = path.exists() and path.stat().st_size == len(content) and path.read_bytes() == content
    if not done:
        if path.exists() and not overwrite:
            raise FacebenchError(
                f"{path} exists and holds something else. Choose another -o, or add --overwrite."
            )
        with atomic(path) as draft:
            draft.write_bytes(content)
    used, name = np.unique(chosen), role or "all"
    return Exported(path, format, {name: len(used)}, {name: len(np.unique(labels[used]))}, len(same), done)
