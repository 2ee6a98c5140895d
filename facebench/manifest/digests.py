"""Filling in the digests that indexing a pack left out, and finding copies by them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.images import ImageReader
from facebench.manifest.schema import (
    BLOCK_ROWS,
    DIGEST_BYTES,
    digest,
    digest_array,
    file_names,
    with_columns,
)
from facebench.runtime.ordering import blocks
from facebench.runtime.progress import progress
from facebench.runtime.workers import Lazily, fan_out

# Below this, starting worker processes takes longer than the work.
MIN_ROWS_FOR_WORKERS = 300_000


def in_storage_order(rows: pa.Table, chosen: np.ndarray) -> np.ndarray:
    """The row numbers `chosen`, arranged so that each file is read once, from front to back."""
    files = file_names(rows).indices.take(chosen).to_numpy()
    return np.asarray(chosen[np.lexsort((rows["offset"].take(chosen).to_numpy(), files))])


def digests_of(rows: pa.Table, folder: Path) -> pa.Array:
    """Every row's digest. Only the images that lack one are read."""
    known = rows["digest"].combine_chunks()
    if not known.null_count:
        return known
    missing = in_storage_order(rows, np.flatnonzero(known.is_null()))
    digests = _as_numbers(known).copy()
    del known
    parts = blocks(missing, BLOCK_ROWS)
    places = rows.select(["key", "file", "offset", "length"]).combine_chunks()
    tasks = Lazily(lambda block: (standing_alone(places.take(block)), folder), parts)
    with progress("Reading images", len(missing)) as advance:
        workers = None if len(missing) >= MIN_ROWS_FOR_WORKERS else 1
        for block, found in zip(parts, fan_out(_read_digests, tasks, workers), strict=True):
            digests[block] = np.frombuffer(found, digests.dtype).reshape(len(block), -1)
            advance(len(block))
    return digest_array(digests)


def standing_alone(rows: pa.Table) -> pa.Table:
    """Without the names of all other rows' files, which would travel to the worker too."""
    return with_columns(rows, file=rows["file"].cast(pa.string()).dictionary_encode())


def _read_digests(task: tuple[pa.Table, Path]) -> bytes:
    rows, folder = task
    reader = ImageReader(rows.append_column("digest", pa.nulls(len(rows), pa.binary())), folder)
    return b"".join(map(digest, reader.read(np.arange(len(rows)))))


def _as_numbers(digests: pa.Array) -> np.ndarray:
    words = np.frombuffer(digests.buffers()[1], np.uint64, len(digests) * 2, digests.offset * DIGEST_BYTES)
    return words.reshape(-1, 2)


def without_copies(keys: pa.ChunkedArray, labels: np.ndarray, digests: pa.Array) -> np.ndarray:
    """Row numbers, in key order: the first of each image, and none that stands under two identities."""
    by_key = pc.sort_indices(keys).to_numpy().astype(np.int32)
    # Half a digest narrows millions of rows down to a few suspects, in little memory.
    halves = _as_numbers(digests)[:, 0]
    rising = np.sort(halves)
    shared = rising[1:][rising[1:] == rising[:-1]]
    del rising
    if not len(shared):
        return by_key
    suspects = by_key[pc.is_in(pa.array(halves), pa.array(shared)).to_numpy(zero_copy_only=False)[by_key]]
    image = digests.take(suspects).dictionary_encode().indices.to_numpy()
    firsts = suspects[np.unique(image, return_index=True)[1]]
    usable = np.ones(len(by_key), bool)
    usable[suspects] = False
    usable[firsts] = True
    usable[firsts[image[labels[suspects] != labels[firsts][image]]]] = False
    return np.asarray(by_key[usable[by_key]])
