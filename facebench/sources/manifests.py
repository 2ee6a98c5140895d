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
    prefix = relative_path(tree.export_record.parent, tree.folder)
    names = pc.binary_join_element_wise(prefix, theirs.dictionary, "/")
    matched = _places(stored, pc.index_in(ours.dictionary, names).take(ours.indices), "identity", "row").join(
        _places(record.table, theirs.indices, EXPORTED_AS, "recorded"),
        ["file", "offset", "length", "label"],
        join_type="inner",
    )
    if len(matched) != len(listing.rows):
        if len(matched):
            listing.notes.append("It has changed since it was exported, so its own labels are used.")
        return
    matched = matched.sort_by("recorded")
    places = listing.rows.select(["file", "offset", "digest", MODIFIED]).take(matched["row"])
    rows = take_rows(record.table, matched["recorded"].to_numpy()).drop_columns(EXPORTED_AS)
    listing.rows = with_columns(rows, **dict(zip(places.column_names, places.columns, strict=True)))
    listing.alignment = None if record.alignment == UNALIGNED else record.alignment
    listing.unlabelled = rows["identity"].null_count > 0
    listing.found += ", as facebench exported them"


def _places(rows: pa.Table, files: pa.Array, label: str, number: str) -> pa.Table:
    columns = {
        "file": files,
        "label": rows[label].fill_null(""),
        number: np.arange(len(rows), dtype=np.int32),
    }
    return with_columns(rows.select(["offset", "length"]), **columns)
