"""The files of a folder or of archives, seen alike: a name, and where its bytes lie."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.images import read_spans
from facebench.manifest.schema import BLOCK_ROWS
from facebench.runtime.files import pieces, relative_path
from facebench.runtime.progress import progress
from facebench.sources.listing import MODIFIED

# HEIC and JPEG XL cannot be decoded. They are listed so that they are counted as dropped, not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".pgm", ".ppm", ".pnm"),
    *(".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".jxl"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst")
SHARD_SUFFIXES = (*ARCHIVE_SUFFIXES, ".parquet")
FILE_SUFFIXES = (
    *IMAGE_SUFFIXES,
    ".json",
    ".cls",
    ".rec",
    ".idx",
    "property",
    *LIST_SUFFIXES,
    *SHARD_SUFFIXES,
)
CLUTTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
# A manifest that `export` leaves in its folder, with what the format itself has no place for.
EXPORT_RECORD = ".facebench-export"
MAX_DEPTH = 32
MAX_SIDECAR_BYTES = 1 << 20


def any_of(suffixes: Sequence[str]) -> str:
    """A regular expression, in any letter case."""
    return f"(?i:{'|'.join(map(re.escape, suffixes))})"


def is_clutter(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in CLUTTER_FOLDERS


@dataclass(frozen=True)
class Tree:
    path: Path  # what the user gave
    files: pa.Table  # name, file, offset, length and MODIFIED; and digest, if they were copied
    folder: Path  # what `file` is relative to

    @property
    def is_export(self) -> bool:
        return self.export_record.is_file()

    @property
    def export_record(self) -> Path:
        return (self.path if self.path.is_dir() else self.path.parent) / EXPORT_RECORD

    def having(self, *suffixes: str) -> pa.Table:
        wanted = pc.match_substring_regex(self.files["name"], any_of(suffixes) + "$")
        return self.files if pc.all(wanted).as_py() else self.files.filter(wanted)

    def entry(self, name: str) -> dict[str, Any] | None:
        """The file of that name, in any letter case."""
        found = self.files.filter(pc.equal(pc.utf8_lower(self.files["name"]), name.lower())).to_pylist()
        return found[0] if found else None

    def location(self, file: str) -> Path:
        """The real file that holds an entry, whether or not the manifest's folder exists yet."""
        return Path(os.path.normpath(self.folder.resolve() / file))

    def describe(self, name: str) -> str:
        """An entry's name for a message."""
        if self.path.is_dir():
            return str(self.path / name)
        beside = self.path.with_name(name) if "/" not in name else None
        return str(beside) if beside and beside.exists() else f"{name} in {self.path}"

    @contextmanager
    def as_file(self, entry: dict[str, Any]) -> Iterator[Path]:
        """A real file with the entry's content."""
        path = self.location(entry["file"])
        if not entry["offset"] and entry["name"].endswith(path.name):
            yield path
            return
        with TemporaryDirectory() as scratch, path.open("rb") as packed:
            packed.seek(entry["offset"])
            with (copy := Path(scratch, "list")).open("wb") as file:
                file.writelines(pieces(packed, entry["length"]))
            yield copy

    def sidecars(self, entries: pa.Table) -> Iterator[bytes]:
        """The content of small files."""
        if (pc.max(entries["length"]).as_py() or 0) > MAX_SIDECAR_BYTES:
            name = entries["name"][int(np.argmax(entries["length"]))].as_py()
            raise FacebenchError(f"{self.describe(name)} is over the 1 MiB that a label file may be.")
        for data in read_spans(self.folder, entries):
            if isinstance(data, OSError):
                raise data
            yield data


def tree_of_folder(source: Path, folder: Path) -> Tree:
    return _tree(source, source, _walk(str(source), "", ()), folder)


def tree_of_files(paths: Sequence[Path], folder: Path) -> Tree:
    """Of files that lie side by side."""
    entries = ((path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths)
    return _tree(paths[0], paths[0].parent, entries, folder)


def _tree(path: Path, root: Path, entries: Iterator[tuple[str, int, int]], folder: Path) -> Tree:
    schema = pa.schema({"name": pa.string(), "length": pa.int64(), MODIFIED: pa.int64()})
    batches = []
    with progress("Listing files", None) as advance:
        while block := list(islice(entries, BLOCK_ROWS)):
            batches.append(pa.record_batch(list(zip(*block, strict=True)), schema=schema))
            advance(len(block))
    files = pa.Table.from_batches(batches, schema).sort_by("name")
    names = pc.binary_join_element_wise(relative_path(root, folder), files["name"], "/").combine_chunks()
    numbers = np.arange(len(files), dtype=np.int32)
    files = files.append_column("file", pa.DictionaryArray.from_arrays(numbers, names))
    return Tree(path, files.append_column("offset", pa.array(np.zeros(len(files), np.int64))), folder)


def _walk(folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, int, int]]:
    """Name, size and modification time of each file. Links are followed, except back to an ancestor."""
    status = os.stat(folder)  # noqa: PTH116 (hot loop)
    if (place := (status.st_dev, status.st_ino)) in ancestors:
        return
    if len(ancestors) > MAX_DEPTH:
        raise FacebenchError(f"{folder} is nested more than {MAX_DEPTH} folders deep. Flatten it.")
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            name = prefix + entry.name
            if entry.is_dir():
                yield from _walk(entry.path, name + "/", (*ancestors, place))
            elif entry.name.lower().endswith(FILE_SUFFIXES):
                try:
                    name.encode()
                except UnicodeEncodeError:
                    if not name.lower().endswith(IMAGE_SUFFIXES):
                        continue
                    raise FacebenchError(f"The name {entry.path!a} is not UTF-8. Rename it.") from None
                yield name, *size_and_time(entry.path)


def size_and_time(path: str) -> tuple[int, int]:
    """A broken link, a pipe or a locked file is listed as empty, so that it is counted but never opened."""
    try:
        status = os.stat(path)  # noqa: PTH116 (hot loop)
    except (OSError, ValueError):
        return 0, 0
    readable = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
    return (status.st_size, status.st_mtime_ns) if readable else (0, 0)
