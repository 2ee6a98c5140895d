"""A source whose files are known, and reading it by its format."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.hashing import hash_columns
from facebench.manifest.schema import conform, with_columns
from facebench.registry import SOURCE_FORMATS
from facebench.sources.archives import ARCHIVE, unpack
from facebench.sources.columns import plain
from facebench.sources.image_lists import labels_people_otherwise
from facebench.sources.listing import MODIFIED, Listing, Reading
from facebench.sources.manifests import restore_export
from facebench.sources.roles import SPLIT_COLUMNS, roles_of
from facebench.sources.shards import HASH, family
from facebench.sources.tree import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    SHARD_SUFFIXES,
    Tree,
    any_of,
)
from facebench.sources.webdataset import has_labels_in_json

# These may lie in a folder or in archives, and use the files with these endings.
TREE_FORMATS = {
    "folders": (*IMAGE_SUFFIXES, ".json", *LIST_SUFFIXES),
    "unlabelled": (*IMAGE_SUFFIXES, ".json"),
    "webdataset": (*IMAGE_SUFFIXES, ".json", ".cls"),
    "recordio": (".rec", ".idx", ".lst", ".tsv", "property", "names.txt"),
}
ARCHIVES = "archives"
# A few loose images beside files of many times their size are samples or figures, and not the dataset.
MAX_STRAY_IMAGES, OUTWEIGHS = 200, 3
MAX_LISTS_TRIED = 20


@dataclass(frozen=True)
class Source:
    tree: Tree  # the files on disk that it is made of
    kind: str  # a format, or ARCHIVES
    format: str | None  # as the user gave it
    passed_over: tuple[str, ...] = ()  # files in the same folder that may hold other images

    @property
    def name(self) -> str:
        """What to call it: faces_emore/train.rec is faces_emore, and ms1mv3-0000.tar is ms1mv3."""
        path = self.tree.path
        if path.is_dir():
            return path.resolve().name
        stem = re.sub(rf"(?:{any_of(ARCHIVE_SUFFIXES)}|\.\w+)$", "", HASH.sub("", path.name))
        if family(stem).strip("-_. ") in ("", "of"):
            return path.parent.resolve().name
        sharded = self.kind != "recordio" and len(self.tree.files) > 1
        return re.sub(r"[-_.]?\d+(-of-\d+)?$", "", stem) if sharded else stem

    @cached_property
    def stamp(self) -> str:
        return hash_columns(self.tree.files, ["name", "length", MODIFIED])

    def read(self, reading: Reading) -> Listing:
        tree, kind, others = self.tree, self.kind, self.passed_over
        if kind == ARCHIVES:
            tree = unpack(tree, reading)
            kind = self.format or layout_of(tree) or "folders"
            others += unused_containers(tree, kind)
        if kind == "folders" and self.format is None and reading.identity_depth is None:
            _refuse_folders_that_a_list_contradicts(tree)
        listing = SOURCE_FORMATS[kind](tree, reading)
        if kind in ("folders", "unlabelled"):
            listing.rows = listing.rows.drop_columns("name")
        if ARCHIVE in listing.rows.column_names:
            listing.rows = with_columns(listing.rows, **roles_of(listing.rows[ARCHIVE])).drop_columns(ARCHIVE)
        if (count := len(self.tree.files)) > 1 and self.kind not in TREE_FORMATS:
            listing.found += f", in {count:,} files read as one set"
        if kind in TREE_FORMATS and tree.is_export:
            restore_export(listing, tree)
        if others:
            more = f" and {len(others) - 3:,} more" * (len(others) > 3)
            listing.notes.append(
                f"Passed over: {', '.join(others[:3])}{more}. To read such files, name them."
            )
        _settle_roles(listing, ignore=reading.ignore_roles)
        return listing


def _settle_roles(listing: Listing, *, ignore: bool) -> None:
    rows = listing.rows
    if ignore:
        listing.rows = conform(rows.drop_columns(["role", "group", "draw"]))
    elif rows["role"].null_count == len(rows):
        for name in rows.column_names:
            if (
                plain(name) in SPLIT_COLUMNS
                and not pa.types.is_nested(rows[name].type)
                and len(pc.unique(rows[name])) > 1
            ):
                listing.notes.append(
                    f"Its column '{name}' names no val or test images, so every row may train."
                )


def _refuse_folders_that_a_list_contradicts(tree: Tree) -> None:
    lists = tree.having(*LIST_SUFFIXES)
    nearest = np.argsort(pc.count_substring(lists["name"], "/").to_numpy(), kind="stable")[:MAX_LISTS_TRIED]
    names = []
    for entry in lists.take(nearest).to_pylist():
        with tree.as_file(entry) as path:
            names += [entry["name"]] * labels_people_otherwise(path)
    if names:
        raise FacebenchError(
            f"In {tree.path}, the labels in {' and '.join(names[:3])} disagree with the images' folders. "
            f"{'Give' if tree.path.is_dir() else 'Unpack it and give'} the list of people as the source; "
            "or add --format folders if the folders are the people."
        )


def unused_containers(tree: Tree, kind: str) -> tuple[str, ...]:
    """What a reader of this kind leaves unread, though it may hold faces."""
    names = tree.having(*SHARD_SUFFIXES, *[".rec"] * (kind != "recordio"))["name"].to_pylist()
    if kind == "recordio" and (images := len(tree.having(*IMAGE_SUFFIXES))):
        names.append(f"loose images ({images:,})")
    return tuple(names)


def layout_of(tree: Tree) -> str | None:
    """None where there is nothing but, at most, one folder of images."""
    images = tree.having(*IMAGE_SUFFIXES)["name"]
    if len(images) and 2 * len(tree.having(".cls")) >= len(images):
        return "webdataset"
    folders = pc.count_distinct(pc.replace_substring_regex(images, "[^/]*$", "", max_replacements=1)).as_py()
    if len(packs := tree.having(".rec")) and (folders <= 1 or outweigh_images(packs, tree)):
        return "recordio"
    paired = 0 < len(images) <= 2 * len(tree.having(".json"))
    if (
        paired
        and (folders == 1 or ARCHIVE in tree.files.column_names)
        and has_labels_in_json(tree, surely=folders > 1)
    ):
        return "webdataset"
    return "folders" if folders > 1 else None


def outweigh_images(files: pa.Table, tree: Tree) -> bool:
    images = tree.having(*IMAGE_SUFFIXES)
    size, images_size = (pc.sum(table["length"], min_count=0).as_py() for table in (files, images))
    return len(images) <= MAX_STRAY_IMAGES and size > OUTWEIGHS * images_size
