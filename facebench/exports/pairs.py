"""Ten folds of verification pairs. Each has as many matched as mismatched, and people of its own."""

import csv
import io
import math
import pickle
import random
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.runtime.ordering import seeded_order, stable_order

FOLDS = 10
DEFAULT_PAIRS = 6000
MAX_PAIRS = 10_000_000

Pair = tuple[int, int]


def draw_pairs(
    rows: np.ndarray, labels: np.ndarray, count: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers (count, 2), and whether each pair is one person. `labels` are those of `rows`."""
    order = stable_order(labels)
    people = np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)
    people = [people[at] for at in seeded_order(len(people), seed, 0)]
    # Dealt out richest first, so that every fold has enough of both kinds.
    people.sort(key=len, reverse=True)
    folds = [people[fold::FOLDS] for fold in range(FOLDS)]
    most = 2 * FOLDS * min(map(_capacity, folds))
    if not most:
        raise FacebenchError(
            f"Ten folds with no person in common need 20 identities, 10 of them with two distinct images; "
            f"these rows have {len(people):,} and {sum(len(images) > 1 for images in people):,}. Give more."
        )
    if count is None:
        count = min(DEFAULT_PAIRS, most)
    if count > most or count % (2 * FOLDS):
        nearest = min(most, max(1, round(count / (2 * FOLDS))) * 2 * FOLDS)
        raise FacebenchError(
            f"--pairs must be a multiple of 20, and these rows can supply {most:,}. "
            f"The nearest possible: --pairs {nearest}."
        )
    each = count // (2 * FOLDS)
    # random() alone gives the same numbers in every Python.
    uniform = random.Random(seed).random
    pairs = [
        pair
        for fold in folds
        for kind in (_matched, _mismatched)
        for pair in islice(kind(fold, uniform), each)
    ]
    return np.array(pairs), np.tile(np.repeat([True, False], each), FOLDS)


def _capacity(people: list[np.ndarray]) -> int:
    matched = sum(len(images) * (len(images) - 1) // 2 for images in people)
    total = sum(map(len, people))
    return min(matched, total * (total - 1) // 2 - matched)


def _shuffled(count: int, uniform: Callable[[], float]) -> Iterator[int]:
    """0 to count - 1 in random order, with memory only for those drawn."""
    moved: dict[int, int] = {}
    for front in range(count):
        at = front + int(uniform() * (count - front))
        yield moved.get(at, at)
        moved[at] = moved.pop(front, front)


def _distinct_pairs(count: int, uniform: Callable[[], float]) -> Iterator[Pair]:
    """Every two of 0 to count - 1, in random order."""
    for number in _shuffled(count * (count - 1) // 2, uniform):
        second = (1 + math.isqrt(1 + 8 * number)) // 2
        yield number - second * (second - 1) // 2, second


def _in_turns(streams: Iterable[Iterator[Pair]]) -> Iterator[Pair]:
    while streams:
        unspent = []
        for stream in streams:
            if (pair := next(stream, None)) is not None:
                unspent.append(stream)
                yield pair
        streams = unspent


def _matched(people: list[np.ndarray], uniform: Callable[[], float]) -> Iterator[Pair]:
    """Each person gets a pair before any gets another, so that the most photographed do not dominate."""

    def within(images: np.ndarray) -> Iterator[Pair]:
        return ((images[a], images[b]) for a, b in _distinct_pairs(len(images), uniform))

    return _in_turns(within(people[at]) for at in _shuffled(len(people), uniform))


def _mismatched(people: list[np.ndarray], uniform: Callable[[], float]) -> Iterator[Pair]:
    """Likewise, each two people get a pair before any get another."""

    def between(first: np.ndarray, second: np.ndarray) -> Iterator[Pair]:
        for number in _shuffled(len(first) * len(second), uniform):
            yield first[number % len(first)], second[number // len(first)]

    return _in_turns((between(people[a], people[b]) for a, b in _distinct_pairs(len(people), uniform)))


def as_text(keys: list[str], same: np.ndarray) -> bytes:
    """KEY, KEY and 1 or 0, between tabs. A key that could pass for a number or a formula starts with ./"""
    keys = [key if re.match(r"\w", key) and not key.isdecimal() else "./" + key for key in keys]
    if broken := next((key for key in keys if re.search(r"[\r\n\0]|\s$", key)), None):
        raise FacebenchError(f"The key {broken!r} cannot stand in a line of text. Use --format bin.")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        zip(keys[::2], keys[1::2], same.astype(int), strict=True)
    )
    return text.getvalue().encode()


def as_bin(reader: ImageReader, pairs: np.ndarray, same: np.ndarray) -> bytes:
    needed, positions = np.unique(pairs.ravel(), return_inverse=True)
    images = list(reader.read(needed))
    return pickle.dumps(([images[at] for at in positions], same.tolist()), protocol=4)
