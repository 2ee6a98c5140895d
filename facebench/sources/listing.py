"""What every reader of a source is given, and what it returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.identities import places_in_runs
from facebench.manifest.packs import PackWriter, is_whole, read_pack_rows, writing_pack
from facebench.manifest.schema import conform, with_columns
from facebench.runtime.files import hash_json, relative_path
from facebench.runtime.ordering import stable_order

# A file may unpack to this many times its size, or to the floor. Images hardly compress at all.
MAX_EXPANSION = 200
EXPANSION_FLOOR = 1 << 30

# Columns that pass from a reader to the aligner, and are no part of the manifest.
MODIFIED = "_modified_ns"
IS_CROP = "_is_crop"
# Where an image lay in the source, if `file` and `offset` may point at a copy.
STORED_FILE, STORED_OFFSET = "_stored_file", "_stored_offset"


@dataclass
class Listing:
    """Manifest rows that point at the source's images, with `file` relative to the manifest.

    A row's `landmarks`, or its `box` (left, top, right, bottom), says where the face is.
    """

    rows: pa.Table
    found: str  # the layout, in words
    notes: list[str] = field(default_factory=list)
    packed: bool = False  # a training format, whose images are usually crops already
    alignment: str | None = None  # if the source says
    unlabelled: bool = False  # rows without an identity are meant to be so
    ancestors: list[dict[str, Any]] = field(default_factory=list)  # if the source is itself a manifest

    def __post_init__(self) -> None:
        self.rows = conform(self.rows)

    def drop(self, where: pa.Array | pa.ChunkedArray, reason: str) -> None:
        """A row keeps the first reason that it is given."""
        if pc.any(where).as_py():
            dropped = pc.coalesce(self.rows["dropped"], pc.if_else(where, reason, None))
            self.rows = with_columns(self.rows, dropped=dropped)


class Copier:
    """Appends images to a pack, within the limit on how far `origin` may expand."""

    def __init__(self, pack: PackWriter, origin: Path) -> None:
        self._pack, self._origin = pack, origin
        self._limit = max(EXPANSION_FLOOR, MAX_EXPANSION * origin.stat().st_size)
        self.locations = pack.locations

    def check_expansion(self, size: int) -> None:
        if size > self._limit:
            raise FacebenchError(
                f"{self._origin} unpacks to more than {MAX_EXPANSION} times its size, as no set of images "
                "does. If it is sound, unpack it yourself."
            )

    def add(self, data: bytes) -> None:
        self.check_expansion(self._pack.size + len(data))
        self._pack.add((data,))

    def add_all(self, batches: Iterable[pa.LargeBinaryArray]) -> None:
        def checked(batch: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
            self.check_expansion(self._pack.size + batch.total_values_length)
            return batch

        self._pack.add_all(map(checked, batches))

    def add_pieces(self, pieces: Iterable[bytes]) -> None:
        """For an item whose size has been checked."""
        self._pack.add(pieces)


@dataclass(frozen=True)
class Reading:
    """The options that concern readers, and where they may put what cannot be read by offset."""

    folder: Path  # the manifest's
    packs: Path
    options_hash: str = ""
    identity_depth: int | None = None
    label_column: str | None = None
    root: Path | None = None
    workers: int | None = None
    ignore_roles: bool = False

    def copy_of(self, origin: Path) -> Path:
        """Named after the options too, so a copy that one manifest does not need is needed by none."""
        status = origin.stat()
        stamp = [self.options_hash, relative_path(origin, self.folder), status.st_size, status.st_mtime_ns]
        return self.packs / f"{hash_json(stamp)[:24]}.pack"

    def copy_once(self, origin: Path, copy: Callable[[Copier], pa.Table]) -> pa.Table:
        """The rows that `copy` returns, now or in an earlier call. They must include its `locations()`."""
        if not is_whole(path := self.copy_of(origin)):
            with writing_pack(path) as pack:
                pack.finish(copy(Copier(pack, origin)))
        return read_pack_rows(path)


def each(column: pa.ChunkedArray) -> Iterator:
    """A long column's values, without all being Python objects at once."""
    for batch in pa.table([column], ["values"]).to_batches(1 << 16):
        yield from batch[0].to_pylist()


def repeats(keys: pa.ChunkedArray) -> np.ndarray:
    """For each row, how many earlier rows have the same key."""
    numbers = keys.combine_chunks().dictionary_encode().indices.to_numpy()
    order = stable_order(numbers)
    earlier = np.empty(len(keys), np.int32)
    earlier[order] = places_in_runs(numbers[order])
    return earlier


def unique_keys(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """The second row with a key gets `#2` after it, and so on."""
    if pc.all(pc.less(keys[:-1], keys[1:])).as_py():  # sorted keys need no hash table
        return keys
    while (earlier := repeats(keys)).any():
        numbered = pc.binary_join_element_wise(keys, pa.array(earlier + 1).cast(pa.string()), "#")
        keys = pc.if_else(earlier > 0, numbered, keys)
    return keys
