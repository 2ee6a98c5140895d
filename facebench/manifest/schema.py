"""The manifest's columns. data_manifests/README.md describes them for users."""

import hashlib

import pyarrow as pa

FORMAT_VERSION = 1
CROP_SIZE = 112
ALIGNMENT = "arcface-112"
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


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def conform(table: pa.Table) -> pa.Table:
    """Our columns first, in their types and null where absent; then any others, untouched."""
    columns = {
        field.name: table[field.name].cast(field.type)
        if field.name in table.column_names and table[field.name].null_count < len(table)
        else pa.nulls(len(table), field.type)
        for field in SCHEMA
    }
    return pa.table(columns | {name: table[name] for name in table.column_names if name not in columns})
