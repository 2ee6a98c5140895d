"""Pair lists: LFW's `name n1 n2` for one person and `name1 n1 name2 n2` for two; or `key key 1|0`."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facebench.errors import FacebenchError
from facebench.sources.lists import Line, bad_line, read_lines, skip_titles

DEFAULT_FOLDS = 10
MAX_TITLE_LINES = 5


@dataclass(frozen=True)
class PairList:
    images: list[tuple[str, str]]  # keys; or PERSON/PERSON_0001, with no extension
    by_key: bool
    same: np.ndarray
    folds: np.ndarray
    line_numbers: list[int]


def read_pair_list(path: Path) -> PairList:
    expected = "'name n1 n2', 'name1 n1 name2 n2' or 'key1 key2 1' (0 for two people)"
    every_line = read_lines(path)
    has_header = any(_is_header(line.fields) for line in every_line[:MAX_TITLE_LINES])
    lines = skip_titles(every_line, _is_header if has_header else _resembles_pair)
    header = [int(field) for field in lines.pop(0).fields] if has_header else []
    if not lines:
        raise bad_line(path, every_line[0], expected)
    if by_key := _names_keys(lines[0].fields):
        if odd := next((line for line in lines if not _names_keys(line.fields)), None):
            raise bad_line(path, odd, expected)
        images = [(first.removeprefix("./"), second.removeprefix("./")) for _, (first, second, _) in lines]
        same = np.array([line.fields[2][0] == "1" for line in lines])
    else:
        images = [_images(path, line, expected) for line in lines]
        same = np.array([len(line.fields) == 3 for line in lines])

    count, each = header if len(header) == 2 else (DEFAULT_FOLDS, 0)
    promised = count * each if len(header) == 2 else sum(header)
    if header and not same.sum() == (~same).sum() == promised:
        raise FacebenchError(
            f"{path} has {same.sum():,} matched and {(~same).sum():,} mismatched pairs, but its "
            f"header promises {promised:,} of each. Restore the lost lines, or correct the header."
        )
    if same.all() or not same.any():
        raise FacebenchError(f"{path} needs both matched and mismatched pairs, and has only one kind.")
    return PairList(images, by_key, same, _folds(same, max(count, 1)), [line.number for line in lines])


def _is_number(field: str) -> bool:
    return field.isdecimal() and len(field) < 12


def _names_keys(fields: list[str]) -> bool:
    return len(fields) == 3 and fields[2] in ("0", "1", "0.0", "1.0") and not _is_number(fields[1])


def _is_header(fields: list[str]) -> bool:
    return len(fields) <= 2 and all(map(_is_number, fields))


def _resembles_pair(fields: list[str]) -> bool:
    """Looser than a pair, so that with no header to check the count, no damaged line passes as a title."""
    return any(map(_is_number, fields[1:])) or sum(bool(re.search(r"\w[/.]\w", f)) for f in fields[:2]) == 2


def _images(path: Path, line: Line, expected: str) -> tuple[str, str]:
    fields = line.fields
    if len(fields) == 3:
        fields = [*fields[:2], fields[0], fields[2]]
    if len(fields) != 4 or not (_is_number(fields[1]) and _is_number(fields[3])):
        raise bad_line(path, line, expected)
    first, second = (f"{name}/{name}_{int(number):04d}" for name, number in (fields[:2], fields[2:]))
    return first, second


def _folds(same: np.ndarray, count: int) -> np.ndarray:
    """Consecutive runs of lines. In a list that is sorted by kind, consecutive runs of each kind."""
    folds = _runs(len(same), count)
    if any(len(np.unique(same[folds == fold])) < 2 for fold in range(count)):
        for kind in (same, ~same):
            folds[kind] = _runs(int(kind.sum()), count)
    return folds


def _runs(length: int, count: int) -> np.ndarray:
    return np.repeat(np.arange(count), length // count + (np.arange(count) < length % count))
