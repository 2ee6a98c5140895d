"""The content hash."""

import hashlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.schema import HASHED_COLUMNS, SCHEMA
from facebench.runtime.files import hash_json

HASH_BLOCK_ROWS = 1 << 16  # part of the hash's definition


def hash_rows(table: pa.Table) -> str:
    return hash_columns(table, HASHED_COLUMNS)


def hash_extras(table: pa.Table) -> str | None:
    """Of the user's own columns, which the content hash leaves out though figures may be grouped by them."""
    fields = [f for f in table.schema if f.name not in SCHEMA.names and not pa.types.is_nested(f.type)]
    kept = (pa.types.is_integer, pa.types.is_binary, pa.types.is_fixed_size_binary, pa.types.is_large_binary)
    columns = {
        f.name: table[f.name] if any(is_a(f.type) for is_a in kept) else table[f.name].cast(pa.string())
        for f in fields
    }
    return hash_json([list(columns), hash_columns(pa.table(columns), list(columns))]) if columns else None


def hash_columns(table: pa.Table, names: Sequence[str]) -> str:
    """A hash of the values alone, whatever their layout in memory."""
    sha = hashlib.sha256()
    for start in range(0, len(table), HASH_BLOCK_ROWS):
        for name in names:
            column = table[name].slice(start, HASH_BLOCK_ROWS).combine_chunks()
            if pa.types.is_integer(column.type):
                sha.update(column.fill_null(-1).to_numpy().astype("<i8"))
                continue
            values = column.cast(pa.binary())
            sha.update(pc.binary_length(values).fill_null(-1).to_numpy().astype("<i4"))
            present = values.drop_null()
            sha.update(pc.binary_join(pa.ListArray.from_arrays([0, len(present)], present), b"")[0].as_py())
    return sha.hexdigest()
