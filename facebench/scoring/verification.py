"""TAR@FAR, from every genuine score and the highest impostor scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from facebench.errors import FacebenchError
from facebench.scoring.contest import Scored
from facebench.scoring.figure import ALL, Figure, Items
from facebench.scoring.resampling import shaken
from facebench.scoring.rules import RULES, Cut, Roc, counts_at, wanted_false_accepts, without_ties
from facebench.scoring.vectors import tally

MAX_KEPT_SCORES = 200_000_000
SAMPLED_SCORES = 100_000
# The scores from which the tail's slope is taken, to go above the highest impostor.
TAIL_SCORES = 20


def impostors_to_keep(fars: Sequence[float], rule: str, impostor_pairs: int) -> int:
    """More than may be accepted: an interval looks past them, and the nearest rule up to twice as far."""
    allowed = math.floor(wanted_false_accepts(max(fars), impostor_pairs))
    needed = (2 if rule == "nearest" else 1) * allowed + 4
    if min(needed, impostor_pairs) > MAX_KEPT_SCORES + 4:
        raise FacebenchError(
            f"FAR {max(fars):g} of {impostor_pairs:,} impostor pairs is more than the {MAX_KEPT_SCORES:,} "
            "scores that may be held. Ask only for lower --far values, or score a split's test rows."
        )
    return max(needed, min(allowed + allowed // 4 + min(3 * allowed, 30_000) + 100, MAX_KEPT_SCORES))


@dataclass(frozen=True)
class Impostors:
    highest: Scored  # in any order
    count: int
    pairs_of_item: np.ndarray  # in how many impostor pairs each item is
    pairs_of_group: np.ndarray | None
    sample: np.ndarray  # of all the scores, for a histogram
    ties_left_out: int = 0
    shown: np.ndarray | None = None  # where `highest.second` is no item: the image that it was matched with


@dataclass(frozen=True)
class Verification:
    items: Items
    genuine: Scored
    impostors: Impostors

    @classmethod
    def of_list(cls, items: Items, pairs: Scored, same: np.ndarray, keep: int) -> "Verification":
        """Holds at least the `keep` highest impostors."""
        step = slice(None, None, len(same) // SAMPLED_SCORES + 1)
        genuine, sample = pairs.take(same), pairs.scores[step][~same[step]]
        count = len(same) - len(genuine.scores)
        # A floor from the sample, five deviations too low, is far quicker to find than the true one.
        expected = keep * len(sample) / max(count, 1)
        place = len(sample) - math.ceil(expected + 5 * math.sqrt(expected)) - 5
        floor = np.partition(sample, place)[place] if place > 0 else -np.inf
        if len((highest := pairs.take((pairs.scores >= floor) & ~same)).scores) < min(keep, count):
            highest = pairs.take(~same)
        pairs_of_item = sum(
            sign * tally(side, len(items.rows))
            for sign, some in ((1, pairs), (-1, genuine))
            for side in (some.first, some.second)
        )
        by_group = items.count_by_group(pairs.first, pairs.second, ~same)
        return cls(items, genuine, Impostors(highest, count, np.asarray(pairs_of_item), by_group, sample))

    @cached_property
    def roc(self) -> Roc:
        impostors = self.impostors
        return Roc(
            np.sort(self.genuine.scores),
            np.sort(impostors.highest.scores),
            impostors.count,
            impostors.ties_left_out,
        )

    def figures(self, fars: Sequence[float], rule: str, metric: str = "tar") -> list[Figure]:
        """For each FAR, the figure of all pairs, and each group's at that same threshold."""
        return [figure for far in fars for figure in self._at(far, rule, metric)]

    def _at(self, far: float, rule: str, metric: str) -> list[Figure]:
        roc, groups = self.roc, self.items.groups
        details: dict[str, Any] = {"rule": rule, "genuine": len(roc.genuine), "impostor": roc.total}
        if not len(roc.genuine):
            return [Figure(metric, None, far, details=details | {"reason": "there are no genuine pairs"})]
        if wanted_false_accepts(far, roc.total) < 1:
            needed = math.ceil(1 / Fraction(str(far)))
            trials = "pairs" if metric == "tar" else "probes"
            reason = f"it takes {needed:,} impostor {trials}, and there are {roc.total:,}"
            return [
                Figure(metric, None, far, details=details | {"reason": reason, "impostor_needed": needed})
            ]

        by_the_book = RULES[rule](roc, far)
        cut = without_ties(roc, by_the_book)
        accepted, false_accepts = counts_at(roc, cut)
        details |= _counts(accepted, false_accepts, roc.total) | {"threshold": cut.threshold}
        if cut != by_the_book:
            details["tied"] = counts_at(roc, by_the_book)[0] - accepted
        thresholds = cache(partial(self._thresholds, far))
        figures = [
            Figure(
                metric,
                accepted / len(roc.genuine),
                far,
                ALL,
                details,
                partial(self._replicates, self.genuine, cut, thresholds),
            )
        ]
        if groups is not None and self.impostors.pairs_of_group is not None:
            false = self.impostors.highest.take(_passes(self.impostors.highest.scores, cut))
            by_group = np.bincount(groups.of_pairs(false.first, false.second), minlength=len(groups.names))
            for number, places in groups.split(self.genuine.first, self.genuine.second):
                genuine, total = self.genuine.take(places), int(self.impostors.pairs_of_group[number])
                accepted = int(np.count_nonzero(_passes(genuine.scores, cut)))
                own = {"rule": rule, "genuine": len(places), "impostor": total, "threshold": cut.threshold}
                own |= _counts(accepted, int(by_group[number]), total)
                replicates = partial(self._replicates, genuine, cut, thresholds)
                figures.append(
                    Figure(metric, accepted / len(places), far, groups.names[number], own, replicates)
                )
        return figures

    def _thresholds(self, far: float) -> np.ndarray | None:
        """Replicates of the threshold that truly has this FAR: the uncertainty in the rate at the threshold
        found is carried over to a place among the sorted scores (Woodruff's method)."""
        roc, highest = self.roc, self.impostors.highest
        wanted = float(wanted_false_accepts(far, roc.total))
        number = min(math.floor(wanted) + 1, roc.total)
        false = highest.take(highest.scores > roc.highest(number + 1))
        factors = self.items.units.count_noise(false.first, false.second, self.impostors.pairs_of_item)
        if factors is None:
            return None
        places, falling = np.minimum(wanted / factors, len(roc.impostors)), roc.impostors[::-1]
        above = np.maximum(places.astype(np.int64), 1)
        below = np.minimum(above + 1, len(falling))
        tail = falling[:TAIL_SCORES]
        slope = np.where(
            places < 1,
            tail.mean() - tail[-1],
            (falling[above - 1] - falling[below - 1]) / np.log1p(1 / above),
        )
        return np.asarray(falling[above - 1] - slope * np.log(places / above))

    def _replicates(self, genuine: Scored, cut: Cut, thresholds: Any) -> np.ndarray | None:
        noise = self.items.units.noise(_passes(genuine.scores, cut), genuine.first, genuine.second)
        if noise is None or thresholds() is None:
            return None
        rising = self.roc.genuine if genuine is self.genuine else np.sort(genuine.scores)
        return shaken(1 - rising.searchsorted(thresholds(), "right") / len(rising), noise)


def _passes(scores: np.ndarray, cut: Cut) -> np.ndarray:
    return scores >= cut.threshold if cut.inclusive else scores > cut.threshold


def _counts(accepted: float, false_accepts: float, impostor_pairs: int) -> dict[str, Any]:
    achieved = false_accepts / impostor_pairs if impostor_pairs else None
    return {"accepted": accepted, "false_accepts": false_accepts, "achieved_far": achieved}
