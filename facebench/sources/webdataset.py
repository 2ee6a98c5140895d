"""WebDataset shards: a sample is a run of members whose names agree up to their first dot."""

import json
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import BLOCK_ROWS, with_columns
from facebench.sources.archives import ARCHIVE
from facebench.sources.columns import LABEL_NAMES, carried, choose_label, identities_of, plain
from facebench.sources.listing import Listing, Reading, each, unique_keys
from facebench.sources.tree import IMAGE_SUFFIXES, Tree, any_of

MAX_FIELDS = 256


def list_webdataset(tree: Tree, reading: Reading) -> Listing:
    files = tree.having(*IMAGE_SUFFIXES, ".cls", ".json")
    is_image = np.asarray(pc.match_substring_regex(files["name"], any_of(IMAGE_SUFFIXES) + "$"))
    if not is_image.any():
        raise FacebenchError(f"{tree.path} holds no images.")
    # Split at the last dot where that pairs them up, as names like 1.2.jpg and 1.2.cls are common.
    for pattern in (r"\.[^./]*$", r"\.[^/]*$"):
        sample = _sample_numbers(
            files, pc.replace_substring_regex(files["name"], pattern, "", max_replacements=1)
        )
        if np.isin(sample[is_image], sample[~is_image]).any():
            break
    images = files.filter(is_image)
    if len(twice := np.flatnonzero(np.diff(sample[is_image]) == 0)):
        raise FacebenchError(
            f"{tree.describe(images['name'][int(twice[0])].as_py())} is one of several images in a sample. "
            "Give shards with one image and one label a sample."
        )

    fields: dict[str, pa.ChunkedArray] = {}
    for suffix, parse in ((".json", _json_fields), (".cls", _class_field)):
        members = np.flatnonzero(pc.ends_with(files["name"], suffix, ignore_case=True))
        if len(members):
            table = parse(tree, files.take(members))
            positions = pc.index_in(sample[is_image], pa.array(sample[members]))
            fields |= {name: table[name].take(positions) for name in table.column_names}
    label = choose_label(list(fields), reading.label_column, tree.path)
    identities = identities_of(fields.pop(label))
    keys = unique_keys(images["name"])
    rows = with_columns(images.drop_columns("name"), key=keys, identity=identities, **carried(fields))
    listing = Listing(rows, f"WebDataset samples, labelled by '{label}'", packed=True)
    listing.drop(identities.is_null(), "no identity")
    return listing


def has_labels_in_json(tree: Tree, *, surely: bool) -> bool:
    """Whether the first JSON file is a sample's, and not a box's; with `surely`, one that names a person."""
    first = tree.having(".json").slice(0, 1)
    if first["name"][0].as_py().lower().removesuffix(".json").endswith(IMAGE_SUFFIXES):
        return False
    try:
        return not surely or bool(
            set(map(plain, _json_fields(tree, first).column_names)) & (LABEL_NAMES[0] | LABEL_NAMES[1])
        )
    except FacebenchError:
        return False


def _sample_numbers(files: pa.Table, stems: pa.ChunkedArray) -> np.ndarray:
    starts = np.asarray(pc.not_equal(stems[1:], stems[:-1]))
    if ARCHIVE in files.column_names:
        starts = starts | (np.diff(files[ARCHIVE].combine_chunks().indices) != 0)
    return np.r_[0, starts.cumsum()]


def _class_field(tree: Tree, members: pa.Table) -> pa.Table:
    try:
        return pa.table({"cls": pa.array(tree.sidecars(members), pa.binary()).cast(pa.string())})
    except pa.ArrowInvalid:
        raise FacebenchError(f"{tree.path} has .cls members that are not text. Fetch it again.") from None


def _json_fields(tree: Tree, members: pa.Table) -> pa.Table:
    """Each top-level field, as text."""

    def parse(name: str, data: bytes) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(data), dict):
                return record
        raise FacebenchError(f"{tree.describe(name)} is not a JSON object. Fetch it again.")

    def as_text(values: list[Any]) -> pa.Array:
        texts = (
            v if v is None or type(v) is str else str(v) if type(v) is int else json.dumps(v) for v in values
        )
        return pa.array(list(texts), pa.string())

    records = map(parse, each(members["name"]), tree.sidecars(members))
    tables = []
    while block := list(islice(records, BLOCK_ROWS)):
        names = dict.fromkeys(chain.from_iterable(block))
        if len(names) > MAX_FIELDS:
            raise FacebenchError(f"The JSON members of {tree.path} have over {MAX_FIELDS} different fields.")
        try:
            columns = {name: as_text([record.get(name) for record in block]) for name in names}
            tables.append(pa.table(columns | {"": pa.nulls(len(block))}))
        except (UnicodeError, RecursionError):  # JSON can hold half a character
            raise FacebenchError(f"{tree.path} has JSON members that are not text. Fetch it again.") from None
    return pa.concat_tables(tables, promote_options="default").drop_columns("")
