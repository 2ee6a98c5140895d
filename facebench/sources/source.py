"""A source whose files are known, and the reader for each format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.hashing import hash_columns
from facebench.manifest.schema import with_columns
from facebench.sources.archives import ARCHIVE, unpack
from facebench.sources.bin_files import list_bin
from facebench.sources.columns import roles_of
from facebench.sources.folders import list_folders, list_unlabelled
from facebench.sources.hf_parquet import list_parquet
from facebench.sources.image_lists import list_images
from facebench.sources.listing import MODIFIED, Listing, Reading
from facebench.sources.manifests import list_manifest, restore_export
from facebench.sources.msceleb import list_msceleb
from facebench.sources.record_packs import list_recordio
from facebench.sources.shards import family
from facebench.sources.tree import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    Tree,
    any_of,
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
# A few loose images beside files of many times their size are samples or figures, and not the dataset.
MAX_STRAY_IMAGES, OUTWEIGHS = 200, 10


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
        if family(stem).strip("-_. ") in ("", "of"):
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
            kind = self.format or layout_of(tree) or "folders"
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


def layout_of(tree: Tree) -> str | None:
    """None where there is nothing but, at most, one folder of images."""
    images = tree.having(*IMAGE_SUFFIXES)["name"]
    if len(images) and 2 * len(tree.having(".cls")) >= len(images):
        return "webdataset"
    folders = pc.count_distinct(pc.replace_substring_regex(images, "[^/]*$", "", max_replacements=1)).as_py()
    if len(packs := tree.having(".rec")) and (folders <= 1 or outweigh_images(packs, tree)):
        return "recordio"
    if folders > 1:
        return "folders"
    labels = pc.match_substring_regex(tree.having(".json")["name"], r"^[^./]*\.[^./]*$")
    return "webdataset" if 0 < len(images) <= 2 * (pc.sum(labels).as_py() or 0) else None


def outweigh_images(files: pa.Table, tree: Tree) -> bool:
    images = tree.having(*IMAGE_SUFFIXES)
    size, images_size = (pc.sum(table["length"], min_count=0).as_py() for table in (files, images))
    return len(images) <= MAX_STRAY_IMAGES and size > OUTWEIGHS * images_size
