"""Lists of path and label: CSV, TSV, plain text, and both dialects of .lst."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.sources.boxes import as_lists
from facebench.sources.columns import carried, identities_of
from facebench.sources.folders import identify_by_folder, roles_by_top_folder
from facebench.sources.list_layouts import BY_FOLDER, Layout, find_layout
from facebench.sources.list_paths import find_root, locate
from facebench.sources.listing import IS_CROP, MODIFIED, Listing, Reading, repeats, unique_keys
from facebench.sources.lists import Block, bad_line, read_blocks
from facebench.sources.tree import IMAGE_SUFFIXES, Tree, any_of

IMAGE_END = any_of(IMAGE_SUFFIXES) + "$"
MAX_ALL_DIFFERENT = 20


def list_images(tree: Tree, reading: Reading) -> Listing:
    path = tree.path / tree.files["name"][0].as_py() if tree.path.is_dir() else tree.path
    by_folder = reading.identity_depth is not None and reading.label_column is None
    layout, tables = _read(path, reading.label_column, by_folder=by_folder)
    table = pa.concat_tables(tables)
    root, names = find_root(path, table["_path"], reading.root)
    rows = locate(root, names, reading.folder)
    names = rows["name"]
    if layout.label is None:
        listing = identify_by_folder(rows, Tree(path, rows, reading.folder), reading.identity_depth)
        listing.found = f"{layout.found} in {listing.found}"
    else:
        identities = identities_of(table["_label"])
        if (
            reading.label_column is None
            and MAX_ALL_DIFFERENT < len(rows) == pc.count_distinct(identities).as_py()
        ):
            raise FacebenchError(
                f"In {path}, every label is different, as row numbers are. If each image is another person, "
                f"confirm it with --label-column {layout.label + 1}; or name another column.{BY_FOLDER}"
            )
        ours = {name: table[name] for name in (IS_CROP, "box", "landmarks") if layout.insightface}
        columns = {"key": unique_keys(names), "identity": identities} | ours | roles_by_top_folder(names)
        listing = Listing(with_columns(rows, **columns), layout.found)
        listing.drop(identities.is_null(), "no identity")
    extras = carried({name: table[f"_{at}"] for name, at in layout.extras.items()})
    listing.rows = with_columns(listing.rows.drop_columns("name"), **extras)
    listing.drop(pc.equal(rows[MODIFIED], -1), "missing")
    if not layout.insightface:  # there, each line may be another face of one photo
        _drop_repeats(listing, names)
    if root != path.parent:
        listing.found += f", with the images in {root}"
    return listing


def _read(
    path: Path, label_column: str | None, *, by_folder: bool = False
) -> tuple[Layout, Iterator[pa.Table]]:
    blocks = map(_with_whole_paths, read_blocks(path))
    first = next(blocks)
    layout = find_layout(path, first, label_column, by_folder=by_folder)
    return layout, (_columns(path, block, layout) for block in chain([first[layout.first_row :]], blocks))


def labels_people_otherwise(path: Path) -> bool:
    """Whether this is a list of images in which most folders hold several labels."""
    try:
        layout, tables = _read(path, None)
        table = next(tables)
    except FacebenchError:
        return False
    if layout.label is None:
        return False
    folders = pc.replace_substring_regex(table["_path"], "[^/]*$", "", max_replacements=1)
    groups = pa.table({"folder": folders, "label": table["_label"]}).group_by("folder")
    labels = groups.aggregate([("label", "count_distinct")])["label_count_distinct"].to_numpy()
    return bool((labels > 1).mean() > 0.5 and pc.count_distinct(table["_label"]).as_py() < len(table))


def _with_whole_paths(block: Block) -> Block:
    """Where spaces separate the cells, a path may hold some too, unless a number comes before each."""
    if block.separator != " " or pc.max(pc.list_value_length(block.cells)).as_py() <= 2:
        return block
    pattern = rf'^(?P<path>[^"]*?{any_of(IMAGE_SUFFIXES)})\s+(?P<label>[^\s"]+)$'
    unnumbered = pc.match_substring_regex(block.lines, rf"^\d*[^\d\s].*{any_of(IMAGE_SUFFIXES)}\s")
    if not pc.any(unnumbered).as_py():
        return block
    parts = pc.extract_regex(block.lines, pattern)
    pairs = pa.concat_arrays([parts.field("path"), parts.field("label")])
    interleaved = pairs.take(np.arange(len(pairs)).reshape(2, -1).T.ravel())
    two_cells = pa.ListArray.from_arrays(np.arange(0, len(pairs) + 1, 2, dtype=np.int32), interleaved)
    two_images = pc.match_substring_regex(
        block.lines, rf"{any_of(IMAGE_SUFFIXES)}\s.*{any_of(IMAGE_SUFFIXES)}\s"
    )
    joined = pc.and_not(parts.is_valid(), two_images)
    return Block(block.numbers, block.lines, pc.if_else(joined, two_cells, block.cells), " ")


def _columns(path: Path, block: Block, layout: Layout) -> pa.Table:
    paths = block.column(layout.path)
    wrong = pc.invert(pc.match_substring_regex(paths, IMAGE_END).fill_null(False))
    for extra in range(
        layout.width, min(pc.max(pc.list_value_length(block.cells)).as_py(), layout.width + 64)
    ):
        wrong = pc.or_(wrong, pc.not_equal(block.column(extra), "").fill_null(False))
    if (row := pc.index(wrong, True).as_py()) >= 0:
        expected = f"up to {layout.width} columns, with an image's path in column {layout.path + 1}"
        raise bad_line(path, block.line(row), expected)
    paths = pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^(\./)+", "")
    columns = {"_path": paths}
    if layout.label is not None:
        columns["_label"] = block.column(layout.label)
    for at in layout.extras.values():
        cells = block.column(at)
        columns[f"_{at}"] = pc.if_else(pc.equal(cells, ""), None, cells)
    return pa.table(columns | (_geometry(path, block) if layout.insightface else {}))


def _geometry(path: Path, block: Block) -> dict[str, pa.Array]:
    """After flag, path and label come a box, and then landmarks as x1..x5 y1..y5."""
    values = np.full((len(block), 14), np.nan)
    for at in range(14):
        cells = pc.replace_substring(block.column(3 + at), ",", ".")
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        numeric = pc.match_substring_regex(cells, r"^-?\d{1,9}(\.\d*)?(e-\d+|e\+0\d)?$")
        if (row := pc.index(numeric, False).as_py()) >= 0:
            raise bad_line(path, block.line(row), "numbers after the label")
        values[:, at] = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    given = ~np.isnan(values)
    if len(
        rows := np.flatnonzero(~np.isin(given.sum(1), (0, 4, 14)) | (given[:, 1:] > given[:, :-1]).any(1))
    ):
        raise bad_line(path, block.line(int(rows[0])), "none, 4 or 14 numbers after the label")
    values[~((values[:, 2] > values[:, 0]) & (values[:, 3] > values[:, 1])), :4] = np.nan  # zeros, for no box
    points = values[:, 4:].reshape(-1, 2, 5).transpose(0, 2, 1).reshape(-1, 10)
    return {
        IS_CROP: pc.equal(block.column(0), "1"),
        "box": as_lists(values[:, :4]),
        "landmarks": as_lists(points),
    }


def _drop_repeats(listing: Listing, names: pa.ChunkedArray) -> None:
    if (again := repeats(names) > 0).any():
        both = pc.binary_join_element_wise(names, listing.rows["identity"].fill_null(""), "\0")
        disputed = names.filter(again & (repeats(both) == 0))
        listing.drop(pc.is_in(names, disputed.combine_chunks()), "listed under two identities")
        listing.drop(pa.array(again), "listed twice")
