"""Zip and tar files as a tree. A plain tar is read where it lies; the others are copied once."""

import bz2
import errno
import gzip
import lzma
import posixpath
import zlib
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import DIGEST, one_file, repeated, with_columns
from facebench.runtime.files import pieces, relative_path
from facebench.sources import tar
from facebench.sources.listing import MODIFIED, Copier, Reading, repeats
from facebench.sources.lists import MAX_LIST_BYTES
from facebench.sources.shards import Advance, read_each
from facebench.sources.tree import FILE_SUFFIXES, LIST_SUFFIXES, SHARD_SUFFIXES, Tree, is_clutter

ARCHIVE = "_archive"  # the column that says which archive a member is from
ZIP_MAGIC = b"PK"
DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
REPORT_EVERY = 4096
# zipfile raises RuntimeError for a feature that it lacks.
DAMAGE = (ValueError, OverflowError, EOFError, OSError, RuntimeError, BadZipFile, zlib.error, lzma.LZMAError)


def is_archive(head: bytes) -> bool:
    return head[257:262] == b"ustar" or head.startswith((ZIP_MAGIC + b"\3\4", *DECOMPRESSORS))


def unpack(archives: Tree, reading: Reading) -> Tree:
    """The members of all of them, in the order stored."""
    names, times = archives.files["name"].combine_chunks(), archives.files[MODIFIED]
    tables = []
    for number, table in enumerate(read_each(archives, reading, _members)):
        archive = pa.DictionaryArray.from_arrays(np.full(len(table), number, np.int32), names)
        tables.append(
            with_columns(table, **{ARCHIVE: archive, MODIFIED: repeated(times[number], len(table))})
        )
    return Tree(archives.path, pa.concat_tables(tables).unify_dictionaries(), archives.folder)


def _members(reading: Reading, advance: Advance, path: Path) -> pa.Table:
    with path.open("rb") as file:
        head = file.read(tar.BLOCK)
    plain = head[257:262] == b"ustar"
    decompress = next((opener for magic, opener in DECOMPRESSORS.items() if head.startswith(magic)), None)
    try:
        if head.startswith(ZIP_MAGIC) and not plain:
            table = reading.copy_once(path, lambda copier: _copy_zip(path, copier, advance))
        elif decompress and not plain:
            with decompress(path) as stream:
                table = reading.copy_once(path, lambda copier: _read_tar(stream, copier, advance))
        else:
            with path.open("rb", 1 << 16) as stream:
                table = _read_tar(stream, None, advance)
            file_name = one_file(relative_path(path, reading.folder), len(table))
            table = with_columns(table, file=file_name, digest=repeated(pa.scalar(None, DIGEST), len(table)))
    except UnicodeDecodeError:
        raise FacebenchError(f"{path} has file names that are not UTF-8. Unpack it yourself.") from None
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault
            raise
        raise FacebenchError(
            f"{path} is not a readable zip or tar: {error}. "
            "If it came in parts, join them; if it is one compressed file, unpack it; else fetch it again."
        ) from None
    table = _follow_links(table.select(["name", "target", "file", "offset", "length", "digest"]))
    # As when it is unpacked, the last member with a name replaces the others.
    replaced = repeats(table["name"][::-1])[::-1] > 0
    return table.filter(~replaced) if replaced.any() else table


def _wanted_name(stored: str) -> str | None:
    if not stored.lower().endswith(FILE_SUFFIXES):
        return None
    if "/" not in stored and "\\" not in stored:  # as in a shard, where this runs millions of times
        return None if is_clutter(stored) else stored
    parts = [part for part in stored.replace("\\", "/").split("/") if part not in ("", ".")]
    return None if any(map(is_clutter, parts)) else "/".join(parts)


def _worth_copying(name: str, size: int) -> int:
    """Archives within archives, and the like, are listed only so that they can be named."""
    unread = SHARD_SUFFIXES if size <= MAX_LIST_BYTES else (*SHARD_SUFFIXES, *LIST_SUFFIXES)
    return 0 if name.lower().endswith(unread) else size


def _copy_zip(path: Path, copier: Copier, advance: Advance) -> pa.Table:
    # Unflagged names are UTF-8 in practice: macOS and Linux write them so.
    with ZipFile(path, metadata_encoding="utf-8") as archive:
        wanted = [(name, info) for info in archive.infolist() if (name := _wanted_name(info.filename))]
        copier.check_expansion(sum(info.file_size for _, info in wanted))
        for number, (name, info) in enumerate(wanted, 1):
            if info.flag_bits & 1:
                raise FacebenchError(f"{path} needs a password. Unpack it yourself.")
            if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # others expand without bound
                raise FacebenchError(
                    f"{path} is compressed by a method other than deflate. Unpack it yourself."
                )
            with archive.open(info) as member:
                copier.add_pieces(pieces(member, _worth_copying(name, info.file_size)))
            if not number % REPORT_EVERY:
                advance(REPORT_EVERY)
    names = pa.array([name for name, _ in wanted], pa.string())
    return pa.table({"name": names, "target": pa.nulls(len(names), pa.string()), **copier.locations()})


def _read_tar(stream: IO[bytes], copier: Copier | None, advance: Advance) -> pa.Table:
    """With a copier, rows point at its pack; without, at the stream."""
    names: list[str] = []
    targets: list[str | None] = []
    offsets, lengths = array("q"), array("q")
    end = 0
    for member in tar.members(stream):
        end = member.offset + member.size
        if copier:
            copier.check_expansion(end)
        if (name := _wanted_name(member.name)) is None or member.kind not in tar.FILES + tar.LINKS:
            continue
        beside = posixpath.dirname(name) if member.kind == tar.SOFT_LINK else ""
        names.append(name)
        targets.append(posixpath.normpath(posixpath.join(beside, member.target)) if member.target else None)
        offsets.append(member.offset)
        lengths.append(member.size)
        if copier:
            copier.add_pieces(pieces(stream, _worth_copying(name, member.size)))
        if not len(names) % REPORT_EVERY:
            advance(REPORT_EVERY)
    while copier and (rest := stream.read(1 << 20)):  # the checksum comes last
        copier.check_expansion(end := end + len(rest))
    places = copier.locations() if copier else {"offset": np.array(offsets), "length": np.array(lengths)}
    return pa.table(
        {"name": pa.array(names, pa.string()), "target": pa.array(targets, pa.string()), **places}
    )


def _follow_links(table: pa.Table) -> pa.Table:
    """A link stands for the member that it names. One that leads out of the archive stays empty."""
    if table["target"].null_count < len(table):
        linked = pc.index_in(table["target"], table["name"].combine_chunks())
        source = pc.coalesce(linked, pa.array(np.arange(len(table), dtype=np.int32)))
        table = with_columns(table.take(source), name=table["name"])
    return table.drop_columns("target")
