"""A manifest's embeddings, and how each stands to the rest of its identity."""

from functools import cached_property

import numpy as np

from facebench.curation.calibration import Impostors, sampled
from facebench.scoring.vectors import lengths_of, pool

ROWS_AT_ONCE = 4096
MATCH_RATE = 1e-4  # of impostors, that pass for a match
STRANGER_RATE = 1e-2  # and that are not ruled out


class Faces:
    """`embeddings` are those of the manifest's `rows`, and are normalised in place."""

    def __init__(self, embeddings: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
        embeddings /= lengths_of(embeddings)[:, None]
        self.vectors, self._rows, self._labels = embeddings.astype(np.float32, copy=False), rows, labels
        self.place_of = np.full(len(labels), -1, np.int32)
        self.place_of[rows] = np.arange(len(rows))

    def of(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.vectors[self.place_of[rows]])

    def sums(self, rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return pool(self.vectors, self.place_of[rows], groups, np.ones(len(rows)), count)

    def centres(self, rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        sums = self.sums(rows, groups, count)
        sums /= lengths_of(sums)[:, None]
        return sums

    def fit(self, rows: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Each labelled row's cosine with the mean of its identity's other `members`; NaN if it has none."""
        present, groups = np.unique(self._labels[rows], return_inverse=True)
        sums = self.sums(rows[members], groups[members], len(present))
        dots = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            dots[part] = np.vecdot(self.of(rows[part]), sums[groups[part]])
        squares = np.vecdot(sums, sums)[groups] - members * (2 * dots - 1)
        others = np.bincount(groups, members)[groups] - members
        return np.where(others > 0, (dots - members) / np.sqrt(np.maximum(squares, 1e-6)), np.nan).clip(-1, 1)

    @cached_property
    def impostors(self) -> Impostors | None:
        """Of an image against another identity's mean. None if there are too few."""
        rows = self._rows[self._labels[self._rows] >= 0]
        present, groups = np.unique(self._labels[rows], return_inverse=True)
        people, probes = sampled(len(present)), sampled(len(rows))
        chosen = np.isin(groups, people)
        scores = (
            self.of(rows[probes])
            @ self.centres(rows[chosen], people.searchsorted(groups[chosen]), len(people)).T
        )
        return Impostors.fit(scores[groups[probes, None] != people], len(present))

    @cached_property
    def typical_cosine(self) -> float:
        vectors = self.vectors[sampled(len(self.vectors))[:500]]
        return float(np.median(vectors @ vectors.T)) if len(vectors) > 2 else 0.0
