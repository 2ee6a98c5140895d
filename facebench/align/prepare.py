"""The `prepare` command."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.chunks import Chunk, align_chunk
from facebench.align.packs import is_whole, read_pack_rows
from facebench.align.template import misfit
from facebench.align.weights import locate_detector
from facebench.errors import FacebenchError, check_choice, check_range
from facebench.manifest.schema import ALIGNMENT, CROP_SIZE
from facebench.manifest.store import Manifest, previous_output, write_manifest
from facebench.runtime.files import PathLike, exclusive, hash_file, hash_json, relative_path
from facebench.runtime.progress import note, progress
from facebench.runtime.workers import fan_out
from facebench.sources.folders import Listing, list_folders
from facebench.sources.landmarks import read_landmarks
from facebench.sources.people import read_people

SOURCE_FORMATS = {"folders": list_folders}
# Raise this when a change makes other crops from the same input, so that old packs are not reused.
ALIGNER_VERSION = 1
# Below both, starting worker processes takes longer than the work.
MIN_IMAGES_FOR_WORKERS = 500
MIN_MEGABYTES_FOR_WORKERS = 20
# In crop pixels. Frontal faces give about 3, and left and right swapped about 23.
MAX_MEDIAN_MISFIT = 20.0


@dataclass(frozen=True)
class Prepared:
    manifest: Path
    content_hash: str
    images: int
    kept: int
    identities: int
    dropped: dict[str, int]  # by reason
    up_to_date: bool  # nothing needed doing

    def __fspath__(self) -> str:
        return str(self.manifest)


def prepare(
    source: PathLike,
    output: PathLike | None = None,
    *,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
    aligned: bool = False,
    format: str | None = None,
    only: PathLike | None = None,
    identity_depth: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Prepared:
    """Align the faces under `source` and write their manifest. Options are as in docs/commands.md."""
    if (detector is not None) + (landmarks is not None) + aligned > 1:
        raise FacebenchError("Give only one of --detector, --landmarks and --aligned.")
    check_choice("format", format := format or "folders", SOURCE_FORMATS)
    check_range("--workers", workers, 1)
    check_range("--identity-depth", identity_depth, 1)
    path = Path(output or f"data_manifests/{Path(source).resolve().name}.parquet")

    listing = SOURCE_FORMATS[format](Path(source), identity_depth)
    if only is not None:
        people = read_people(Path(only), sorted({im.identity for im in listing.images if im.identity}))
        listing = Listing(listing.root, [image for image in listing.images if image.identity in people])
    points = None if landmarks is None else _checked_landmarks(Path(landmarks), listing)
    weights = None if aligned or landmarks is not None else locate_detector(detector).resolve()
    hashed_weights = (weights, hash_file(weights)) if weights else None
    options = {
        "source": relative_path(Path(source), path.parent),
        "format": format,
        "identity_depth": identity_depth,
        "only": None if only is None else relative_path(Path(only), path.parent),
        "detector": hashed_weights and hashed_weights[1],
        "landmarks": None if landmarks is None else relative_path(Path(landmarks), path.parent),
        "aligned": aligned,
    }
    previous = previous_output(path, options, overwrite=overwrite)
    packs = path.with_name(path.name.removesuffix(".parquet") + ".crops").absolute()
    chunks = _plan_chunks(listing, packs, hashed_weights, points)
    inputs = hash_json([chunk.pack.name for chunk in chunks])
    pending = [chunk for chunk in chunks if not is_whole(chunk.pack)]
    if previous and previous.metadata["inputs"] == inputs and (aligned or not pending):
        return _summarise(previous, up_to_date=True)

    with exclusive(packs):
        _align(pending, len(listing.images), workers)
        table = pa.concat_tables(read_pack_rows(chunk.pack) for chunk in chunks)
        lineage = {"command": "prepare", "options": options, "inputs": inputs, "parent_hash": None}
        usable = table["dropped"].null_count > 0
        manifest = write_manifest(path, table, lineage | {"alignment": ALIGNMENT}) if usable else None
        if aligned or not usable:  # these packs hold no crops, only the progress
            for chunk in chunks:
                chunk.pack.unlink()
    if {entry.name for entry in packs.iterdir()} <= {".lock"}:
        shutil.rmtree(packs)
    if manifest is None:
        raise _nothing_usable(_drop_counts(table), listing.root)
    return _summarise(manifest, up_to_date=False)


def _checked_landmarks(path: Path, listing: Listing) -> np.ndarray:
    points = read_landmarks(path, [image.key for image in listing.images])
    given = points[~np.isnan(points).all((1, 2))]
    sample = given[:: max(1, len(given) // 500)]
    as_written = np.median([misfit(face) for face in sample])
    as_all_x_then_all_y = np.median([misfit(face.reshape(2, 5).T) for face in sample])
    if as_written > min(MAX_MEDIAN_MISFIT, 2 * as_all_x_then_all_y):
        raise FacebenchError(
            f"The points in {path} do not form faces. The order must be x1 y1 ... x5 y5 (not x1..x5 y1..y5): "
            "left eye, right eye, nose, left and right mouth corner, as seen in the image."
        )
    return points


def _plan_chunks(
    listing: Listing, packs: Path, detector: tuple[Path, str] | None, points: np.ndarray | None
) -> list[Chunk]:
    """A pack is named after all that decides its content: finished work is found again, never replaced."""
    count = len(listing.images)
    size = int(np.clip(1 << (count // 128).bit_length(), 8, 4096))  # whatever the number of workers
    root = relative_path(listing.root, packs.parent)
    chunks = []
    for start in range(0, count, size):
        images = listing.images[start : start + size]
        marks = None if points is None else points[start : start + size]
        marks_hash = None if marks is None else hashlib.sha256(marks.tobytes()).hexdigest()
        name = hash_json([ALIGNER_VERSION, packs.name, root, images, detector and detector[1], marks_hash])
        pack = packs / f"{name[:24]}.pack"
        chunks.append(Chunk(images, listing.root.absolute(), root, pack, detector, marks))
    return chunks


def _align(pending: list[Chunk], total: int, workers: int | None) -> None:
    left = sum(len(chunk.images) for chunk in pending)
    if left < total:
        note(f"Carrying on: {total - left:,} of {total:,} images are done already.")
    megabytes = sum(image.size for chunk in pending for image in chunk.images) / 1e6
    if workers is None and left < MIN_IMAGES_FOR_WORKERS and megabytes < MIN_MEGABYTES_FOR_WORKERS:
        workers = 1
    with progress("Aligning", total, total - left) as advance:
        for count in fan_out(align_chunk, pending, workers):
            advance(count)


def _drop_counts(table: pa.Table) -> dict[str, int]:
    reasons = pc.value_counts(table["dropped"].drop_null()).to_pylist()
    return dict(sorted((reason["values"], reason["counts"]) for reason in reasons))


def _nothing_usable(drops: dict[str, int], root: Path) -> FacebenchError:
    remedy = "Check that it holds photos of faces."
    if f"not {CROP_SIZE}×{CROP_SIZE}" in drops:
        remedy = "These are not aligned crops: leave out --aligned."
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    return FacebenchError(f"No image in {root} can be used ({reasons}). {remedy}")


def _summarise(manifest: Manifest, *, up_to_date: bool) -> Prepared:
    kept = manifest.kept()
    return Prepared(
        manifest=manifest.path,
        content_hash=manifest.metadata["content_hash"],
        images=len(manifest.table),
        kept=len(kept),
        identities=len(pc.unique(kept["identity"])),
        dropped=_drop_counts(manifest.table),
        up_to_date=up_to_date,
    )
