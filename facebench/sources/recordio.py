"""MXNet RecordIO's framing: finding each record's key, label and image without reading the images.

A chunk is: magic | 3 bits of kind, 29 of length | data, padded to 4 bytes. A record is one chunk, or several
where it was cut at a magic number. It holds: label count | label | id | id2 | that many labels | an image.
"""

import mmap
import struct
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError

MAGIC = 0xCED7230A
MAGIC_BYTES = MAGIC.to_bytes(4, "little")
LENGTH_BITS = 29
MAX_RECORD_BYTES = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)
FRAME, HEADER = struct.Struct("<II"), struct.Struct("<IfQQ")
# All that is needed of a record lies in its first 36 bytes.
FRONT = np.dtype(
    {
        "names": ["magic", "size", "count", "label", "id", "first_label"],
        "formats": ["<u4", "<u4", "<u4", "<f4", "<u8", "<f4"],
        "offsets": [0, 4, 8, 12, 16, 32],
    }
)
# Mapped a window at a time, as the pages of one whole mapping would all count as our memory.
WINDOW = 32 << 20
MAX_THREADS = 8


class DamageError(Exception):
    """Its message says what is wrong with one record."""


@dataclass(frozen=True)
class Records:
    """In file order."""

    ids: np.ndarray
    labels: np.ndarray
    image_offsets: np.ndarray  # in the real file
    image_lengths: np.ndarray  # 0 for a record that only describes others
    cut: np.ndarray  # the numbers of records that are in several chunks, and have no image offset
    unlisted_bytes: int  # between the records
    end: int


@dataclass(frozen=True)
class RecordFile:
    """A .rec, which may lie inside a larger file."""

    name: str
    path: Path
    start: int
    size: int

    def walk(self) -> np.ndarray:
        """The records' offsets, for a file without an index. Damage ends the walk, for `read` to name."""
        offsets, position = array("q"), 0
        while position < self.size:
            with self._window(position) as (mapped, shift):
                limit = min(len(mapped) - shift, self.size) - FRAME.size
                if position > limit:
                    return np.array([*offsets, position])
                while position <= limit:
                    magic, size = FRAME.unpack_from(mapped, position + shift)
                    if magic != MAGIC:
                        return np.array([*offsets, position])
                    if size >> LENGTH_BITS <= FIRST or not offsets:
                        offsets.append(position)
                    position += 8 + ((size & MAX_RECORD_BYTES) + 3 & ~3)
        return np.array(offsets, np.int64)

    def read(self, offsets: np.ndarray, keys: np.ndarray | None, index_name: str | None) -> Records:
        """`offsets` must be rising."""
        count = len(offsets)
        ids, labels = np.zeros(count, np.int64), np.zeros(count, np.float32)
        skips, sizes, sound = np.zeros(count, np.int32), np.zeros(count, np.int32), np.zeros(count, bool)

        def gather(first: int, last: int) -> None:
            with self._window(int(offsets[first])) as (mapped, shift):
                places = len(mapped) - FRONT.itemsize + 1
                raw = np.ndarray(places, f"V{FRONT.itemsize}", mapped, strides=1)[offsets[first:last] + shift]
            front = raw.view(FRONT)
            size, skip = front["size"].astype(np.int64), HEADER.size + 4 * front["count"].astype(np.int64)
            inside = offsets[first:last] + FRAME.size + size <= self.size
            sound[first:last] = (
                (front["magic"] == MAGIC) & (size <= MAX_RECORD_BYTES) & (skip <= size) & inside
            )
            ids[first:last], skips[first:last], sizes[first:last] = front["id"], skip, size
            labels[first:last] = np.where(front["count"], front["first_label"], front["label"])

        low, high = np.searchsorted(offsets, [0, self.size - FRONT.itemsize + 1])
        edges = np.unique(
            np.clip(np.searchsorted(offsets, np.arange(0, self.size + WINDOW, WINDOW)), low, high)
        )
        with ThreadPoolExecutor(min(pa.cpu_count(), MAX_THREADS)) as pool:
            list(pool.map(gather, edges[:-1], edges[1:]))

        ends = offsets + FRAME.size + (sizes + 3 & ~3)
        cut = []
        for number in np.flatnonzero(~sound):  # rare: cut at a magic number, very short and last, or damaged
            try:
                payload, ends[number], chunks = self.record_at(int(offsets[number]))
                values, ids[number], skips[number] = parse_header(payload)
            except DamageError as damage:
                key = None if keys is None else int(keys[number])
                raise self._damaged(damage, key, offsets, int(number), index_name) from None
            labels[number], sizes[number] = values[0], len(payload)
            cut += [number] * (chunks > 1)
        gaps = offsets[1:] - ends[:-1]
        unlisted = int(offsets[0] + gaps.sum(where=gaps > 0))
        images = offsets + skips + (self.start + FRAME.size)
        return Records(ids, labels, images, sizes - skips, np.array(cut, np.int64), unlisted, int(ends[-1]))

    def record_at(self, offset: int) -> tuple[bytes, int, int]:
        """Its payload, where it ends, and its number of chunks."""
        parts: list[bytes] = []
        total = 0
        with self.path.open("rb") as file:
            while True:
                if not 0 <= offset <= self.size - FRAME.size:
                    raise DamageError("lies past the end of the file")
                file.seek(self.start + offset)
                magic, size = FRAME.unpack(file.read(FRAME.size))
                kind, length = divmod(size, 1 << LENGTH_BITS)
                if magic != MAGIC or kind not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)):
                    raise DamageError("is not a record")
                if offset + FRAME.size + length > self.size:
                    raise DamageError("is cut short")
                if (total := total + length) > MAX_RECORD_BYTES:
                    raise DamageError("is over 512 MiB")
                parts.append(file.read(length))
                offset += FRAME.size + (length + 3 & ~3)
                if kind in (WHOLE, LAST):
                    return MAGIC_BYTES.join(parts), offset, len(parts)

    @contextmanager
    def _window(self, offset: int) -> Iterator[tuple[mmap.mmap, int]]:
        """A mapping from `offset` to a little past a window further; and what to add to offsets in it."""
        begin = (self.start + offset) // mmap.ALLOCATIONGRANULARITY * mmap.ALLOCATIONGRANULARITY
        length = self.start + min(offset + WINDOW + FRONT.itemsize, self.size) - begin
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=begin) as mapped,
        ):
            yield mapped, self.start - begin

    def _damaged(
        self, damage: DamageError, key: int | None, offsets: np.ndarray, number: int, index_name: str | None
    ) -> FacebenchError:
        record = f"record {number + 1:,}" if key is None else f"key {key}"
        total = "" if key is None else f" of {len(offsets):,}"
        cause = "The file is damaged or was not copied whole: fetch it again."
        if index_name:
            cause = (
                f"The file was not copied whole, or {index_name} is another file's index (none is needed)."
            )
        return FacebenchError(
            f"{self.name}: {record}, at offset {offsets[number]}, {damage}. The first {number:,}{total} "
            f"records are readable, and the file has {self.size:,} bytes. {cause}"
        )


