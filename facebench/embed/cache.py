"""The embedding cache: one folder a model, looked up by each image's digest."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.runtime.files import atomic, cache_folder
from facebench.runtime.progress import note
from facebench.version import __version__


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.list_flatten(column).to_numpy()).reshape(len(column), -1)


class EmbeddingCache:
    def __init__(self, fingerprint: str, root: Path | None = None) -> None:
        self._folder = (root or cache_folder()) / "embeddings" / __version__ / fingerprint[:32]
        self._writable = self._readable = bool(fingerprint)

    def lookup(self, digests: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in `digests`, which are distinct, with their embeddings: a shard at a time."""
        if not self._readable:
            return
        shards = {
            path: column
            for path in sorted(self._folder.glob("*.parquet"))
            if (column := _read(path, "digest")) is not None
        }
        if not shards:
            return
        stored = pa.concat_arrays([column.combine_chunks() for column in shards.values()])
        positions = pc.index_in(stored, digests).fill_null(-1).to_numpy()
        ends = np.cumsum([len(column) for column in shards.values()])
        for path, wanted in zip(shards, np.split(positions, ends[:-1]), strict=True):
            if (wanted >= 0).any() and (column := _read(path, "embedding")) is not None:
                yield wanted[wanted >= 0], to_matrix(column)[wanted >= 0]

    def add(self, digests: pa.Array, embeddings: np.ndarray) -> None:
        if not self._writable:
            return
        vectors = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), embeddings.shape[1])
        table = pa.table({"digest": digests, "embedding": vectors})
        name = hashlib.sha256(b"".join(digests.to_pylist())).hexdigest()[:32]
        try:
            with atomic(self._folder / f"{name}.parquet", sync=False) as draft:
                pq.write_table(
                    table, draft, compression="none", use_dictionary=False, write_page_checksum=True
                )
        except OSError as error:
            self._writable = False
            note(f"Embeddings are not being cached ({error}). Set FACEBENCH_CACHE to a writable folder.")


def _read(shard: Path, column: str) -> pa.ChunkedArray | None:
    """None if the shard is damaged: its images are then embedded again."""
    try:
        with pq.ParquetFile(shard, page_checksum_verification=True) as file:
            return file.read([column])[column]
    except (pa.ArrowException, OSError, KeyError):
        return None
