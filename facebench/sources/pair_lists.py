"""Pair lists: LFW's `name n1 n2` and `name1 n1 name2 n2`; `key key 1|0`; or CALFW's two lines a pair."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facebench.errors import FacebenchError
from facebench.sources.lists import Line, bad_line, read_lines, refuse_hidden_rows, skip_titles
from facebench.sources.pair_tables import LABELS, MAX_TITLE_LINES, read_pair_table
from facebench.sources.tree import IMAGE_SUFFIXES

DEFAULT_FOLDS = 10


@dataclass(frozen=True)
class PairList:
    images: list[tuple[str, str]]  # keys; or PERSON/PERSON_0001, with no extension
    same: np.ndarray
    folds: np.ndarray
    line_numbers: list[int]  # of each image


def read_pair_list(path: Path) -> PairList:
    expected = "'name n1 n2', 'name1 n1 name2 n2' or 'key1 key2 1' (0 for two people)"
    refuse_hidden_rows(path, _holds_keys)
    if table := read_pair_table(path):
        images, same = _keyed(table.lines)
        folds = (
            _folds(same, DEFAULT_FOLDS)
            if table.folds is None
            else numbered_folds(path, table.lines, table.folds)
        )
        return PairList(
            images, of_both_kinds(path, same), folds, [line.number for line in table.lines for _ in range(2)]
        )

    every_line = read_lines(path)
    has_header = any(_is_header(line.fields) for line in every_line[:MAX_TITLE_LINES])
    lines = skip_titles(every_line, _is_header if has_header else _resembles_pair)
    header = [int(field) for field in lines.pop(0).fields] if has_header else []
    if not lines:
        raise bad_line(path, every_line[0], expected)
    numbers = [line.number for line in lines for _ in range(2)]
    if not header and sum(_names_one_image(line.fields) for line in lines) > len(lines) / 2:
        (images, same), numbers = _two_lines_a_pair(path, lines), numbers[::2]
    elif _names_keys(lines[0].fields):
        if odd := next((line for line in lines if not _names_keys(line.fields)), None):
            raise bad_line(path, odd, expected)
        images, same = _keyed(lines)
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
    if not header and all(all(map(_is_number, line.fields)) for line in lines):
        raise FacebenchError(
            f"{path} holds only numbers. If they are keys, add the header image1,image2,label."
        )
    return PairList(images, of_both_kinds(path, same), _folds(same, max(count, 1)), numbers)


def of_both_kinds(path: Path, same: np.ndarray) -> np.ndarray:
    if same.all() or not same.any():
        raise FacebenchError(f"{path} needs both matched and mismatched pairs, and has only one kind.")
    return same


def numbered_folds(path: Path, lines: list[Line], folds: list[str]) -> np.ndarray:
    """From 0, for a list that names each line's fold."""
    for line, fold in zip(lines, folds, strict=True):
        if not _is_number(fold.removesuffix(".0")):
            raise FacebenchError(
                f"{path}, line {line.number}: the fold must be a whole number, not '{fold[:40]}'."
            )
    return np.unique([int(fold.removesuffix(".0")) for fold in folds], return_inverse=True)[1]


def _keyed(lines: list[Line]) -> tuple[list[tuple[str, str]], np.ndarray]:
    images = [(first.removeprefix("./"), second.removeprefix("./")) for _, (first, second, _) in lines]
    return images, np.array([LABELS[line.fields[2].lower()] for line in lines])


def _is_number(field: str) -> bool:
    return field.isdecimal() and len(field) < 12


def _names_keys(fields: list[str]) -> bool:
    return len(fields) == 3 and fields[2].lower() in LABELS and not _is_number(fields[1])


def _holds_keys(fields: list[str]) -> bool:
    """Among any other columns."""
    paths = sum(bool(re.search(r"[/.]\w", field)) for field in fields)
    return _names_keys(fields) or (paths >= 2 and any(field.lower() in LABELS for field in fields))


def _names_one_image(fields: list[str]) -> bool:
    return (
        len(fields) >= 2
        and fields[-2].lower().endswith(IMAGE_SUFFIXES)
        and _is_number(fields[-1])
        and not any(field.lower().endswith(IMAGE_SUFFIXES) or _is_number(field) for field in fields[:-2])
    )


def _two_lines_a_pair(path: Path, lines: list[Line]) -> tuple[list[tuple[str, str]], np.ndarray]:
    if odd := next((line for line in lines if not _names_one_image(line.fields)), None):
        raise bad_line(path, odd, "an image and a label, which is 0 for two people")
    names, labels = [" ".join(line.fields[:-1]) for line in lines], [int(line.fields[-1]) for line in lines]
    for at in range(0, len(lines), 2):
        if labels[at : at + 2] != [labels[at]] * 2:
            raise FacebenchError(
                f"{path}, line {lines[at].number}, starts a pair, and no next line has its label. "
                "Restore the lost line."
            )
    return list(zip(names[::2], names[1::2], strict=True)), np.array(labels[::2]) != 0


def _is_header(fields: list[str]) -> bool:
    return len(fields) <= 2 and all(map(_is_number, fields))


def _resembles_pair(fields: list[str]) -> bool:
    """Looser than a pair, so that with no header to check the count, no damaged line passes as a title."""
    if _names_keys(fields):
        return True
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
    folds = consecutive_folds(len(same), count)
    if any(len(np.unique(same[folds == fold])) < 2 for fold in range(count)):
        for kind in (same, ~same):
            folds[kind] = consecutive_folds(int(kind.sum()), count)
    return folds


def consecutive_folds(length: int, count: int) -> np.ndarray:
    return np.repeat(np.arange(count), length // count + (np.arange(count) < length % count))
