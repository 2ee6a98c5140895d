"""The mean of a figure, or of a paired difference, over seeds: its interval, and its p-value."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

SMALLEST_P = 1e-12
TRUSTED_SHARE = 0.5  # of the bootstrap's variance, which is often too large for a difference in TAR


@dataclass(frozen=True)
class Draw:
    """One seed's figure."""

    value: float
    test: Hashable  # equal for seeds that were scored on the very same images
    replicates: np.ndarray | None  # over that test's identities
    slack: float  # about one trial's worth

    def __sub__(self, other: "Draw") -> "Draw":
        replicates = None
        if self.replicates is not None and other.replicates is not None:
            replicates = self.replicates - np.roll(other.replicates, self.test != other.test)  # unpaired
        slack = float(np.hypot(self.slack, other.slack))
        return Draw(self.value - other.value, (self.test, other.test), replicates, slack)


@dataclass(frozen=True)
class Mean:
    value: float
    seeds: int
    seed_variance: float  # of the mean, as far as the seeds' spread shows it
    test_variance: float  # what it cannot show: the luck of a test that the seeds share

    @classmethod
    def of(cls, draws: Sequence[Draw], one_source: bool = False) -> "Mean":
        """`one_source` says that tests which differ are still not fresh draws of people."""
        values, count = np.array([draw.value for draw in draws]), len(draws)
        if count < 2:
            return cls(float(values[0]), 1, np.inf, 0.0)
        shared = unshared = 0.0
        if len(known := [draw for draw in draws if draw.replicates is not None]) > 1:
            covariance = np.cov([draw.replicates for draw in known])
            alike = np.array([[one.test == other.test for one in known] for other in known])
            # Tests that differ by a few images have unpaired replicates, so the most they could share counts.
            most = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
            between = np.where(alike, covariance, most * one_source).sum() - covariance.trace()
            shared = max(0.0, float(between) / count / (count - 1))
            unshared = float(covariance.diagonal().mean()) - shared
        # A few seeds may agree by chance, more closely than one trial or the test's own noise allows.
        floor = max(float(np.mean([draw.slack**2 for draw in draws])), TRUSTED_SHARE * unshared)
        return cls(float(values.mean()), count, max(float(values.var(ddof=1)), floor) / count, shared)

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
