"""Rank-k rates, from each trial's rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from facebench.scoring.figure import Figure, Items
from facebench.scoring.resampling import shaken


@dataclass(frozen=True)
class Identification:
    """A trial is a probe, a mate in the gallery, and that mate's rank. Its items' units are identities."""

    items: Items
    probes: np.ndarray
    ranks: np.ndarray
    gallery: int
    obstacle: str | None = None  # why no rank would mean anything

    def figures(self, ranks: Sequence[int] = (1,)) -> list[Figure]:
        return [self._rate(f"rank{k}", k, *subset) for k in ranks for subset in self._subsets()]

    def per_identity(self) -> list[Figure]:
        """Rank-1 with each identity counting once, however many trials it has."""
        return [self._rate("rank1_per_identity", 1, *subset, balanced=True) for subset in self._subsets()]

    def _subsets(self) -> list[tuple[str, np.ndarray | slice]]:
        return self.items.subsets(self.probes, self.probes)

    def _rate(
        self, metric: str, rank: int, group: str, places: np.ndarray | slice, balanced: bool = False
    ) -> Figure:
        probes, hits = self.probes[places], self.ranks[places] <= rank
        details: dict[str, Any] = {
            "rule": "ties miss",
            "probes": len(hits),
            "hits": int(hits.sum()),
            "gallery": self.gallery,
        }
        if reason := (self.obstacle if len(hits) else "no image has a mate"):
            return Figure(metric, None, None, group, details | {"reason": reason})
        value, weights = details["hits"] / len(hits), None
        if balanced:
            _, people, sizes = np.unique(
                self.items.units.of_item[probes], return_inverse=True, return_counts=True
            )
            value, weights = float(np.mean(np.bincount(people, hits) / sizes)), 1 / sizes[people]
            details["identities"] = len(sizes)
        return Figure(
            metric, value, None, group, details, partial(self._replicates, value, hits, probes, weights)
        )

    def _replicates(
        self, value: float, hits: np.ndarray, probes: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray | None:
        noise = self.items.units.noise(hits, probes, weights=weights)
        return None if noise is None else shaken(value, noise)
