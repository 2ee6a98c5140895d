"""The one similarity search: every probe against every candidate, a tile at a time."""

from dataclasses import dataclass

import numpy as np

from facebench.runtime.progress import progress

TILE = 1024
# Unit vectors on this grid have products on a grid of 2^-52 and sums below 2, so float64 holds every
# partial sum exactly. Scores are then the same in any order of summation, on any machine, and a tie is a
# true tie. The rounding moves a cosine by about 1e-8.
GRID = 2.0**26


def unit_vectors(embeddings: np.ndarray) -> np.ndarray:
    """Normalised, in float64, on the grid. A zero vector stays zero."""
    vectors = embeddings.astype(np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    vectors /= np.where(lengths > 0, lengths, 1)
    vectors *= GRID
    np.rint(vectors, out=vectors)
    vectors /= GRID
    return vectors


class Highest:
    """The `count` highest of a stream of scores, in memory proportional to `count`."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._parts = [np.empty(0)]
        self._held = 0
        self.floor = -np.inf  # no score at or below this can change the result

    def add(self, scores: np.ndarray) -> None:
        self._parts.append(scores[scores > self.floor])
        self._held += len(self._parts[-1])
        if self._held > 1.5 * self._count:
            self._trim()

    def falling(self) -> np.ndarray:
        self._trim()
        return np.sort(self._parts[0])[::-1]

    def _trim(self) -> None:
        scores = np.concatenate(self._parts)
        if len(scores) > self._count:
            scores.partition(len(scores) - self._count)
            scores = scores[-self._count :].copy()
            self.floor = scores[0]
        self._parts, self._held = [scores], len(scores)


@dataclass(frozen=True)
class Comparison:
    genuine: np.ndarray  # every score of a same-person pair
    top_impostors: np.ndarray  # the highest scores of different-person pairs, falling
    best_mate: np.ndarray  # for each probe; -inf if it has none
    best_impostor: np.ndarray


def count_pairs(labels: np.ndarray, gallery_labels: np.ndarray | None = None) -> tuple[int, int]:
    """The numbers of genuine and impostor pairs that `compare` will score."""
    sizes = np.bincount(labels)
    if gallery_labels is None:
        genuine = int(sizes @ (sizes - 1)) // 2
        return genuine, len(labels) * (len(labels) - 1) // 2 - genuine
    genuine = int(sizes @ np.bincount(gallery_labels, minlength=len(sizes))[: len(sizes)])
    return genuine, len(labels) * len(gallery_labels) - genuine


def compare(
    probes: np.ndarray,
    labels: np.ndarray,
    keep: int,
    gallery: tuple[np.ndarray, np.ndarray] | None = None,
    tile: int = TILE,
) -> Comparison:
    """Probes against a gallery of (vectors, labels); without one, each unordered pair of probes once.

    Keeps the `keep` highest impostor scores. Fastest when the labels are sorted.
    """
    candidates, candidate_labels = gallery or (probes, labels)
    best_mate, best_impostor = np.full((2, len(probes)), -np.inf)
    genuine, impostors = [np.empty(0)], Highest(keep)
    buffer = np.empty(min(tile, len(probes)) * min(tile, len(candidates)))

    def raise_best(best: np.ndarray, scores: np.ndarray, rows: slice, columns: slice) -> None:
        np.maximum(best[rows], scores.max(1), out=best[rows])
        if gallery is None:
            np.maximum(best[columns], scores.max(0), out=best[columns])

    with progress("Comparing", len(probes)) as advance:
        for top in range(0, len(probes), tile):
            rows = slice(top, top + tile)
            # Without a gallery only the lower triangle is scored.
            for left in range(0, len(candidates) if gallery else top + 1, tile):
                columns = slice(left, left + tile)
                mine, theirs = labels[rows], candidate_labels[columns]
                scores = buffer[: len(mine) * len(theirs)].reshape(len(mine), len(theirs))
                np.matmul(probes[rows], candidates[columns].T, out=scores)
                if gallery is None and left == top:
                    np.copyto(scores, -np.inf, where=~np.tri(len(mine), k=-1, dtype=bool))
                if mine.min() <= theirs.max() and theirs.min() <= mine.max():
                    same = mine[:, None] == theirs
                    mates = scores[same]
                    genuine.append(mates[mates > -np.inf])
                    raise_best(best_mate, np.where(same, scores, -np.inf), rows, columns)
                    scores[same] = -np.inf
                raise_best(best_impostor, scores, rows, columns)
                impostors.add(scores)
            advance(len(labels[rows]))
    return Comparison(np.concatenate(genuine), impostors.falling(), best_mate, best_impostor)
