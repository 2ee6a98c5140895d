"""Recognising what a user has given to `prepare`."""

import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.store import METADATA_KEY
from facebench.registry import SOURCE_FORMATS
from facebench.sources.archives import is_archive
from facebench.sources.hf_parquet import image_columns
from facebench.sources.recordio import MAGIC_BYTES
from facebench.sources.shards import are_shards, family
from facebench.sources.source import (
    ARCHIVES,
    TREE_FORMATS,
    Source,
    layout_of,
    outweigh_images,
    unused_containers,
)
from facebench.sources.tree import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    Tree,
    any_of,
    tree_of_files,
    tree_of_folder,
)

HEAD_BYTES = 16 << 10
NAMES_AN_IMAGE = re.compile(any_of(IMAGE_SUFFIXES).encode())


def survey(paths: Sequence[Path], format: str | None, folder: Path, landmarks: Path | None) -> list[Source]:
    """Shards that a shell has spelt out are one source. `folder` is the manifest's."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path in paths:
        if not path.is_dir() and not path.is_file():
            hint = " If it is to be the manifest, put -o before it." * (
                path.suffix == ".parquet" and len(paths) > 1
            )
            raise FacebenchError(
                f"{path} {'is not a file or a folder' if path.exists() else 'does not exist'}.{hint}"
            )
        sharded = path.is_file() and _kind_of_file(path) in (ARCHIVES, "parquet")
        groups.setdefault(
            (path.parent.resolve(), family(path.name)) if sharded else (path.resolve(), ""), []
        ).append(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise FacebenchError("A source is given twice. Give each once.")
    sources = []
    for group in groups.values():
        for members in [group] if are_shards([path.name for path in group]) else [[path] for path in group]:
            if members[0].is_dir():
                sources.append(_survey_folder(members[0], format, folder, landmarks))
            else:
                sources.append(_survey_files(members, format, folder))
    return sources


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _kind_of_file(path: Path) -> str:
    """By its content; a damaged file by its name, so that the right reader says what is wrong."""
    head, name = _head(path), path.name.lower()
    if head.startswith(MAGIC_BYTES) or name.endswith((".rec", ".idx")):
        return "recordio"
    if is_archive(head) or name.endswith(ARCHIVE_SUFFIXES):
        return ARCHIVES
    if head.startswith(b"PAR1") or name.endswith(".parquet"):
        return "manifest" if is_manifest(path) else "parquet"
    if name.endswith(IMAGE_SUFFIXES):
        raise FacebenchError(f"{path} is one image. Give the folder that holds the people's folders.")
    return next((kind for kind in SOURCE_FORMATS if _is_of(kind, path, head)), "list")


def _is_of(kind: str, path: Path, head: bytes) -> bool:
    """A format knows its files if its module has a function `recognises`."""
    recognises = getattr(inspect.getmodule(SOURCE_FORMATS[kind]), "recognises", None)
    return bool(recognises and recognises(path, head))


def is_manifest(path: Path) -> bool:
    return b'"facebench"' in (_schema(path).metadata or {}).get(METADATA_KEY, b"")


def _schema(path: Path) -> pa.Schema:
    try:
        return pq.read_schema(path)
    except (pa.ArrowException, OSError, ValueError):
        return pa.schema({"image": pa.binary()})  # damaged: its reader will say so


def _survey_files(paths: list[Path], format: str | None, folder: Path) -> Source:
    kind = _kind_of_file(paths[0])
    if format and not (kind == ARCHIVES and format in TREE_FORMATS):
        if format in TREE_FORMATS and format != "recordio":
            raise FacebenchError(f"{paths[0]} is not a folder or an archive, as --format {format} needs.")
        kind = format
    if kind == "recordio":
        pack = paths[0].with_suffix(".rec") if paths[0].suffix == ".idx" else paths[0]
        stem = re.sub(r"(?i)\.rec$", "", pack.name).lower()
        names = {stem + ".idx", stem + ".lst", stem + ".tsv", "property", "names.txt"}
        paths = [pack, *(p for p in pack.parent.iterdir() if p.name.lower() in names and p.is_file())]
    return Source(tree_of_files(paths, folder), kind, format)


def _survey_folder(path: Path, format: str | None, folder: Path, landmarks: Path | None) -> Source:
    tree = tree_of_folder(path, folder)
    layout, images = layout_of(tree), len(tree.having(*IMAGE_SUFFIXES))
    containers = _containers(tree, landmarks)
    for kind, files in containers.items():
        if format is not None:
            wanted = format == kind or (kind == ARCHIVES and format in TREE_FORMATS and not images)
        elif kind == "list":  # it labels images that their folders do not
            wanted = layout is None
        else:
            wanted = layout != "recordio" and outweigh_images(files, tree)
        if wanted and (names := files["name"].to_pylist()):
            if len(names) > 1 and (kind == "list" or not are_shards(names)):
                raise FacebenchError(
                    f"{path} holds {', '.join(names[:4])}{', ...' * (len(names) > 4)}, which do not look "
                    "like shards of one set. Give the one that you mean, or several to merge them."
                )
            loose = (f"loose images ({images:,})",) if images and kind != "list" else ()
            return Source(Tree(path, files, folder), kind, format, loose)
    kind = format or layout or "folders"
    if kind not in TREE_FORMATS:
        raise FacebenchError(f"{path} holds no file in the format '{format}'. Give the file itself.")
    # Tables and manifests beside the images are no other dataset.
    shards = containers["parquet"]["name"].to_pylist()
    others = tuple(
        n for n in unused_containers(tree, kind) if not n.lower().endswith(".parquet") or n in shards
    )
    return Source(Tree(path, tree.having(*TREE_FORMATS[kind]), folder), kind, format, others)


def _containers(tree: Tree, landmarks: Path | None) -> dict[str, pa.Table]:
    """A folder's files that hold images or name them, by kind."""

    def where(files: pa.Table, test: Callable[[Path], object]) -> pa.Table:
        files = files.filter(pc.greater(files["length"], 0))
        passed = [bool(test(tree.path / name)) for name in files["name"].to_pylist()]
        return files.filter(pa.array(passed, pa.bool_()))

    lists = tree.having(*LIST_SUFFIXES)
    lists = lists.filter(pc.invert(pc.match_substring(lists["name"], "/")))
    return {
        "parquet": where(
            tree.having(".parquet"), lambda file: image_columns(_schema(file)) and not is_manifest(file)
        ),
        ARCHIVES: tree.having(*ARCHIVE_SUFFIXES),
        "msceleb": where(tree.having(".tsv"), lambda file: _is_of("msceleb", file, _head(file))),
        "list": where(lists, lambda file: landmarks is None and NAMES_AN_IMAGE.search(_head(file))),
    }
