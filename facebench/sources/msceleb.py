"""MS-Celeb-1M's TSV files, whose last column is an image in base64."""

import binascii
import re
from functools import partial
from pathlib import Path

import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.sources.listing import Copier, Listing, Reading, unique_keys
from facebench.sources.shards import Advance, read_each
from facebench.sources.tree import Tree

MAX_LINE_BYTES = 64 << 20
# Aligned and cropped: MID, rank, image URL, page URL, face id, rectangle, image.
# Thumbnails: MID, name, rank, image URL, page URL, image.
WITH_FACE_ID, THUMBNAILS = 7, 6
MAX_TITLE_LINES, MAX_TITLE_BYTES = 5, 200
BOM = b"\xef\xbb\xbf"


def recognises(path: Path, head: bytes) -> bool:
    return re.search(rb"(?m)^(?:[^\t\n]*\t){5,6}[A-Za-z0-9+/]{200}", head) is not None


def list_msceleb(tree: Tree, reading: Reading) -> Listing:
    rows = pa.concat_tables(read_each(tree, reading, _read))
    # The rectangle is not used: it is not known to refer to the image stored, whose centre is the face.
    return Listing(with_columns(rows, key=unique_keys(rows["key"])), "an MS-Celeb-1M TSV")


def _read(reading: Reading, advance: Advance, path: Path) -> pa.Table:
    return reading.copy_once(path, partial(_copy, path, advance))


def _copy(path: Path, advance: Advance, copier: Copier) -> pa.Table:
    keys: list[str] = []
    identities: list[str] = []
    with path.open("rb", 1 << 20) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if not line.strip():
                continue
            fields = line.removeprefix(BOM).strip().split(b"\t")
            try:
                if len(fields) not in (WITH_FACE_ID, THUMBNAILS) or len(line) == MAX_LINE_BYTES:
                    raise ValueError
                name = b"-".join([fields[1], fields[4]]) if len(fields) == WITH_FACE_ID else fields[2]
                if not (fields[1] if len(fields) == WITH_FACE_ID else name).isdigit():
                    raise ValueError
                image, identity = binascii.a2b_base64(fields[-1], strict_mode=True), fields[0].decode()
                keys.append(f"{identity}/{name.decode()}.jpg")
            except ValueError:
                if not keys and number <= MAX_TITLE_LINES and len(line) < MAX_TITLE_BYTES:
                    continue
                raise FacebenchError(
                    f"{path}, line {number:,}, is not an MS-Celeb-1M row: 6 or 7 columns between tabs, the "
                    f"last an image in base64, in under 64 MiB. The {len(keys):,} rows before it are "
                    "readable. Fetch the file again, or remove the line."
                ) from None
            identities.append(identity)
            copier.add(image)
            if not len(keys) % 4096:
                advance(4096)
    if not keys:
        raise FacebenchError(f"{path} has no MS-Celeb-1M rows.")
    return pa.table({"key": keys, "identity": identities, **copier.locations()})
