"""Each item's nearest others, by the one search: over all pairs, or within cells that near pairs share."""

from collections.abc import Iterator

import numpy as np

from facebench.manifest.identities import places_in_runs
from facebench.runtime.progress import progress
from facebench.runtime.threads import in_threads
from facebench.scoring.contest import NO_PAIRS, Scored, joined
from facebench.scoring.search import TILE, Side, search

EXACT_UP_TO = 60_000  # items; above it, cells are quicker
CELL_ITEMS, MAX_CELL_ITEMS = 1500, 6000
MAX_PIVOTS = 2048
CELLS_AN_ITEM = (4, 2)  # in the first division, and in that of a cell which is still too large


class Nearest:
    """A contest for each probe's `count` highest scores that reach `floor`."""

    def __init__(self, probes: int, count: int, floor: float | np.ndarray) -> None:
        self._count, self._parts, self._held = count, [NO_PAIRS], 0
        self._floors = np.full(probes, floor, np.float64)

    def floors(self, rows: slice, mirrored: bool = False) -> np.ndarray:
        return self._floors[rows].copy()

    def add(self, pairs: Scored, mirrored: bool = False) -> None:
        self._parts.append(pairs)
        self._held += len(pairs.scores)
        if self._held > self._count * len(self._floors):
            self.pairs()

    def pairs(self) -> Scored:
        """By probe, best first; of equal scores, the lower candidate."""
        pairs = joined(self._parts)
        pairs = pairs.take(np.lexsort((pairs.second, -pairs.scores, pairs.first)))
        pairs = pairs.take((np.diff(pairs.first, prepend=-1) != 0) | (np.diff(pairs.second, prepend=-1) != 0))
        places = places_in_runs(pairs.first)
        last = pairs.take(places == self._count - 1)
        self._floors[last.first] = last.scores
        self._parts, self._held = [pairs.take(places < self._count)], 0
        return self._parts[0]


def nearest(
    probes: Side, candidates: Side | None, count: int, floor: float | np.ndarray, quiet: bool = False
) -> Scored:
    """By place in each side. Without candidates, among the probes."""
    contest = Nearest(len(probes), count, floor)
    if len(probes) and (candidates is None or len(candidates)):
        search(probes, candidates, [contest], quiet=quiet)
    return contest.pairs()


def nearest_in_cells(items: Side, people: np.ndarray, count: int, floor: float) -> Scored:
    """As `nearest` among the items, but a pair is seen only if it shares a person or a cell."""
    if len(items) <= EXACT_UP_TO:
        return nearest(items, None, count, floor)
    everyone, rng = np.arange(len(items), dtype=np.int32), np.random.default_rng(0)
    by_person = np.argsort(people, kind="stable").astype(np.int32)
    starts = np.flatnonzero(np.diff(people[by_person], prepend=-2))
    ends = starts[np.flatnonzero(np.diff(starts // (TILE // 2))) + 1]
    groups = [group for group in np.split(by_person, ends) if len(group) < len(items)]
    contest = Nearest(len(items), count, floor)

    def search_cell(cell: np.ndarray) -> Scored:
        found = nearest(Side(items.embeddings, items.rows[cell]), None, count, floors[cell], quiet=True)
        return Scored(found.scores, cell[found.first], cell[found.second])

    # A person's own images come first: they raise the floors, so that the other cells can be screened.
    for label, sets in (("Comparing within identities", groups), ("Comparing across identities", [everyone])):
        cells = [cell for one in sets for cell in _cells(items, one, rng)]
        floors = contest.floors(slice(None))
        with progress(label, len(cells)) as advance:
            for found in in_threads(search_cell, cells):
                contest.add(found)
                advance(1)
        nearest_so_far = contest.pairs()
    return nearest_so_far


def _cells(
    items: Side, members: np.ndarray, rng: np.random.Generator, depth: int = 0
) -> Iterator[np.ndarray]:
    """Each item joins the cells of its few nearest pivots, which are items drawn at random."""
    if len(members) <= MAX_CELL_ITEMS:
        yield np.sort(members)
        return
    shares = CELLS_AN_ITEM[depth > 0]
    drawn = rng.choice(members, min(MAX_PIVOTS, shares * len(members) // CELL_ITEMS), replace=False)
    mean = items.embeddings[items.rows[rng.choice(members, 1000)]].mean(0, dtype=np.float32)
    pivots = (items.embeddings[items.rows[drawn]] - mean).astype(np.float32)
    pivots /= np.maximum(np.linalg.norm(pivots, axis=1, keepdims=True), 1e-20)
    offsets = pivots @ mean

    def choose(block: np.ndarray) -> np.ndarray:
        scores = items.embeddings[items.rows[block]].astype(np.float32, copy=False) @ pivots.T - offsets
        choices = np.empty((len(block), shares), np.uint16)
        for choice in choices.T:
            choice[:] = scores.argmax(1)
            scores[np.arange(len(block)), choice] = -np.inf
        return choices

    choices = np.concatenate([*in_threads(choose, np.array_split(members, len(members) // TILE))]).ravel()
    order = np.argsort(choices, kind="stable")
    for cell in np.split(members[order // shares], np.flatnonzero(np.diff(choices[order])) + 1):
        if len(cell) < 0.75 * len(members):
            yield from _cells(items, cell, rng, depth + 1)
        else:  # items too alike for any pivot to part
            yield from np.array_split(cell, len(cell) // CELL_ITEMS)
