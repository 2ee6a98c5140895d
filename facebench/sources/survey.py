"""Recognising what a user has given to `prepare`, and choosing its reader."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.manifest.store import METADATA_KEY, hash_columns
from facebench.sources.archives import ARCHIVE, is_archive, unpack
from facebench.sources.bin_files import list_bin
from facebench.sources.columns import ROLE_WORDS, roles_of
from facebench.sources.folders import list_folders, list_unlabelled
from facebench.sources.hf_parquet import image_columns, list_parquet
from facebench.sources.image_lists import list_images
from facebench.sources.listing import MODIFIED, Listing, Reading
from facebench.sources.manifests import list_manifest, restore_export
from facebench.sources.msceleb import is_msceleb, list_msceleb
from facebench.sources.record_packs import list_recordio
from facebench.sources.recordio import MAGIC_BYTES
from facebench.sources.tree import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    Tree,
    any_of,
    tree_of_files,
    tree_of_folder,
)
from facebench.sources.webdataset import list_webdataset

FORMATS: dict[str, Callable[[Tree, Reading], Listing]] = {
    "folders": list_folders,
    "unlabelled": list_unlabelled,
    "recordio": list_recordio,
    "webdataset": list_webdataset,
    "parquet": list_parquet,
    "list": list_images,
    "msceleb": list_msceleb,
    "bin": list_bin,
    "manifest": list_manifest,
}
# These may lie in a folder or in archives, and use the files with these endings.
TREE_FORMATS = {
    "folders": (*IMAGE_SUFFIXES, ".json"),
    "unlabelled": (*IMAGE_SUFFIXES, ".json"),
    "webdataset": (*IMAGE_SUFFIXES, ".json", ".cls"),
    "recordio": (".rec", ".idx", ".lst", ".tsv", "property", "names.txt"),
}
ARCHIVES = "archives"
HEAD_BYTES = 16 << 10


@dataclass(frozen=True)
class Source:
    tree: Tree  # the files on disk that it is made of
    kind: str  # a format, or ARCHIVES
    format: str | None  # as the user gave it
    passed_over: str | None = None  # another dataset in the same folder

    @property
    def name(self) -> str:
        """What to call it: faces_emore/train.rec is faces_emore, and ms1mv3-0000.tar is ms1mv3."""
        path = self.tree.path
        if path.is_dir():
            return path.resolve().name
        stem = re.sub(rf"(?:{any_of(ARCHIVE_SUFFIXES)}|\.\w+)$", "", path.name)
        if _family(stem).strip("-_. ") in ("", "of"):
            return path.parent.resolve().name
        sharded = self.kind != "recordio" and len(self.tree.files) > 1
        return re.sub(r"[-_.]?\d+(-of-\d+)?$", "", stem) if sharded else stem

    @cached_property
    def stamp(self) -> str:
        return hash_columns(self.tree.files, ["name", "length", MODIFIED])

    def read(self, reading: Reading) -> Listing:
        tree, kind = self.tree, self.kind
        if kind == ARCHIVES:
            tree = unpack(tree, reading)
            kind = self.format or _layout(tree) or "folders"
        listing = FORMATS[kind](tree, reading)
        if kind in ("folders", "unlabelled"):
            listing.rows = listing.rows.drop_columns("name")
        if ARCHIVE in listing.rows.column_names:
            listing.rows = with_columns(listing.rows, **roles_of(listing.rows[ARCHIVE])).drop_columns(ARCHIVE)
        if (count := len(self.tree.files)) > 1 and self.kind not in TREE_FORMATS:
            listing.found += f", in {count:,} files read as one set"
        if kind in TREE_FORMATS and tree.is_export:
            restore_export(listing, tree)
        if self.passed_over:
            listing.notes.append(f"{self.passed_over} is passed over. To read it instead, give its path.")
        return listing


def survey(paths: Sequence[Path], format: str | None, folder: Path, landmarks: Path | None) -> list[Source]:
    """Shards that a shell has spelt out are one source. `folder` is the manifest's."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path in paths:
        if not path.is_dir() and not path.is_file():
            raise FacebenchError(
                f"{path} {'is not a file or a folder' if path.exists() else 'does not exist'}."
            )
        sharded = path.is_file() and _kind_of_file(path) in (ARCHIVES, "parquet")
        groups.setdefault(
            (path.parent.resolve(), _family(path.name)) if sharded else (path.resolve(), ""), []
        ).append(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise FacebenchError("A source is given twice. Give each once.")
    sources = []
    for group in groups.values():
        for members in [group] if _are_shards([path.name for path in group]) else [[path] for path in group]:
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
        return (
            "manifest"
            if b'"facebench"' in (_schema(path).metadata or {}).get(METADATA_KEY, b"")
            else "parquet"
        )
    if name.endswith(".bin"):
        return "bin"
    if name.endswith(IMAGE_SUFFIXES):
        raise FacebenchError(f"{path} is one image. Give the folder that holds the people's folders.")
    return "msceleb" if is_msceleb(head) else "list"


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

    def only(files: pa.Table, kind: str, passed_over: str | None = None) -> Source:
        return Source(Tree(path, files, folder), kind, format, passed_over)

    def where(files: pa.Table, test: Callable[[Path], object]) -> pa.Table:
        files = files.filter(pc.greater(files["length"], 0))
        return files.filter(pa.array([bool(test(path / n)) for n in files["name"].to_pylist()], pa.bool_()))

    layout = _layout(tree)
    has_images = len(tree.having(*IMAGE_SUFFIXES)) > 0
    if format == "recordio" or (format in TREE_FORMATS and has_images) or (format is None and layout):
        kind = format or layout or ""
        packs = tree.having(".rec")["name"].to_pylist() if kind != "recordio" else []
        return only(tree.having(*TREE_FORMATS[kind]), kind, packs[0] if packs else None)
    names_images = re.compile(any_of(IMAGE_SUFFIXES).encode()).search
    candidates = {
        "parquet": where(tree.having(".parquet"), lambda file: image_columns(_schema(file))),
        ARCHIVES: tree.having(*ARCHIVE_SUFFIXES),
        "msceleb": where(tree.having(".tsv"), lambda file: is_msceleb(_head(file))),
        "list": where(
            tree.having(*LIST_SUFFIXES),
            lambda file: file.parent == path and landmarks is None and names_images(_head(file)),
        ),
    }
    for kind, files in candidates.items():
        asked = format == kind or (kind == ARCHIVES and format in TREE_FORMATS)
        # Beside loose images, only a list that labels them counts.
        if len(files) and (asked or (format is None and (kind in ("list", "parquet") or not has_images))):
            names = files["name"].to_pylist()
            if len(names) > 1 and (kind == "list" or not _are_shards(names)):
                raise FacebenchError(
                    f"{path} holds {', '.join(names[:4])}{', ...' * (len(names) > 4)}, which do not look like "
                    "shards of one set. Give the one that you mean, or several to merge them."
                )
            return only(files, kind)
    if format not in (None, *TREE_FORMATS):
        raise FacebenchError(f"{path} holds no file in the format '{format}'. Give the file itself.")
    return only(tree.having(*TREE_FORMATS[format or "folders"]), format or "folders")


def _layout(tree: Tree) -> str | None:
    """None where there is nothing but, at most, one folder of images."""
    images = tree.having(*IMAGE_SUFFIXES)["name"]
    if len(images) and 2 * len(tree.having(".cls")) >= len(images):
        return "webdataset"
    folders = pc.count_distinct(pc.replace_substring_regex(images, "[^/]*$", "", max_replacements=1)).as_py()
    if folders > 1:
        return "folders"
    if len(tree.having(".rec")):
        return "recordio"
    labels = pc.match_substring_regex(tree.having(".json")["name"], r"^[^./]*\.[^./]*$")
    return "webdataset" if 0 < len(images) <= 2 * (pc.sum(labels).as_py() or 0) else None


def _family(name: str) -> str:
    """What the names of one set's shards have in common."""
    return re.sub(rf"(?i)(?<![a-z])({'|'.join(ROLE_WORDS)})(?![a-z])|\d+", "", name)


def _are_shards(names: list[str]) -> bool:
    """Shards are many, or count from zero, or differ only in role. set1.zip and set2.zip are two sets."""
    places = zip(*(re.findall(r"\d+", name) for name in names), strict=False)
    counters = [number for numbers in places if len(set(numbers)) > 1 for number in numbers]
    counted = len(names) > 4 or not counters or any(number.startswith("0") for number in counters)
    return len(set(map(_family, names))) == 1 and counted
