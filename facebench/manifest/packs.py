"""Packs: images end to end, then their rows, so that one rename commits both.

Layout: images | rows as an Arrow IPC stream | the offset of the rows, as 8 little-endian bytes.
"""

import hashlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from facebench.manifest.schema import BLOCK_ROWS, DIGEST_BYTES, digest, digest_array, one_file
from facebench.runtime.files import PIECE_BYTES, atomic, pieces

FOOTER_BYTES = 8
BATCHES_AHEAD = 2


class PackWriter:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self.name = name  # as the manifest beside the pack's folder spells it
        self.size = 0
        self._lengths = array("q")
        self._digests = bytearray()

    def add(self, parts: Iterable[bytes]) -> bytes:
        """Append one item, and return its digest."""
        sha, start = hashlib.sha256(), self.size
        for part in parts:
            sha.update(part)
            self.size += self._file.write(part)
        self._lengths.append(self.size - start)
        self._digests += (found := sha.digest()[:DIGEST_BYTES])
        return found

    def add_all(self, batches: Iterable[pa.LargeBinaryArray]) -> None:
        """Append items that lie end to end, hashing and writing each batch while the next is read."""
        with ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(1) as hasher:
            under_way: deque[tuple[Future[int], Future[bytes]]] = deque()

            def settle(most: int) -> None:
                while len(under_way) > most:
                    written, hashed = under_way.popleft()
                    written.result()
                    self._digests += hashed.result()

            for batch in batches:
                edges = np.frombuffer(batch.buffers()[1], np.int64, len(batch) + 1, 8 * batch.offset).tolist()
                data = memoryview(batch.buffers()[2] or b"")
                items = [data[start:end] for start, end in pairwise(edges)]
                self._lengths.extend(map(len, items))
                self.size += edges[-1] - edges[0]
                written = writer.submit(self._file.write, data[edges[0] : edges[-1]])
                under_way.append((written, hasher.submit(b"".join, map(digest, items))))
                settle(BATCHES_AHEAD)
            settle(0)

    def locations(self) -> dict[str, pa.Array]:
        """The columns file, offset, length and digest, with a row for each item."""
        lengths = np.array(self._lengths, np.int64)
        return {
            "file": one_file(self.name, len(lengths)),
            "offset": pa.array(lengths.cumsum() - lengths),
            "length": pa.array(lengths),
            "digest": digest_array(bytes(self._digests)),
        }

    def finish(self, rows: pa.Table) -> None:
        with pa.ipc.new_stream(self._file, rows.schema) as stream:
            stream.write_table(rows)
        self._file.write(self.size.to_bytes(FOOTER_BYTES, "little"))


@contextmanager
def writing_pack(path: Path) -> Iterator[PackWriter]:
    """The block must end by calling `finish`."""
    with atomic(path) as draft, draft.open("wb", PIECE_BYTES) as file:
        yield PackWriter(file, f"{path.parent.name}/{path.name}")


def read_pack_rows(path: Path) -> pa.Table:
    with path.open("rb") as file:
        file.seek(-FOOTER_BYTES, 2)
        file.seek(int.from_bytes(file.read(), "little"))
        return pa.ipc.open_stream(file).read_all()


def is_whole(path: Path) -> bool:
    """Whether the pack is there, with every item as it was written."""
    try:
        rows = read_pack_rows(path).select(["file", "offset", "length", "digest"])
        rows.validate(full=True)
        with path.open("rb", PIECE_BYTES) as file:
            for batch in rows.to_batches(BLOCK_ROWS):
                names = batch["file"].cast(pa.string()).to_pylist()
                places = batch.drop_columns("file").to_pydict().values()
                for name, offset, length, expected in zip(names, *places, strict=True):
                    if name and name.endswith(path.name):
                        sha = hashlib.sha256()
                        file.seek(offset)
                        for piece in pieces(file, length):
                            sha.update(piece)
                        if sha.digest()[:DIGEST_BYTES] != expected:
                            return False
    except (OSError, EOFError, ValueError, KeyError, pa.ArrowException):
        return False
    return True