def parse_header(payload: bytes) -> tuple[np.ndarray, int, int]:
    """A record's labels, its id, and where its image starts."""
    if len(payload) >= HEADER.size:
        count, label, record_id, _ = HEADER.unpack_from(payload)
        if (start := HEADER.size + 4 * count) <= len(payload):
            labels = np.frombuffer(payload, "<f4", count, HEADER.size) if count else np.array([label])
            return labels, record_id % (1 << 63), start
    raise DamageError("has no image header")


def frame(payload: bytes) -> bytes:
    """A record as it is stored: cut wherever the magic number stands at a multiple of 4."""
    parts, start, hit = [], 0, payload.find(MAGIC_BYTES)
    while hit >= 0:
        if hit % 4 == 0:
            parts.append(payload[start:hit])
            start = hit + 4
        hit = payload.find(MAGIC_BYTES, hit + 1)
    if not parts:
        return _chunk(WHOLE, payload)
    kinds = [FIRST, *[MIDDLE] * (len(parts) - 1), LAST]
    return b"".join(map(_chunk, kinds, [*parts, payload[start:]]))


def frame_images(images: list[bytes], labels: np.ndarray, keys: np.ndarray) -> tuple[bytes, np.ndarray]:
    """Their records end to end, and the size of each. It is `frame` for many at once."""
    lengths, fronts = np.array([*map(len, images)]), np.zeros(len(images), FRONT)
    fronts["magic"], fronts["size"], fronts["label"], fronts["id"] = (
        MAGIC,
        HEADER.size + lengths,
        labels,
        keys,
    )
    raw, end = fronts.tobytes(), FRAME.size + HEADER.size
    heads = [raw[at : at + end] for at in range(0, len(raw), FRONT.itemsize)]
    paddings = [b"\0\0\0"[:count] for count in (-lengths % 4).tolist()]
    block = b"".join(chain.from_iterable(zip(heads, images, paddings, strict=True)))
    if np.count_nonzero(np.frombuffer(block, "<u4") == MAGIC) == len(images):
        return block, end + (lengths + 3 & ~3)
    records = [frame(head[FRAME.size :] + image) for head, image in zip(heads, images, strict=True)]
    return b"".join(records), np.array([*map(len, records)])


def _chunk(kind: int, data: bytes) -> bytes:
    return b"".join((FRAME.pack(MAGIC, kind << LENGTH_BITS | len(data)), data, bytes(-len(data) % 4)))
