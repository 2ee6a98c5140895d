"""The one reader of text lists, however they were saved."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError

MAX_LIST_BYTES = 4 << 30
SEPARATORS = "\t;,|"
SAMPLE_LINES = 200
BLOCK_CHARACTERS = 8 << 20
MAX_LINE_CHARACTERS = 1 << 20


class Line(NamedTuple):
    number: int
    fields: list[str]


@dataclass(frozen=True)
class Block:
    """A run of lines that are not blank or # comments."""

    numbers: np.ndarray
    lines: pa.Array
    cells: pa.ListArray  # trimmed; empty ones keep their places
    separator: str

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.numbers[rows], self.lines[rows], self.cells[rows], self.separator)

    def column(self, position: int) -> pa.Array:
        """Null where a line is too short."""
        starts = self.cells.offsets.to_numpy()
        return self.cells.values.take(pa.array(starts[:-1] + position, mask=np.diff(starts) <= position))

    def line(self, row: int) -> Line:
        return Line(int(self.numbers[row]), [cell for cell in self.cells[row].as_py() if cell])


def check_list(path: Path) -> Path:
    if not path.is_file():
        raise FacebenchError(f"The list {path} {'is a folder' if path.is_dir() else 'does not exist'}.")
    if path.stat().st_size > MAX_LIST_BYTES:
        raise FacebenchError(f"{path} is larger than the {MAX_LIST_BYTES >> 30} GiB that a list may be.")
    return path


def read_blocks(path: Path, *, split_on_spaces: bool = True) -> Iterator[Block]:
    separator, lines_before = None, 0
    for text in _texts(check_list(path)):
        lines = pc.utf8_trim(pc.split_pattern(text, "\n").values, " ")
        filled = pc.match_substring_regex(lines, rf'[^\s"{SEPARATORS}]')
        rows = np.flatnonzero(pc.and_not(filled, pc.starts_with(lines, "#")))
        numbers, lines_before = rows + lines_before + 1, lines_before + len(lines) - 1
        if len(lines := lines.take(rows)):
            separator = separator or _separator(lines[:SAMPLE_LINES].to_pylist(), split_on_spaces)
            yield Block(numbers, lines, _cells(lines, separator, path, numbers), separator)
    if separator is None:
        raise FacebenchError(f"The list {path} is empty.")


def _texts(path: Path) -> Iterator[pa.Array]:
    """Whole lines, some megabytes at a time."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            while text := file.read(BLOCK_CHARACTERS):
                text += (rest := file.readline(MAX_LINE_CHARACTERS))
                if "\0" in text:  # UTF-16 without its mark, or no text at all
                    raise UnicodeError
                if len(rest) == MAX_LINE_CHARACTERS:
                    raise FacebenchError(f"{path} has a line of over a million characters, and is no list.")
                yield pa.array([text])
    except UnicodeError:
        raise FacebenchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _separator(sample: list[str], split_on_spaces: bool) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample]
    usual = (mark for mark in SEPARATORS if 2 * sum(mark in line for line in unquoted) >= len(sample))
    return next(usual, " " if split_on_spaces else "\t")


def _cells(lines: pa.Array, separator: str, path: Path, numbers: np.ndarray) -> pa.ListArray:
    if not pc.any(pc.match_substring(lines, '"')).as_py():
        spaced = separator == " "
        cells = (
            pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
            if spaced
            else pc.split_pattern(lines, separator)
        )
    else:
        rows = []
        for number, line in zip(numbers, lines.to_pylist(), strict=True):
            line = line.replace("\t", " ").strip() if separator == " " else line
            try:
                rows.append(next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True)))
            except csv.Error as error:
                raise FacebenchError(f"{path}, line {number}, is not a row of a list: {error}.") from None
            if rows[-1][-1].endswith("\n"):
                raise FacebenchError(
                    f"{path}, line {number}, opens a quote that it does not close. A cell cannot span lines."
                )
        cells = pa.array(rows, pa.list_(pa.string()))
    return pa.ListArray.from_arrays(cells.offsets, pc.utf8_trim_whitespace(cells.values))


def read_lines(path: Path, *, split_on_spaces: bool = True) -> list[Line]:
    """The non-empty fields of each line."""
    lines = [
        Line(number, fields)
        for block in read_blocks(path, split_on_spaces=split_on_spaces)
        for number, cells in zip(block.numbers.tolist(), block.cells.to_pylist(), strict=True)
        if (fields := [cell for cell in cells if cell])
    ]
    if not lines:
        raise FacebenchError(f"The list {path} is empty.")
    return lines


def refuse_hidden_rows(path: Path, is_data: Callable[[list[str]], bool]) -> None:
    """For lists that must lose no row: one whose first cell starts with # would pass for a comment."""
    for text in _texts(check_list(path)):
        for line in re.findall(r"(?m)^ *(#[^#\s].*)", text[0].as_py()):
            if is_data(re.split(rf"\s*[{SEPARATORS}]\s*", line.strip())) or is_data(line.split()):
                raise FacebenchError(
                    f"In {path}, '{line[:120]}' may be a row or a comment. Put a space after the # of a "
                    "comment, and ./ before that of a name."
                )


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
