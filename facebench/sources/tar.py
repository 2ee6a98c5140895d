"""Tar headers. The standard library takes ten times as long, and reads a damaged tar as a shorter one."""

import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

BLOCK = 512
END = bytes(BLOCK)
MAX_EXTENSION_BYTES = 1 << 20
FILES, LINKS, SOFT_LINK = b"07\0", b"12", ord("2")
LONG_NAME, LONG_TARGET, PAX, PAX_GLOBAL = b"LKxg"
MODE_AND_OWNER = b"%07o\0%07o\0%07o\0" % (0o644, 0, 0)
HEADER_END = (b"0" + bytes(100) + b"ustar\0" + b"00").ljust(BLOCK - 156, b"\0")
HEADER_END_SUM = sum(HEADER_END)
PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=]+)=")


class Member(NamedTuple):
    name: str
    kind: int
    offset: int
    size: int
    target: str  # of a link


def members(stream: IO[bytes]) -> Iterator[Member]:
    """The stream stands at each member's data as it is yielded. Damage raises ValueError or EOFError."""
    position = 0
    extended: dict[bytes, bytes] = {}
    while True:
        stream.seek(position)
        header = stream.read(BLOCK)
        if header == END:
            if stream.read(BLOCK) not in (END, b""):
                raise ValueError(f"the header at byte {position:,} is blank")
            return
        if len(header) < BLOCK:
            raise EOFError("it ends too early")
        try:
            size = _number(header[124:136])
            # Adler-32's low half is one plus the sum of the bytes. The checksum counts itself as 8 spaces.
            total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * 32
            if (total - _number(header[148:156])) % 65521 or size < 0:
                raise ValueError
        except ValueError:
            raise ValueError(f"there is no tar header at byte {position:,}") from None
        position += BLOCK
        kind = header[156]
        if kind in (LONG_NAME, LONG_TARGET, PAX, PAX_GLOBAL):
            if size > MAX_EXTENSION_BYTES:
                raise ValueError(f"the header at byte {position - BLOCK:,} is over 1 MiB long")
            if kind == PAX:
                extended |= _pax_records(stream.read(size))
            elif kind != PAX_GLOBAL:
                extended[b"path" if kind == LONG_NAME else b"linkpath"] = _text(stream.read(size))
        else:
            name, target = _text(header[:100]), _text(header[157:257]) if header[157] else b""
            if header[345] and header[257:263] == b"ustar\0":
                name = _text(header[345:500]) + b"/" + name
            if extended:
                name, target = extended.get(b"path", name), extended.get(b"linkpath", target)
                size = abs(int(extended.get(b"size", size)))
                extended = {}
            size *= kind not in b"123456"  # links, devices and folders have no data
            yield Member(name.decode(), kind, position, size, target.decode())
        position += -(-size // BLOCK) * BLOCK


def entry(name: bytes, data: bytes) -> bytes:
    """A file as a tar stores it, with no owner or time. The name must fit in 100 bytes."""
    front = name.ljust(100, b"\0") + MODE_AND_OWNER + b"%011o\0%011o\0" % (len(data), 0)
    checksum = (zlib.adler32(front) & 0xFFFF) - 1 + 8 * 32 + HEADER_END_SUM
    return b"%s%06o\0 %s%s%s" % (front, checksum, HEADER_END, data, END[: -len(data) % BLOCK])


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


@lru_cache(maxsize=1 << 14)
def _number(field: bytes) -> int:
    """Octal; or, for sizes of 8 GiB and more, binary."""
    return int.from_bytes(field[1:], "big") if field[0] == 0x80 else int(field.strip(b" \0") or b"0", 8)


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    records, start = {}, 0
    while (match := PAX_RECORD.match(data, start)) and (end := start + int(match[1])) > match.end():
        records[match[2]] = data[match.end() : end - 1]
        start = end
    return records
