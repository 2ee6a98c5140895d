"""The manifest's columns. data_manifests/README.md describes them for users."""

import hashlib

import numpy as np
import pyarrow as pa

FORMAT_VERSION = 2
CROP_SIZE = 112
ALIGNMENT = "arcface-112"
UNALIGNED = "none"
ROLES = ("train", "val", "test")
GROUPS = ("head", "mid", "tail")

DIGEST_BYTES = 16
DIGEST = pa.binary(DIGEST_BYTES)

SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "identity": pa.string(),
        "dropped": pa.string(),
        "role": pa.string(),
        "group": pa.string(),
        "draw": pa.int32(),
        "file": pa.string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "digest": DIGEST,
        "source_digest": DIGEST,
        "faces": pa.int32(),
        "face_score": pa.float32(),
        "landmarks": pa.list_(pa.float32()),
    }
)
REQUIRED_COLUMNS = ("key", "identity", "file", "offset", "length")
# Everything that can change a result, and nothing that changes when files move.
HASHED_COLUMNS = ("key", "identity", "dropped", "role", "group", "draw", "length", "digest")
# In memory `file` is a dictionary, as millions of rows may name one pack.
FILE_NAMES = pa.dictionary(pa.int32(), pa.string())
BLOCK_ROWS = 1 << 16


def digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def digest_array(digests: bytes | bytearray | np.ndarray) -> pa.Array:
    """From digests that lie end to end."""
    buffer = pa.py_buffer(digests)
    return pa.Array.from_buffers(DIGEST, buffer.size // DIGEST_BYTES, [None, buffer])


def repeated(value: pa.Scalar, count: int) -> pa.ChunkedArray:
    """A constant column that takes next to no memory."""
    block = pa.repeat(value, min(count, BLOCK_ROWS))
    return pa.chunked_array([block[: count - at] for at in range(0, count, BLOCK_ROWS)], value.type)


def one_file(name: str, count: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [name])


def file_names(table: pa.Table) -> pa.DictionaryArray:
    """The `file` column in one piece. Its dictionary may hold names that no row uses."""
    column = table["file"]
    return (
        column if column.type == FILE_NAMES else column.cast(pa.string()).dictionary_encode()
    ).combine_chunks()


def with_columns(table: pa.Table, /, **columns: object) -> pa.Table:
    """Replaces columns in place, and appends new ones."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def conform(table: pa.Table) -> pa.Table:
    """Our columns first, in their types and null where absent; then any others, untouched."""

    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in table.column_names or table[field.name].null_count == len(table):
            return repeated(pa.scalar(None, field.type), len(table))
        return table[field.name] if field.name == "file" else table[field.name].cast(field.type)

    ours = {field.name: column(field) for field in SCHEMA}
    table = pa.table(ours | {name: table[name] for name in table.column_names if name not in ours})
    return table if table["file"].type == FILE_NAMES else with_columns(table, file=file_names(table))


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`table.take`, without ever spelling out the columns that are empty."""
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    taken = table.select(filled).take(rows)
    return pa.table(
        {
            field.name: taken[field.name]
            if field.name in filled
            else repeated(pa.scalar(None, field.type), len(rows))
            for field in table.schema
        }
    )
