"""Identity folders: one folder a person, holding that person's images."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from facebench.errors import FacebenchError

# HEIC and JPEG XL cannot be decoded. They are listed so that they are counted as dropped, not overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".pgm", ".ppm", ".pnm"),
    *(".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".jxl"),
)
CLUTTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
MAX_DEPTH = 32


class SourceImage(NamedTuple):
    key: str
    identity: str | None
    size: int
    modified_ns: int


@dataclass(frozen=True)
class Listing:
    root: Path  # what the keys are relative to
    images: list[SourceImage]  # sorted by key


def list_folders(source: Path, identity_depth: int | None = None) -> Listing:
    if not source.is_dir():
        problem = "is not a folder" if source.exists() else "does not exist"
        raise FacebenchError(f"{source} {problem}. Give a folder that holds one folder of images a person.")
    files = sorted(_walk(str(source), "", ()))
    if not files:
        raise FacebenchError(f"{source} holds no images. Expected {source}/PERSON/IMAGE.jpg.")
    if identity_depth is None:
        wrapper = _wrapping_folders([key for key, _, _ in files])
        source = source / wrapper
        files = [(key[len(wrapper) :], size, modified) for key, size, modified in files]
        _refuse_ambiguous_nesting(source, [key for key, _, _ in files])
    depth = identity_depth or 1
    images = []
    for key, size, modified in files:
        parts = key.split("/")
        images.append(SourceImage(key, parts[depth - 1] if len(parts) > depth else None, size, modified))
    if not any(image.identity for image in images):
        raise FacebenchError(
            f"{source} has images but no identity folders. Expected {source}/{'.../' * (depth - 1)}"
            "PERSON/IMAGE.jpg: give the folder above it, or sort the images by person."
        )
    return Listing(source, images)


def _walk(folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, int, int]]:
    """Key, size and modification time of each image. Links are followed, except back to an ancestor."""
    status = os.stat(folder)  # noqa: PTH116 (hot loop)
    if (place := (status.st_dev, status.st_ino)) in ancestors:
        return
    if len(ancestors) > MAX_DEPTH:
        raise FacebenchError(f"{folder} is nested more than {MAX_DEPTH} folders deep. Flatten it.")
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in CLUTTER_FOLDERS:
                continue
            key = prefix + entry.name
            if entry.is_dir():
                yield from _walk(entry.path, key + "/", (*ancestors, place))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                try:
                    key.encode()
                except UnicodeEncodeError:
                    raise FacebenchError(f"The name {entry.path!a} is not UTF-8. Rename it.") from None
                if entry.is_file() and os.access(entry.path, os.R_OK):
                    status = entry.stat()
                    yield key, status.st_size, status.st_mtime_ns
                else:  # a broken link, a pipe or a locked file: listed as empty, so counted but never opened
                    yield key, 0, 0


def _wrapping_folders(keys: list[str]) -> str:
    """The folders, as an archive leaves them, that hold everything and are not identities themselves."""
    shared = posixpath.commonpath([posixpath.dirname(keys[0]), posixpath.dirname(keys[-1])])
    wrapper = shared and shared + "/"
    if 2 * sum("/" in key[len(wrapper) :] for key in keys) <= len(keys):  # the last one is a lone identity
        wrapper = wrapper[: wrapper[:-1].rfind("/") + 1]
    return wrapper


def _refuse_ambiguous_nesting(source: Path, keys: list[str]) -> None:
    """In A/B/x.jpg the person may be A (B is a video) or B (A is "train"); a guess could merge people."""
    nested = [key for key in keys if key.count("/") > 1]
    if 2 * len(nested) > len(keys):
        outer, inner, *_ = nested[0].split("/")
        raise FacebenchError(
            f"In {source}, images such as {nested[0]} lie two or more folders deep. Give that folder with "
            f"--identity-depth 1 if '{outer}' is the person, or --identity-depth 2 if '{inner}' is."
        )
