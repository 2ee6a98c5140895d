"""Lists of path and label: CSV, TSV, plain text, and both dialects of .lst."""

import os
import posixpath
import re
import unicodedata
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import with_columns
from facebench.runtime.files import relative_path
from facebench.runtime.ordering import evenly
from facebench.runtime.progress import progress
from facebench.sources.boxes import as_lists
from facebench.sources.columns import carried, identities_of
from facebench.sources.folders import identify_by_folder, shared_folders
from facebench.sources.list_layouts import Layout, find_layout
from facebench.sources.listing import IS_CROP, MODIFIED, Listing, Reading, each, repeats, unique_keys
from facebench.sources.lists import Block, bad_line, read_blocks
from facebench.sources.tree import IMAGE_SUFFIXES, Tree, any_of, is_clutter, size_and_time

IMAGE_END = any_of(IMAGE_SUFFIXES) + "$"
PATHS_TRIED = 50
MAX_FOLDERS_TRIED = 100


def list_images(tree: Tree, reading: Reading) -> Listing:
    path = tree.path / tree.files["name"][0].as_py() if tree.path.is_dir() else tree.path
    blocks = map(_with_whole_paths, read_blocks(path))
    first = next(blocks)
    layout = find_layout(path, first, reading.label_column)
    table = pa.concat_tables(_columns(path, b, layout) for b in chain([first[layout.first_row :]], blocks))
    root, names = _find_root(path, table["_path"], reading.root)
    rows = _locate(root, names, reading.folder)
    names = rows["name"]
    if layout.label is None:
        listing = identify_by_folder(rows, Tree(path, rows, reading.folder), reading.identity_depth)
        listing.rows = listing.rows.drop_columns("name")
        listing.found = f"{layout.found} in {listing.found}"
    else:
        ours = {name: table[name] for name in (IS_CROP, "box", "landmarks") if layout.insightface}
        extras = carried({name: table[f"_{at}"] for name, at in layout.extras.items()})
        identities = identities_of(table["_label"])
        columns = {"key": unique_keys(names), "identity": identities} | ours | extras
        listing = Listing(with_columns(rows.drop_columns("name"), **columns), layout.found)
        listing.drop(identities.is_null(), "no identity")
    listing.drop(pc.equal(rows[MODIFIED], -1), "missing")
    if not layout.insightface:  # there, each line may be another face of one photo
        _drop_repeats(listing, names)
    if root != path.parent:
        listing.found += f", with the images in {root}"
    return listing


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


def _find_root(path: Path, names: pa.ChunkedArray, given: Path | None) -> tuple[Path, pa.ChunkedArray]:
    """The folder that the paths start from; and the paths, less any folders from another machine."""
    if given is not None and not given.is_dir():
        raise FacebenchError(f"--root {given} is not a folder.")
    sample = names.take(evenly(np.arange(len(names)), PATHS_TRIED)).to_pylist()
    shared = shared_folders(names)
    cuts = [0, *(at + 1 for at, letter in enumerate(shared) if letter == "/")]

    foreign = re.match(r"/|[A-Za-z]:/", shared)

    def holds(root: Path, cut: int) -> bool:
        # test/ann/1.jpg must never be found as train/ann/1.jpg.
        same_name = f"/{shared[:cut]}".endswith(f"/{root.resolve().name}/")
        if cut > 1 and not (given or same_name or (foreign and root == path.parent)):
            return False
        return any(os.path.isfile(root / name[cut:]) for name in sample)  # noqa: PTH113 (never raises)

    if given is None and shared.startswith("/") and holds(Path("/"), 1):
        above = posixpath.dirname(shared[:-1])  # so that a lone person's folder stays in the keys
        cut = len(shared) if any("/" in name[len(shared) :] for name in sample) else len(above) + 1
        return Path(shared[:cut]), pc.utf8_slice_codeunits(names, cut)
    beside = [p for p in sorted(path.parent.iterdir()) if p.is_dir() and not is_clutter(p.name)]
    for roots in [[given]] if given else [[path.parent], beside[:MAX_FOLDERS_TRIED]]:
        for cut in cuts[shared.startswith("/") :]:
            if len(found := [root for root in roots if holds(root, cut)]) > 1:
                raise FacebenchError(
                    f"The images of {path} are in both {found[0]} and {found[1]}. Choose with --root."
                )
            if found:
                return found[0], pc.utf8_slice_codeunits(names, cut)
    raise FacebenchError(
        f"The images that {path} names, such as {sample[0]}, are not in {given or path.parent}. "
        "Give --root the folder that its paths start from."
    )


def _locate(root: Path, names: pa.ChunkedArray, folder: Path) -> pa.Table:
    """MODIFIED is -1 for a file that is not there."""
    stamps = np.empty((len(names), 2), np.int64)
    spelt: dict[int, str] = {}
    with progress("Finding images", len(names)) as advance:
        for row, name in enumerate(each(names)):
            place = os.path.join(root, name)  # noqa: PTH118 (hot loop)
            stamp = size_and_time(place)
            if not stamp[0] and not name.isascii():  # macOS stores é as two characters, and others as one
                forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
                spelt[row] = next((form for form in forms if size_and_time(str(root / form))[0]), name)
                stamp = size_and_time(str(root / spelt[row]))
            stamps[row] = stamp if stamp[0] or os.path.lexists(place) else (0, -1)
            if row % 4096 == 4095:
                advance(4096)
    if spelt:
        changed = pa.array(np.isin(np.arange(len(names)), list(spelt)))
        names = pa.chunked_array(
            [pc.replace_with_mask(names.combine_chunks(), changed, pa.array(spelt.values()))]
        )
    leads = pc.if_else(
        pc.starts_with(names, "/"), relative_path(Path("/"), folder), relative_path(root, folder)
    )
    files = pc.binary_join_element_wise(leads, pc.utf8_ltrim(names, "/"), "/")
    offsets = np.zeros(len(names), np.int64)
    return pa.table(
        {"name": names, "file": files, "offset": offsets, "length": stamps[:, 0], MODIFIED: stamps[:, 1]}
    )


def _drop_repeats(listing: Listing, names: pa.ChunkedArray) -> None:
    if (again := repeats(names) > 0).any():
        both = pc.binary_join_element_wise(names, listing.rows["identity"].fill_null(""), "\0")
        disputed = names.filter(again & (repeats(both) == 0))
        listing.drop(pc.is_in(names, disputed.combine_chunks()), "listed under two identities")
        listing.drop(pa.array(again), "listed twice")
