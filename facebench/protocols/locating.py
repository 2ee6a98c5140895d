"""Finding a protocol's files in a folder, and the images that they name in a manifest."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.sources.tree import IMAGE_SUFFIXES, any_of

NOT_FOUND = -1
MAX_FOLDERS_SEARCHED = 50  # in one folder; more are a dataset's
MAX_PATH_PARTS = 64


class MissingImagesError(FacebenchError):
    """The protocol may yet find its images in another manifest."""


def find_files(folder: Path, pattern: str, depth: int = 3) -> list[Path]:
    """The files whose names match in any letter case, from the shallowest level that has one."""
    if not folder.is_dir():
        raise FacebenchError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    level = [folder]
    for _ in range(depth):
        listings = [
            [entry for entry in place.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
            for place in level
        ]
        if found := [
            e for entries in listings for e in entries if re.fullmatch(pattern, e.name, re.IGNORECASE)
        ]:
            return sorted(found)
        folders = (
            [e for e in entries if e.is_dir()] for entries in listings if len(entries) <= MAX_FOLDERS_SEARCHED
        )
        level = [entry for entries in folders for entry in entries]
    return []


def find_file(folder: Path, pattern: str, depth: int = 3) -> Path | None:
    if len(found := find_files(folder, pattern, depth)) > 1:
        raise FacebenchError(
            f"{folder} holds both {found[0]} and {found[1]}. Give the folder of the one that you mean."
        )
    return found[0] if found else None


def locate(
    names: Sequence[str] | pa.Array, manifest: Manifest, source: Callable[[int], object]
) -> np.ndarray:
    """The row of each image. `source` says where a name, given by its place, was read."""
    listed = pa.array(names, pa.string()) if not isinstance(names, pa.Array) else names
    keys, dropped = manifest.table["key"].combine_chunks(), manifest.table["dropped"]
    kept = dropped.is_null().to_numpy()
    rows, twins = match_names(listed, keys, kept)
    if len(missing := np.flatnonzero((rows == NOT_FOUND) | ~kept[rows])):
        at, more = int(missing[0]), len(pc.unique(listed.take(missing))) - 1
        problem = (
            "has no such image" if rows[at] == NOT_FOUND else f"has dropped it ({dropped[int(rows[at])]})"
        )
        remedy = "give --on a manifest that holds them all"
        remedy = "prepare them with --keep-faceless" if "(no face" in problem else remedy
        raise MissingImagesError(
            f"{source(at)} names {listed[at]}, but {manifest.path} "
            f"{problem}{f', and lacks {more:,} more' * (more > 0)}. "
            f"No image is ever skipped: {remedy}."
        )
    if len(doubtful := np.flatnonzero(twins != rows)):
        at = int(doubtful[0])
        raise MissingImagesError(
            f"{source(at)} names {listed[at]}, but {manifest.path} has more than one such image: "
            f"{keys[int(twins[at])]} and {keys[int(rows[at])]}. Give --on a manifest that holds each once."
        )
    if len(repeats := np.flatnonzero(np.bincount(rows)[rows] > 1)):
        _refuse_twins(listed.take(repeats), rows[repeats], manifest, lambda at: source(int(repeats[at])))
    return rows


def _refuse_twins(
    names: pa.Array, rows: np.ndarray, manifest: Manifest, source: Callable[[int], object]
) -> None:
    """A list that names both 1.jpg and 1.png means two images."""
    suffixes = pc.extract_regex(pc.utf8_lower(names), f"(?P<suffix>{any_of(IMAGE_SUFFIXES)})$")
    kinds = pc.struct_field(suffixes, "suffix").dictionary_encode().indices.fill_null(-1).to_numpy()
    given, last = np.flatnonzero(kinds >= 0), np.zeros(len(manifest.table), np.int64)
    last[rows[given]] = given
    if len(clashes := given[kinds[given] != kinds[last[rows[given]]]]):
        at = int(clashes[0])
        raise MissingImagesError(
            f"{source(at)} names {names[at]}, and {names[int(last[rows[at]])]} is listed too, but "
            f"{manifest.path} has only {manifest.table['key'][int(rows[at])]}. "
            "Give --on a manifest that holds both."
        )


def match_names(names: pa.Array, keys: pa.Array, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each name, the last and the first key that fits it best, kept ones before others.

    One path must end with the other: as spelt, else without its extension, else in any case and spacing.
    """
    last, first = np.full((2, len(names)), NOT_FOUND)
    pending = np.arange(len(names))
    names = pc.replace_substring(names, "\\", "/")
    for spelling in (lambda paths: paths, without_extension, folded):
        names, keys = spelling(names), spelling(keys)
        for mine, theirs in _endings(names, keys):
            encoded = theirs.dictionary_encode(null_encoding="encode")
            codes = (
                pc.index_in(mine.take(pending), encoded.dictionary, skip_nulls=True)
                .fill_null(NOT_FOUND)
                .to_numpy()
            )
            if (found := codes != NOT_FOUND).any():
                of_key, row_of = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int64)
                row_of[of_key] = np.arange(len(keys))
                for ends, order in ((last, np.flatnonzero(kept)), (first, np.flatnonzero(kept)[::-1])):
                    row_of[of_key[order]] = order
                    ends[pending[found]] = row_of[codes[found]]
            if not len(pending := pending[~found]):
                return last, first
    return last, first


def without_extension(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, f"(?i)(?:{any_of(IMAGE_SUFFIXES)})$", "")


def folded(paths: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(paths, "NFKC")), " ", "_")


def _endings(names: pa.Array, keys: pa.Array) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Names and keys to compare: whole, then with the keys' leading folders cut, then with the names'."""
    yield names, keys
    depths = [np.unique(pc.count_substring(paths, "/").to_numpy()) + 1 for paths in (names, keys)]
    for depth in depths[0][depths[0] < min(depths[1].max(initial=0), MAX_PATH_PARTS)]:
        yield names, last_parts(keys, depth)
    for depth in depths[1][depths[1] < min(depths[0].max(initial=0), MAX_PATH_PARTS)][::-1]:
        # Two names that end alike, as ann/1.jpg and bob/1.jpg do, are not one image.
        counts = pc.value_counts(last_parts(pc.unique(names), depth))
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        endings = last_parts(names, depth)
        yield pc.if_else(pc.is_in(endings, shared), None, endings), keys


def last_parts(paths: pa.Array, count: int, skip: int = 0) -> pa.Array:
    """The `count` parts before the last `skip`. Null where a path has too few."""
    parts = pc.split_pattern(paths, "/")
    offsets = parts.offsets.to_numpy()
    short = np.diff(offsets) < count + skip
    columns = [
        parts.values.take(pa.array(offsets[1:] - back, mask=short)) for back in range(count + skip, skip, -1)
    ]
    return pc.binary_join_element_wise(*columns, "/")


def numbered(values: Sequence[str] | pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each value's place among the sorted, distinct ones."""
    values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.string())
    return np.asarray(pc.index_in(values, pc.unique(values).sort()).to_numpy().astype(np.int64))
