"""The lists beside a RecordIO pack. They add columns, and only if they agree with its records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.sources.listing import Listing
from facebench.sources.lists import Block, read_blocks
from facebench.sources.tree import IMAGE_SUFFIXES, Tree

# Flag, path, label, four box values and ten landmark values.
FIELDS_WITH_LANDMARKS = 17


def add_names(listing: Listing, tree: Tree, name: str, labels: np.ndarray) -> None:
    """Line i, from 0, names label i."""
    if tree.is_export or (entry := tree.entry(name)) is None:
        return
    try:
        with tree.as_file(entry) as path:
            blocks = list(read_blocks(path, split_on_spaces=False))
    except FacebenchError:
        listing.notes.append(f"{name} is not a UTF-8 list of names: not used.")
        return
    names = pa.concat_arrays([block.lines for block in blocks])
    if len(names) == labels[-1] + 1:
        names = pa.DictionaryArray.from_arrays(pa.array(labels, mask=labels < 0), names)
        listing.rows = with_columns(listing.rows, name=names.cast(pa.string()))
    else:
        listing.notes.append(f"{name} has {len(names):,} names for {labels[-1] + 1:,} labels: not used.")


def add_original_paths(listing: Listing, tree: Tree, stem: str, labels: np.ndarray) -> None:
    """From the .lst that the pack was built from, or CVLface's .tsv."""
    if (entry := tree.entry(stem + ".lst") or tree.entry(stem + ".tsv")) is None:
        return
    records = listing.rows["record"].to_numpy()
    try:
        with tree.as_file(entry) as path:
            table = pa.concat_tables(_entries(block) for block in read_blocks(path))
    except (FacebenchError, pa.ArrowException, IndexError):
        listing.notes.append(f"{entry['name']} is not a list of this pack's images: not used.")
        return
    # insightface's lists have a flag of 0 or 1 where the others have a key.
    if pc.max(table["first"]).as_py() <= 1:
        # Its builder passes over lines that are neither aligned nor have landmarks, without using up a key.
        if len(table) != len(records):
            table = table.filter(pc.or_(pc.equal(table["first"], 1), table["has_landmarks"]))
        lines = pa.array(np.argsort(np.argsort(records))) if len(table) == len(records) else None
    else:
        lines = pc.index_in(records, table["first"])
    if lines is None or lines.null_count or not np.array_equal(table["label"].take(lines), labels):
        listing.notes.append(f"{entry['name']} does not match the records in count and labels: not used.")
    else:
        in_order = np.array_equal(lines, np.arange(len(table)))
        paths = table["path"] if in_order else table["path"].take(lines)
        listing.rows = with_columns(listing.rows, original_path=paths)


def _entries(block: Block) -> pa.Table:
    path_second = block.cells[0][1].as_py().lower().endswith(IMAGE_SUFFIXES)
    path = block.column(1 if path_second else len(block.cells[0]) - 1)
    return pa.table(
        {
            "first": block.column(0).cast(pa.int64()),
            "label": block.column(2 if path_second else 1).cast(pa.float32()),
            # The folders above are those of the machine that built the pack.
            "path": pc.struct_field(pc.extract_regex(path, r"(?P<tail>(?:[^/]*/)?[^/]*)$"), "tail"),
            "has_landmarks": pc.greater_equal(pc.list_value_length(block.cells), FIELDS_WITH_LANDMARKS),
        }
    )
