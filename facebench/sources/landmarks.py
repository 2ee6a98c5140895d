"""Landmark lists: an image's path, then x1 y1 ... x5 y5, and optionally a score."""

from pathlib import Path

import numpy as np

from facebench.errors import FacebenchError
from facebench.sources.lists import NameIndex, bad_line, read_lines, skip_titles

COORDINATES = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]


def read_landmarks(path: Path, keys: list[str]) -> np.ndarray:
    """(len(keys), 5, 2), NaN for images that the list leaves out."""
    lines = read_lines(path)
    records = skip_titles(lines, lambda fields: sum(_number(field) is not None for field in fields) >= 5)
    expected = "an image's path and ten numbers, x1 y1 ... x5 y5"
    if not records:
        raise bad_line(path, lines[0], expected)
    titles = lines[: len(lines) - len(records)]
    header = [name.lower() for name in titles[-1].fields] if titles else []
    named = [header.index(name) for name in COORDINATES] if set(COORDINATES) < set(header) else None

    index = NameIndex(keys)
    points = np.full((len(keys), 10), np.nan)
    for line in records:
        numbers = [_number(field) for field in line.fields]
        words = [field for field, number in zip(line.fields, numbers, strict=True) if number is None]
        if named and len(numbers) == len(header):
            names, values = words, [numbers[column] for column in named]
        else:  # the path may hold spaces, in a list that is separated by spaces
            start = max((at + 1 for at, number in enumerate(numbers) if number is None), default=0)
            names, values = [" ".join(line.fields[:start])], numbers[start:]
        if not words or len(values) not in (10, 11) or None in values or (named and len(values) != 10):
            raise bad_line(path, line, expected)
        for row in (row for name in names for row in _rows_named(name, index)):
            if not np.isnan(points[row]).all() and not np.array_equal(points[row], np.array(values[:10])):
                raise FacebenchError(
                    f"{path}, line {line.number}, gives {keys[row]} a second set of landmarks. Keep one."
                )
            points[row] = values[:10]
    if np.isnan(points).all():
        raise FacebenchError(
            f"{path} names none of the images: it has '{records[0].fields[0]}', and the source has "
            f"'{keys[0]}'. Its paths must end with the image's path inside the source."
        )
    return points.reshape(-1, 5, 2)


def _number(field: str) -> float | None:
    try:
        return float(field.replace(",", "."))
    except ValueError:
        return None


def _rows_named(name: str, index: NameIndex) -> list[int]:
    """Lists often carry leading folders from the machine that wrote them."""
    parts = name.replace("\\", "/").split("/")
    return next((rows for start in range(len(parts)) if (rows := index.find("/".join(parts[start:])))), [])
