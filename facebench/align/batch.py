"""Aligning or checking all of a source's images, in chunks whose finished packs are found again."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.chunks import Chunk, align_chunk
from facebench.manifest.packs import is_whole, read_pack_rows
from facebench.manifest.schema import conform, with_columns
from facebench.runtime.cluster import current_cluster
from facebench.runtime.files import hash_json
from facebench.runtime.progress import note, progress
from facebench.runtime.workers import Lazily, fan_out
from facebench.sources.listing import IS_CROP, MODIFIED, Reading

# Raise this when a change makes other crops from the same input, so that old packs are not reused.
ALIGNER_VERSION = 2
# Below both, starting worker processes takes longer than the work.
MIN_IMAGES_FOR_WORKERS = 500
MIN_MEGABYTES_FOR_WORKERS = 20
RESULTS = (
    "dropped",
    "file",
    "offset",
    "length",
    "digest",
    "source_digest",
    "faces",
    "face_score",
    "landmarks",
)


def align_rows(
    rows: pa.Table,
    reading: Reading,
    detector: tuple[Path, str] | None,
    *,
    any_size: bool,
    keep_faceless: bool,
) -> tuple[pa.Table, list[Path]]:
    """The rows with their results, and the packs that hold those."""
    absent = {name: pa.nulls(len(rows)) for name in ("box", MODIFIED) if name not in rows.column_names}
    inputs = with_columns(rows, **absent).select(["key", *RESULTS, "box", IS_CROP, MODIFIED])
    size = int(np.clip(1 << (len(rows) // 128).bit_length(), 8, 4096))  # whatever the number of workers

    def rows_from(start: int) -> pa.Table:
        block = inputs.slice(start, size)
        block = with_columns(block, file=block["file"].cast(pa.string()))
        return pa.Table.from_batches([pa.concat_batches(block.to_batches())])  # a slice would pickle all rows

    def pack_for(start: int) -> Path:
        """Named after all that decides its content, so it is never replaced by another."""
        settings = [ALIGNER_VERSION, reading.packs.name, detector and detector[1], any_size]
        settings += ["keep faceless"] * keep_faceless
        return reading.packs / f"{hash_json([settings, repr(rows_from(start).to_pydict())])[:24]}.pack"

    packs = {start: pack_for(start) for start in range(0, len(rows), size)}
    pending = [start for start, pack in packs.items() if not is_whole(pack)]
    left = sum(min(size, len(rows) - start) for start in pending)
    if left < len(rows):
        note(f"Carrying on: {len(rows) - left:,} of {len(rows):,} images are done already.")
    workers = reading.workers
    if workers is None and not current_cluster() and left < MIN_IMAGES_FOR_WORKERS:
        megabytes = (
            sum(pc.sum(rows["length"].slice(start, size), min_count=0).as_py() for start in pending) / 1e6
        )
        workers = 1 if megabytes < MIN_MEGABYTES_FOR_WORKERS else None
    chunks = Lazily(
        lambda at: Chunk(rows_from(at), reading.folder, packs[at], detector, any_size, keep_faceless), pending
    )
    label = "Checking" if pc.all(rows[IS_CROP]).as_py() else "Aligning"
    with progress(label, len(rows), len(rows) - left) as advance:
        for count in fan_out(align_chunk, chunks, workers):
            advance(count)
    results = pa.concat_tables(conform(read_pack_rows(pack)).select(RESULTS) for pack in packs.values())
    return with_columns(rows, **{name: results[name] for name in RESULTS}), list(packs.values())
