"""Atomic writes, locks, hashes and relative paths."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from platformdirs import user_cache_path

from facebench.errors import FacebenchError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

PIECE_BYTES = 4 << 20


@contextmanager
def atomic(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a path to write to; it replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Absolute, because pyarrow takes a new path such as exp:1/x for an address.
    draft = path.absolute().with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        if sync:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("FACEBENCH_CACHE") or user_cache_path("facebench"))


def as_stored(value: Any) -> Any:
    """`value` as it will read back from JSON: numpy's numbers become Python's, and tuples lists."""

    def plain(odd: Any) -> Any:
        if isinstance(odd, os.PathLike):
            return os.fspath(odd)
        if not hasattr(odd, "tolist"):
            raise FacebenchError(
                f"An option cannot be a {type(odd).__name__}. Give a number, text or a list; for a loss or "
                "backbone, 'my_module:MyClass'."
            )
        return odd.tolist()

    return json.loads(json.dumps(value, default=plain))


def write_json(path: Path, document: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold `folder` against other facebench processes, and clear what a killed one left half written."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise FacebenchError(
            f"Another facebench process is writing to {folder}. Wait for it, or choose another output."
        ) from None
    with lock:
        _clear_drafts(folder)
        yield
        _clear_drafts(folder)


def _clear_drafts(folder: Path) -> None:
    for draft in folder.glob(".*.partial"):
        draft.unlink(missing_ok=True)


def pieces(stream: IO[bytes], length: int) -> Iterator[bytes]:
    """The next `length` bytes, a few megabytes at a time."""
    while length > 0:
        if not (piece := stream.read(min(length, PIECE_BYTES))):
            raise EOFError("it ends too early")
        length -= len(piece)
        yield piece


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def relative_path(path: Path, folder: Path) -> str:
    """`path` as seen from `folder`. Both are resolved first, because ".." climbs real folders."""
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def listed(paths: Paths | None) -> list[PathLike]:
    return [] if paths is None else [paths] if isinstance(paths, str | os.PathLike) else list(paths)
