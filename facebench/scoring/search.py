"""The one similarity search: every probe against every candidate, a tile at a time.

Only scores that reach a contest's floors can change its result. Where few do, a product in low precision
finds every score that could, and just those are computed exactly. So the result is that of exact scores.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from threading import Lock

import numpy as np

from facebench.runtime.progress import progress
from facebench.runtime.threads import in_threads
from facebench.scoring.contest import NO_PAIRS, Contender, Scored, joined
from facebench.scoring.screening import Screen, choose_screen
from facebench.scoring.vectors import pair_scores, unit_vectors

TILE = 1024
PROBE_TILES = 4  # a tile is this many times as tall as it is wide
# Where more than this share of a tile's scores matter, the exact product is quicker than screening.
SCREEN_BELOW = 1 / 150


@dataclass(frozen=True)
class Side:
    """Probes or candidates: some `rows` of embeddings, which are never copied whole."""

    embeddings: np.ndarray
    rows: np.ndarray
    labels: np.ndarray | None = None  # pairs with equal labels are genuine, and no part of a search

    def __len__(self) -> int:
        return len(self.rows)

    def raw(self, places: slice) -> np.ndarray:
        return self.embeddings.take(self.rows[places], 0)


def search(
    probes: Side,
    candidates: Side | None,
    contests: Sequence[Contender],
    tile: int = TILE,
    quiet: bool = False,
) -> None:
    """Feeds the contests impostors, by place in each side. Without candidates, the probes' own pairs."""
    mutual, candidates = candidates is None, probes if candidates is None else candidates
    vectors = unit_vectors(probes.raw(slice(None)))
    screen = choose_screen(vectors, len(probes) * len(candidates) // (1 + mutual))
    height, feeding = tile * (1 if mutual else PROBE_TILES), Lock()
    share = float(any(contest.floors(slice(None)).min() == -np.inf for contest in contests))

    def sweep(left: int) -> int:
        """Floors only rise, so one that another thread has since raised lets through more, never less."""
        nonlocal share
        columns = slice(left, left + tile)
        block = _Block(candidates.raw(columns), screen)
        for top in range(left if mutual else 0, len(probes), height):
            rows = slice(top, top + height)
            floors = [np.min([contest.floors(rows) for contest in contests], 0)]
            # Among the probes' own pairs, a candidate is a probe too.
            if mutual and (own := np.min([c.floors(columns, True) for c in contests], 0)).min() < np.inf:
                floors.append(own)
            found = block.reaching(vectors, rows, floors, screened=share < SCREEN_BELOW)
            share = sum(len(pairs.scores) for pairs in found) / len(floors[0]) / block.count
            for is_mirror, (scores, first, second) in enumerate(found):
                pairs = Scored(scores, first + (top, left)[is_mirror], second + (left, top)[is_mirror])
                if mutual and top == left:
                    pairs = pairs.take(first < second if is_mirror else first > second)
                if probes.labels is not None and candidates.labels is not None:
                    pairs = pairs.take(probes.labels[pairs.first] != candidates.labels[pairs.second])
                with feeding:
                    for contest in contests:
                        contest.add(pairs, bool(is_mirror))
        return block.count

    with nullcontext(lambda _: None) if quiet else progress("Comparing", len(candidates)) as advance:
        advance(sweep(0))  # alone, because every score is held until there are floors
        for count in in_threads(sweep, range(tile, len(candidates), tile)):
            advance(count)


class _Block:
    """A tile's candidates."""

    def __init__(self, embeddings: np.ndarray, screen: Screen) -> None:
        self._embeddings, self._screen, self.count = embeddings, screen, len(embeddings)
        self._exact: np.ndarray | None = None
        self._rough = screen.rough(embeddings)

    def reaching(
        self, probes: np.ndarray, rows: slice, floors: list[np.ndarray], screened: bool
    ) -> list[Scored]:
        """The pairs that reach their row's floor; then, mirrored, those that reach their column's."""
        if screened:
            scores = self._screen.scores(rows, self._rough)
            places = [
                _reaching(side, self._screen.lowered(floor, self._rough))
                for side, floor in zip((scores, scores.T), floors, strict=False)
            ]
            if sum(len(first) for first, _ in places) < 4 * SCREEN_BELOW * scores.size:
                found = [
                    Scored(self._rescore(probes[rows], *(pair[::-1] if is_mirror else pair)), *pair)
                    for is_mirror, pair in enumerate(places)
                ]
                return [p.take(p.scores >= floor[p.first]) for p, floor in zip(found, floors, strict=True)]
        if self._exact is None:
            self._exact = unit_vectors(self._embeddings)
        scores = probes[rows] @ self._exact.T
        sides = zip((scores, scores.T), floors, strict=False)
        return [Scored(side[pair], *pair) for side, floor in sides for pair in [_reaching(side, floor)]]

    def _rescore(self, probes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self._exact is not None:
            return pair_scores(probes, self._exact, first, second)
        needed, second = np.unique(second, return_inverse=True)
        return pair_scores(probes, unit_vectors(self._embeddings[needed]), first, second)


def _reaching(scores: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    live = np.flatnonzero(scores.max(1) >= floors).astype(np.int32)
    if 2 * len(live) > len(scores):
        rows, columns = np.divmod(np.flatnonzero(scores >= floors[:, None]), scores.shape[1])
        return rows.astype(np.int32), columns.astype(np.int32)
    rows, columns = np.divmod(np.flatnonzero(scores[live] >= floors[live, None]), scores.shape[1])
    return live[rows], columns.astype(np.int32)


def genuine_pairs(probes: Side, candidates: Side | None, tile: int = TILE // 4) -> Scored:
    """Every pair with equal labels, by place in each side. Without candidates, each pair of probes once."""
    mutual, candidates = candidates is None, probes if candidates is None else candidates
    assert probes.labels is not None and candidates.labels is not None
    mine, theirs = (
        np.argsort(labels, kind="stable").astype(np.int32) for labels in (probes.labels, candidates.labels)
    )
    sorted_labels, parts = candidates.labels[theirs], [NO_PAIRS]
    for top in range(0, len(mine), tile):
        rows = mine[top : top + tile]
        labels, vectors = probes.labels[rows], unit_vectors(probes.embeddings[probes.rows[rows]])
        start, stop = np.searchsorted(sorted_labels, [labels[0], labels[-1] + 1])
        stop = min(stop, top + tile) if mutual else stop
        for left in range(start, stop, 4 * tile):
            columns = theirs[left : min(left + 4 * tile, stop)]
            same = labels[:, None] == candidates.labels[columns]
            first, second = np.nonzero(same & (rows[:, None] > columns) if mutual else same)
            scores = vectors @ unit_vectors(candidates.embeddings[candidates.rows[columns]]).T
            parts.append(Scored(scores[first, second], rows[first], columns[second]))
    return joined(parts)
