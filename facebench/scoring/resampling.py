"""A bootstrap over identities or folds, in which each replicate gives every unit a random weight.

A figure is linear in those weights, near enough, so a replicate costs one product with the units' residuals
and no new search. The weights depend only on the test, so two models' replicates are paired.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

REPLICATES = 2000
LEVEL = 0.95
# More units than this share their weights, with random signs. Variances stay exact, and covariances close.
DISTINCT_WEIGHTS = 2048
# These two were chosen in simulation: benchmarks/intervals.py.
SKEW, MIN_FREEDOM = 1.5, 2


def interval(value: float, replicates: np.ndarray | None) -> tuple[float | None, float | None]:
    if replicates is None:
        return None, None
    low, high = np.quantile(replicates, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).round(8).tolist()
    return min(low, value), max(high, value)


def paired(one: np.ndarray | None, other: np.ndarray | None, slack: float) -> np.ndarray | None:
    """Replicates of a difference. `slack` is each model's own chance that the units' weights do not show."""
    if one is None or other is None:
        return None
    own = np.random.default_rng(4).standard_normal(REPLICATES // 2) * slack
    return np.asarray(one - other + np.r_[own, -own])


def angle_of(share: np.ndarray | float) -> np.ndarray:
    """On this scale a share's spread does not depend on the share, and an interval stays within 0 and 1."""
    return np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def shaken(share: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
    return np.square(np.sin(np.clip(angle_of(share) + noise, 0, np.pi / 2)))


@dataclass(frozen=True)
class Units:
    """What is resampled: the identity or fold of each image or template."""

    of_item: np.ndarray
    name: str = "identities"

    @cached_property
    def count(self) -> int:
        return int(self.of_item.max()) + 1

    def noise(
        self,
        hits: np.ndarray,
        first: np.ndarray,
        second: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Replicates of the mean of `hits`, as steps for `shaken`. Each hit is of an item, or a pair of them.
        None if there is only one unit."""
        weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
        share = float(np.clip(weights @ hits, 0, 1)) if hits.min() < hits.max() else float(hits[0])
        errors = weights * (hits - share)
        one, other = self.of_item[first], self.of_item[first if second is None else second]
        residuals, loads = (self._totals(one, other, values) for values in (errors, weights))
        if np.count_nonzero(loads) < 2 or np.count_nonzero(loads < 1 - 1e-9) == 0:
            return None
        across = one != other
        dyads = self._dyads(one[across], other[across], errors[across])[1]
        variance = _variance(residuals, loads, dyads @ dyads)
        most = 1 / (weights @ weights) if hits.dtype == bool else np.inf
        if variance > 0 and 0 < share < 1:
            size = min(share * (1 - share) / variance, most)
            skew = SKEW * (1 - size / most) * (1 - 2 * share)
        else:  # no errors to learn the correlation from, so each unit counts as one trial
            size, residuals, skew = min(_effective_count(loads), most), loads, 0
        centre = angle_of((share * size + 3 / 8) / (size + 3 / 4))  # Anscombe's
        steps = self._deviates(residuals, loads) / (2 * np.sqrt(size))
        # Where errors come in clumps, a sample more often lacks hard identities than has too many.
        steps *= 1 + abs(skew) * np.clip(np.sign(skew) * steps / min(centre, np.pi / 2 - centre), 0, 0.5)
        return np.asarray(centre - angle_of(share) + steps)

    def count_noise(
        self, first: np.ndarray, second: np.ndarray, pairs_of_item: np.ndarray
    ) -> np.ndarray | None:
        """Replicates of the true rate of some rare pairs, as factors of the rate seen. `pairs_of_item` is in
        how many pairs, rare or not, each item is."""
        loads = np.bincount(self.of_item, pairs_of_item, self.count)
        if np.count_nonzero(loads) < 2:
            return None
        loads = loads / loads.sum()
        one, other, count = self.of_item[first], self.of_item[second], max(len(first), 1)
        seen = self._totals(one, other, np.full(len(one), 1 / count))
        residuals = seen - loads * max(seen.sum(), 1)
        across = one != other
        (low, high), shares = self._dyads(
            one[across], other[across], np.full(np.count_nonzero(across), 1 / count)
        )
        # What two units would share of the rare pairs if they met in proportion to their loads.
        expected, all_expected = 2 * loads[low] * loads[high], 2 * ((loads @ loads) ** 2 - (loads**4).sum())
        dyads = shares @ (shares - 2 * expected) + all_expected if len(shares) else 0.0
        spread = max(_variance(residuals, loads, dyads) * (len(first) > 0), 1 / count) / 9
        # A gamma variable of that variance, by Wilson and Hilferty's cube.
        return np.maximum(1 - spread + np.sqrt(spread) * self._deviates(residuals, loads), 0.05) ** 3

    def _totals(self, one: np.ndarray, other: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(one, values, self.count) + np.bincount(other, values * (one != other), self.count)

    def _dyads(
        self, one: np.ndarray, other: np.ndarray, values: np.ndarray
    ) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """The pairs of units that occur, and the total of each."""
        keys = np.minimum(one, other).astype(np.int64) * self.count + np.maximum(one, other)
        if len(values) and values.min() == values.max():
            distinct, counts = np.unique(keys, return_counts=True)
            return np.divmod(distinct, self.count), counts * values[0]
        distinct, places = np.unique(keys, return_inverse=True)
        return np.divmod(distinct, self.count), np.bincount(places, values)

    def _deviates(self, residuals: np.ndarray, loads: np.ndarray) -> np.ndarray:
        """The residuals' randomly weighted sums, scaled to follow Student's t."""
        signed = np.bincount(
            np.arange(self.count) % DISTINCT_WEIGHTS, _unshrunk(residuals, loads) * _signs(self.count)
        )
        sums = signed @ _weights(len(signed))
        sums /= np.sqrt(np.mean(sums**2)) or 1
        freedom = max(_effective_count(loads) - 1, MIN_FREEDOM)
        # A chi-squared variable over its degrees of freedom, by the same cube.
        variances = np.maximum(1 - 2 / 9 / freedom + np.sqrt(2 / 9 / freedom) * _scale_draws(), 0.05) ** 3
        sums /= np.sqrt(variances)
        return np.r_[sums, -sums]


def _unshrunk(residuals: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """A heavy unit pulls the mean towards itself, and so shrinks its own residual."""
    return np.asarray(residuals / np.sqrt(np.maximum(1 - loads, 0.1)))


def _variance(residuals: np.ndarray, loads: np.ndarray, counted_twice: float) -> float:
    """A pair of two units is in the residuals of both."""
    plain = float(np.sum(_unshrunk(residuals, loads) ** 2))
    return float(np.clip(plain - counted_twice, plain / 2, plain))


def _effective_count(loads: np.ndarray) -> float:
    return float(loads.sum() ** 2 / (loads @ loads))


@cache
def _signs(count: int) -> np.ndarray:
    return np.random.default_rng(1).choice([-1.0, 1.0], count)


@cache
def _scale_draws() -> np.ndarray:
    return np.random.default_rng(2).standard_normal(REPLICATES // 2)


@cache
def _all_weights() -> np.ndarray:
    return np.random.default_rng(3).standard_normal((DISTINCT_WEIGHTS, REPLICATES // 2))


def _weights(count: int) -> np.ndarray:
    return _all_weights()[:count]
