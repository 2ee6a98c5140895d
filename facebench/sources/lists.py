"""The one reader of text lists, however they were saved."""

import csv
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from facebench.errors import FacebenchError

MAX_LIST_BYTES = 4 << 30
SEPARATORS = "\t;,|"
SAMPLE_LINES = 200


class Line(NamedTuple):
    number: int
    fields: list[str]


def read_lines(path: Path, *, split_on_spaces: bool = True) -> list[Line]:
    """The non-empty fields of each line that is not blank or a # comment."""
    if not path.is_file():
        raise FacebenchError(f"The list {path} {'is a folder' if path.is_dir() else 'does not exist'}.")
    if path.stat().st_size > MAX_LIST_BYTES:
        raise FacebenchError(f"{path} is larger than the {MAX_LIST_BYTES >> 30} GiB that a list may be.")
    try:
        texts = [text.strip(" ") for text in path.read_text(encoding="utf-8-sig").split("\n")]
    except UnicodeDecodeError:
        raise FacebenchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    numbered = [(number, text) for number, text in enumerate(texts, 1) if text.strip() and text[0] != "#"]
    sample = [text for _, text in numbered[:SAMPLE_LINES]]
    separator = next((mark for mark in SEPARATORS if 2 * sum(mark in t for t in sample) >= len(sample)), None)
    lines = []
    for number, text in numbered:
        if separator is None and split_on_spaces:
            text = text.replace("\t", " ")
        mark = separator or (" " if split_on_spaces else "\t")
        try:
            cells = next(csv.reader([text], delimiter=mark, skipinitialspace=True))
        except csv.Error as error:
            raise FacebenchError(f"{path}, line {number}, is not a row of a list: {error}.") from None
        if fields := [cell.strip() for cell in cells if cell.strip()]:
            lines.append(Line(number, fields))
    if not lines:
        raise FacebenchError(f"The list {path} is empty.")
    return lines


def skip_titles(lines: list[Line], is_data: Callable[[list[str]], bool]) -> list[Line]:
    """Everything from the first line that looks like data."""
    start = next((index for index, line in enumerate(lines) if is_data(line.fields)), len(lines))
    return lines[start:]


def bad_line(path: Path, line: Line, expected: str) -> FacebenchError:
    return FacebenchError(
        f"{path}, line {line.number}: expected {expected}, but found '{' '.join(line.fields)[:120]}'."
    )


class NameIndex:
    """Finds a listed name among a dataset's: as spelt, or else ignoring case and Unicode composition."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(name, []).append(position)
            self._folded.setdefault(_fold(name), []).append(position)

    def find(self, name: str) -> list[int]:
        return self._exact.get(name) or self._folded.get(_fold(name), [])


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
