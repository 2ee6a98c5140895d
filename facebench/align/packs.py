"""Crop packs: encoded crops end to end, then their manifest rows, so that one rename commits both.

Layout: crops | rows as an Arrow IPC stream | the offset of the rows, as 8 little-endian bytes.
"""

from pathlib import Path

import pyarrow as pa

from facebench.manifest.schema import SCHEMA, digest
from facebench.runtime.files import atomic

FOOTER_BYTES = 8


def write_pack(path: Path, crops: bytes, rows: pa.Table) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(crops)
        with pa.ipc.new_stream(file, rows.schema) as stream:
            stream.write_table(rows)
        file.write(len(crops).to_bytes(FOOTER_BYTES, "little"))


def read_pack_rows(path: Path) -> pa.Table:
    with path.open("rb") as file:
        file.seek(-FOOTER_BYTES, 2)
        file.seek(int.from_bytes(file.read(), "little"))
        return pa.ipc.open_stream(file.read()[:-FOOTER_BYTES]).read_all()


def is_whole(path: Path) -> bool:
    """Whether the pack is there, with every crop as it was written."""
    try:
        rows = read_pack_rows(path)
        if rows.schema != SCHEMA:
            return False
        data = path.read_bytes()
        return all(
            digest(data[row["offset"] : row["offset"] + row["length"]]) == row["digest"]
            for row in rows.select(["file", "offset", "length", "digest"]).to_pylist()
            if row["file"] and row["file"].endswith(path.name)
        )
    except (OSError, ValueError, pa.ArrowException):
        return False
