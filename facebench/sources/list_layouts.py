"""Which column of a list of images is which: by its header, or else by the shape of its rows."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from facebench.errors import FacebenchError
from facebench.sources.columns import LABEL_NAMES, choose_label, plain
from facebench.sources.lists import SAMPLE_LINES, Block, bad_line
from facebench.sources.roles import ROLE_COLUMNS
from facebench.sources.tree import IMAGE_SUFFIXES

PATH_NAMES = {"path", "file", "filename", "filepath", "image", "imagepath", "img", "imgpath", "imagename"}
MAX_TITLE_LINES = 20
BY_FOLDER = " If the paths' folders name the people, give --identity-depth instead."


@dataclass(frozen=True)
class Layout:
    found: str
    first_row: int
    path: int
    label: int | None
    width: int  # no line may have more cells
    extras: dict[str, int] = field(default_factory=dict)
    insightface: bool = False  # flag, path, label, then perhaps a box and landmarks


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"-?\d+([.,]\d*)?(e[-+]?\d+)?", cell.lower()) is not None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def find_layout(path: Path, block: Block, label_column: str | None, *, by_folder: bool = False) -> Layout:
    """With `by_folder`, no column is a label."""
    lines = [_trimmed(cells) for cells in block.cells[:SAMPLE_LINES].to_pylist()]
    start = next((at for at, cells in enumerate(lines[:MAX_TITLE_LINES]) if any(map(_is_image, cells))), None)
    if start is None:
        raise bad_line(
            path, block.line(min(1, len(block) - 1)), "an image's path, such as ann/1.jpg, and a label"
        )
    rows = lines[start:]
    places = Counter(at for cells in rows for at, cell in enumerate(cells) if _is_image(cell))
    paths = sorted(at for at, count in places.items() if 2 * count >= len(rows)) or [min(places)]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    known = PATH_NAMES.union(*LABEL_NAMES, [plain(label_column or "")]) - {""}
    above = lines[:start][::-1]  # a row of units may stand under the header
    header = next(
        (cells for cells in above if len(cells) >= width and known & set(map(plain, cells))),
        above[0] if above else [],
    )
    if len(header) >= max(width, 2) and (
        known & set(map(plain, header)) or (len(header) == width > 2 and block.separator != " ")
    ):
        return _by_header(path, header, start, paths, label_column, by_folder)
    if len(paths) > 1:
        raise _two_images(path)
    if by_folder:
        return Layout("a list of images", start, paths[0], None, max(map(len, rows)))
    return _by_shape(path, rows, start, paths[0], label_column)


def _by_header(
    path: Path, header: list[str], start: int, paths: list[int], label_column: str | None, by_folder: bool
) -> Layout:
    named = [at for at in paths if at < len(header) and plain(header[at]) in PATH_NAMES]
    if len(paths) > 1 and len(named) != 1:
        raise _two_images(path)
    place = (named or paths)[0]
    columns: dict[str, int] = {}
    for at, name in enumerate(header):
        if name in columns:
            raise FacebenchError(f"{path} has two columns named '{name}'. Rename one.")
        if name and at != place:  # pandas gives its row numbers no name
            columns[name] = at
    if label_column and label_column.isdecimal() and label_column not in columns:
        label_column = next((n for n, at in columns.items() if at + 1 == int(label_column)), label_column)
    if by_folder or (label_column is None and set(map(plain, columns)) <= set(ROLE_COLUMNS)):
        return Layout("a list of images", start, place, None, len(header), columns)
    label = choose_label(list(columns), label_column, path, BY_FOLDER)
    return Layout(
        f"a list of images, labelled by '{label}'", start, place, columns.pop(label), len(header), columns
    )


def _by_shape(path: Path, rows: list[list[str]], start: int, place: int, label_column: str | None) -> Layout:
    width = max(map(len, rows))
    others = [
        at
        for at in range(width)
        if at != place and any(cells[at : at + 1] not in ([], [""]) for cells in rows)
    ]
    whole = [cells for cells in rows if len(cells) > place and _is_image(cells[place])]
    numeric = all(_is_number(cell) for cells in whole for at, cell in enumerate(cells) if at != place)
    if label_column is None:
        if numeric and place == 1 and all(c[0] in ("0", "1") and len(c) in (3, 7, 17) for c in whole):
            return Layout("an insightface .lst", start, 1, 2, 17, insightface=True)
        if numeric and place == width - 1 >= 2:
            extras = {f"label_{at}": at for at in range(2, place)}
            return Layout("an im2rec .lst", start, place, 1, width, extras)
        if (
            numeric
            and place == 1
            and width == 3
            and len({c[0] for c in whole}) == len(whole) > len({c[-1] for c in whole})
        ):
            return Layout("a numbered list of images and labels", start, 1, 2, 3)
        if len(others) <= 1:
            found = "a list of images and labels" if others else "a list of images"
            return Layout(found, start, place, others[0] if others else None, width)
    elif label_column.isdecimal() and (label := int(label_column) - 1) in others:
        extras = {f"column_{at + 1}": at for at in others if at != label}
        return Layout(f"a list of images, labelled by column {label + 1}", start, place, label, width, extras)
    widest = " | ".join(next(cells for cells in rows if len(cells) == width))
    raise FacebenchError(
        f"{path} has no header, and its rows, such as '{widest[:120]}', do not show which "
        f"column names the person. Add a header, or give --label-column a column's number, from 1. "
        "If names hold spaces, separate the columns with tabs or commas."
    )


def _two_images(path: Path) -> FacebenchError:
    return FacebenchError(
        f"{path} names two images a line. A list of pairs is for `facebench report --protocol pairs=FILE`; "
        "here, name the column of images 'path'."
    )
