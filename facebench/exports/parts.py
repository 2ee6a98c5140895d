"""A manifest's rows as an export sees them: one part for each role, with class numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.images import BadImageError, ImageReader, suffix_of
from facebench.manifest.schema import ROLES, SCHEMA


@dataclass(frozen=True)
class Part:
    role: str | None  # None if the rows have none
    numbers: np.ndarray  # its rows


@dataclass(frozen=True)
class Dataset:
    rows: pa.Table
    parts: list[Part]
    names: pa.Array  # of the classes; those that train come first, so that their numbers have no gaps
    labels: np.ndarray  # -1 for a row without an identity
    alignment: str
    seed: int
    reader: ImageReader
    advance: Callable[[int], None]

    def images(self, numbers: np.ndarray) -> Iterator[tuple[bytes, str]]:
        """Each image's bytes, unchanged, and the file suffix that suits them."""
        for count, data in enumerate(self.reader.read(numbers)):
            try:
                yield data, suffix_of(data)
            except BadImageError as problem:
                raise self.reader.unusable(int(numbers[count]), problem) from None
            if count % 256 == 255:
                self.advance(256)

    def described(self) -> list[str]:
        """The columns that mean something outside facebench, other than key and identity."""
        extras = [name for name in self.rows.column_names if name not in SCHEMA.names]
        return [
            name for name in ("role", "group", "draw") if self.rows[name].null_count < len(self.rows)
        ] + extras


@dataclass(frozen=True)
class Written:
    """Where some rows' images went."""

    numbers: np.ndarray
    files: list[str] | str
    offsets: np.ndarray
    spelt: pa.Array  # the identities, as a reader of the format will see them


def divide(rows: pa.Table) -> list[Part]:
    """Every row must have a role, or none."""
    parts = [Part(role, np.flatnonzero(pc.equal(rows["role"], role).fill_null(False))) for role in ROLES]
    parts = [part for part in parts if len(part.numbers)]
    return parts or [Part(None, np.arange(len(rows)))]


def number_classes(rows: pa.Table, first: Part) -> tuple[pa.Array, np.ndarray]:
    names = pc.unique(rows["identity"]).drop_null()
    later = pc.invert(pc.is_in(names, pc.unique(rows["identity"].take(first.numbers))))
    # Numbers go in their own order, so that a pack's labels stay what they were.
    digits = pc.if_else(pc.utf8_is_decimal(names), pc.utf8_length(names), 1 << 30)
    names = (
        pa.table({"later": later, "digits": digits, "name": names})
        .sort_by([("later", "ascending"), ("digits", "ascending"), ("name", "ascending")])["name"]
        .combine_chunks()
    )
    return names, pc.index_in(rows["identity"], names).fill_null(-1).to_numpy()
