"""Our own output as a source: a manifest, or a folder that `export` wrote."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import UNALIGNED, file_names, take_rows, with_columns
from facebench.manifest.store import read_manifest, rebase
from facebench.runtime.files import relative_path
from facebench.sources.listing import MODIFIED, STORED_FILE, STORED_OFFSET, Listing, Reading
from facebench.sources.tree import Tree

# In an export's record: the identity as the format spells it, such as a class number.
EXPORTED_AS = "_exported_as"


def list_manifest(tree: Tree, reading: Reading) -> Listing:
    manifest = read_manifest(tree.path)
    return Listing(
        rebase(manifest.table, manifest.folder, reading.folder),
        "a manifest",
        alignment=None if manifest.alignment == UNALIGNED else manifest.alignment,
        unlabelled=manifest.kept()["identity"].null_count > 0,
        ancestors=manifest.inheritance()["ancestors"],
    )


def restore_export(listing: Listing, tree: Tree) -> None:
    """Gives rows their keys, names and columns back, if every image is still where and whose it was."""
    stored = listing.rows
    if STORED_FILE in stored.column_names:
        listing.rows = stored.drop_columns([STORED_FILE, STORED_OFFSET])
        stored = with_columns(stored, file=stored[STORED_FILE], offset=stored[STORED_OFFSET])
    try:
        record = read_manifest(tree.export_record)
    except FacebenchError:
        return
    if EXPORTED_AS not in record.table.column_names:
        return
    ours, theirs = file_names(stored), file_names(record.table)
    names = pc.binary_join_element_wise(
        relative_path(tree.export_record.parent, tree.folder), theirs.dictionary, "/"
    )
    known = pc.index_in(ours.dictionary, names).take(ours.indices)
    if known.null_count == len(known):
        return
    span = 1 + max(pc.max(rows["offset"]).as_py() for rows in (stored, record.table))
    recorded = _find(_places(known.fill_null(-1), stored, span), _places(theirs.indices, record.table, span))
    if recorded is None or not all(
        stored[mine].equals(record.table[other].take(recorded))
        for mine, other in (("length", "length"), ("identity", EXPORTED_AS))
    ):
        listing.notes.append("It has changed since it was exported, so its own labels are used.")
        return
    places = take_rows(listing.rows.select(["file", "offset", MODIFIED]), np.argsort(recorded))
    rows = record.table.drop_columns(EXPORTED_AS)
    if len(recorded) < len(rows):
        rows = take_rows(rows, np.sort(recorded))
    listing.rows = with_columns(rows, **dict(zip(places.column_names, places.columns, strict=True)))
    listing.alignment = None if record.alignment == UNALIGNED else record.alignment
    listing.unlabelled = rows["identity"].null_count > 0
    listing.found += ", as facebench exported them"


def _places(files: pa.Array, rows: pa.Table, span: int) -> np.ndarray:
    """File and offset as one number."""
    return np.asarray(files.to_numpy() * np.int64(span) + rows["offset"].to_numpy())


def _find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray | None:
    """The position of each wanted number; None if any is absent."""
    order = np.argsort(among)
    found = order[np.searchsorted(among, wanted, sorter=order).clip(max=len(among) - 1)]
    return found if np.array_equal(among[found], wanted) else None
