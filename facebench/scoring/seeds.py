"""The mean of a figure, or of a paired difference, over seeds: its interval, and its p-value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Draw:
    """One seed's figure."""

    value: float
    test: str | None  # equal for seeds that were scored on the same images
    replicates: np.ndarray | None  # over that test's identities
    slack: float  # about one trial's worth

    def __sub__(self, other: "Draw") -> "Draw":
        alike = self.test == other.test and self.replicates is not None and other.replicates is not None
        replicates = np.subtract(self.replicates, other.replicates) if alike else None  # type: ignore[arg-type]
        return Draw(self.value - other.value, self.test, replicates, float(np.hypot(self.slack, other.slack)))


@dataclass(frozen=True)
class Mean:
    value: float
    seeds: int
    seed_variance: float  # of the mean, as far as the seeds' spread shows it
    test_variance: float  # what it cannot show: the luck of a test that the seeds share

    @classmethod
    def of(cls, draws: Sequence[Draw]) -> "Mean":
        values, count = np.array([draw.value for draw in draws]), len(draws)
        if count < 2:
            return cls(float(values[0]), 1, np.inf, 0.0)
        # Counts are whole numbers, so a few seeds may tie by chance.
        spread = max(values.var(ddof=1), np.mean([draw.slack**2 for draw in draws]))
        shared = 0.0
        for test in dict.fromkeys(draw.test for draw in draws):
            alike = [d.replicates for d in draws if d.test == test and d.replicates is not None]
            if len(alike) > 1:
                covariance = np.cov(alike)
                shared += covariance.sum() - covariance.trace()
        return cls(float(values.mean()), count, float(spread / count), max(0.0, shared / count / (count - 1)))

    @property
    def error(self) -> float:
        return float(np.sqrt(self.seed_variance + self.test_variance))

    def reach(self, alpha: float) -> float:
        """Half the interval that misses with chance `alpha`. Each variance has its own quantile (Banerjee's
        rule), which stays safe with two or three seeds where pooled degrees of freedom do not."""
        student, normal = stdtrit(self.seeds - 1, alpha / 2), ndtri(alpha / 2)
        return float(np.sqrt(student**2 * self.seed_variance + normal**2 * self.test_variance))

    def p_value(self) -> float:
        """Two-sided, against a true mean of 0."""
        if abs(self.value) <= self.reach(1 - 1e-9):
            return 1.0
        if abs(self.value) >= self.reach(SMALLEST_P):
            return SMALLEST_P
        return float(
            np.exp(brentq(lambda log: self.reach(np.exp(log)) - abs(self.value), np.log(SMALLEST_P), 0))
        )
