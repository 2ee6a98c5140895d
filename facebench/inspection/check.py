"""Whether the bytes that a manifest points at are still there, and unchanged."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.digests import in_storage_order
from facebench.manifest.images import BadImageError, read_spans, suffix_of
from facebench.manifest.schema import BLOCK_ROWS, UNALIGNED, digest, file_names
from facebench.manifest.store import Manifest
from facebench.runtime.ordering import blocks, evenly
from facebench.runtime.progress import progress

SAMPLE = 1000


@dataclass(frozen=True)
class Check:
    images: int  # how many were read
    unchanged: int  # of those, how many have a digest, which matched; the rest look like images


def check_bytes(manifest: Manifest, *, everything: bool) -> Check:
    """Raises if any image that it reads is gone or changed."""
    rows = manifest.kept()
    known = (
        rows["digest"]
        if not rows["digest"].null_count
        else pc.coalesce(rows["digest"], rows["source_digest"])
    )
    rows = rows.select(["key", "file", "offset", "length"]).append_column("digest", known)
    chosen = in_storage_order(rows, np.arange(len(rows)) if everything else _sample(rows))
    if everything:
        rows = rows.combine_chunks()
    faults: dict[str, list[int]] = {}
    matched = 0
    with progress("Checking", len(chosen)) as advance:
        for numbers in blocks(chosen, BLOCK_ROWS):
            block = rows.take(numbers)
            spans = read_spans(manifest.folder, block)
            expected = zip(
                numbers.tolist(), block["length"].to_numpy().tolist(), block["digest"].to_numpy(), strict=True
            )
            for data, (number, length, recorded) in zip(spans, expected, strict=True):
                if isinstance(data, OSError):
                    faults.setdefault("cannot be read", []).append(number)
                elif len(data) == length and (
                    digest(data) == recorded if recorded else _is_image(data, manifest)
                ):
                    matched += recorded is not None
                else:
                    faults.setdefault("have changed", []).append(number)
            advance(len(numbers))
    if faults:
        raise _failure(manifest, rows, faults, len(chosen))
    return Check(len(chosen), matched)


def _sample(rows: pa.Table) -> np.ndarray:
    """Rows with digests, rows without, and the last row of files, which a cut file loses first."""
    digested = rows["digest"].is_valid().to_numpy()
    files, offsets = file_names(rows).indices.to_numpy(), rows["offset"].to_numpy()
    furthest = np.zeros(files.max(initial=0) + 1, np.int64)
    np.maximum.at(furthest, files, offsets)
    kinds = [digested, ~digested, (offsets == furthest[files]) & (offsets > 0)]
    return np.unique(np.concatenate([evenly(np.flatnonzero(kind), SAMPLE) for kind in kinds]))


def _is_image(data: bytes, manifest: Manifest) -> bool:
    try:
        return manifest.alignment == UNALIGNED or bool(suffix_of(data))
    except BadImageError:
        return False


def _failure(
    manifest: Manifest, rows: pa.Table, faults: dict[str, list[int]], checked: int
) -> FacebenchError:
    def example(number: int) -> str:
        return f"{rows['key'][number]} in {Path.resolve(manifest.folder / rows['file'][number].as_py())}"

    found = "; ".join(
        f"{len(numbers):,} {fault}, such as {example(numbers[0])}" for fault, numbers in faults.items()
    )
    remedy = "Restore them, or run `facebench prepare` again."
    if "cannot be read" in faults:
        command = f"facebench inspect {shlex.quote(str(manifest.path))}"
        remedy = f"If they have moved, say where: {command} --moved-to PLACE."
    return FacebenchError(
        f"Of {checked:,} images checked, {found}. {remedy} --check none shows the figures anyway."
    )


def rewritten_files(manifest: Manifest) -> list[Path]:
    """Packs with undigested rows that are newer than when they were indexed: a change could go unseen."""
    indexed = max((source["modified_ns"] for source in manifest.metadata.get("sources", [])), default=None)
    rows = manifest.kept()
    if indexed is None or not rows["digest"].null_count:
        return []
    files = file_names(rows).filter(rows["digest"].is_null().combine_chunks())
    names = files.dictionary.take(evenly(pc.unique(files.indices).to_numpy(), SAMPLE)).to_pylist()
    paths = [(manifest.folder / name).resolve() for name in names]
    return [path for path in paths if path.is_file() and path.stat().st_mtime_ns > indexed]
