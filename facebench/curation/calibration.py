"""Thresholds from the scores that the model at hand gives on the data at hand."""

import math
from dataclasses import dataclass, field
from numbers import Real
from statistics import NormalDist

import numpy as np

from facebench.errors import FacebenchError, check_choice
from facebench.render.curation import MEANINGS

SAMPLED_A_SIDE = 2000
MIN_IMPOSTOR_SCORES = 150
FAR_ABOVE = 1e-5  # as a share of normal impostors


@dataclass
class Thresholds:
    given: dict[str, float]
    used: dict[str, float | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            check_choice("threshold", name, MEANINGS)
            if not isinstance(value, Real) or not -1 <= float(value) <= 1:
                raise FacebenchError(f"The threshold {name} must lie between -1 and 1, not {value!r}.")
        self.given = {name: float(value) for name, value in self.given.items()}

    def choose(self, name: str, calibrated: float | None, against: str = "") -> float | None:
        value = self.given.get(name, None if calibrated is None else round(calibrated, 4))
        self.used[f"{name} {against}".strip()] = value
        return value


def unbounded(cosines: np.ndarray | float) -> np.ndarray:
    """Fisher's transform, under which cosines are close to normal."""
    return np.arctanh(np.clip(cosines, -0.999999, 0.999999))


def sampled(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(count).permutation(count)[:SAMPLED_A_SIDE])


@dataclass(frozen=True)
class Impostors:
    """The upper tail of impostor scores, as a normal one through two of their quantiles."""

    median: float
    _start: float
    _slope: float

    @classmethod
    def fit(cls, scores: np.ndarray, people: float | None) -> "Impostors | None":
        """One score in `people` may really be of one person, so the quantiles stay well below those.

        Without labels to count the people, that share is taken from the scores far above the bulk.
        """
        if len(scores) < MIN_IMPOSTOR_SCORES:
            return None
        if people is None and (bulk := cls.fit(scores, 1)):
            people = len(scores) / (np.count_nonzero(scores > bulk.threshold(FAR_ABOVE)) + 1)
        high = min(max(1e-3, 8 / (people or 1), 20 / len(scores)), 0.16)
        low = min(30 * high, 0.5)
        median, lower, upper = np.quantile(scores, [0.5, 1 - low, 1 - high])
        slope = float(unbounded(upper) - unbounded(lower)) / (_deviations(high) - _deviations(low))
        return cls(float(median), float(unbounded(upper)) - slope * _deviations(high), slope)

    def threshold(self, rate: float) -> float:
        """Which this share of impostors reaches. Never so low that a model with one answer would pass."""
        return max(math.tanh(self._start + self._slope * _deviations(rate)), self.median + 1e-3)


def _deviations(rate: float) -> float:
    return -NormalDist().inv_cdf(rate)


def safe_floor(genuine: np.ndarray, median: float, ceiling: float, loss: float) -> float | None:
    """The highest threshold up to `ceiling` that would cost at most the share `loss` of good images.

    Near the ceiling good images and strangers mingle, so the good ones' tail is carried on from two bands
    well above it. None if that leads below the impostors' median.
    """
    top, width = float(unbounded(ceiling)), float(unbounded(ceiling) - unbounded(median)) / 2
    near, far = np.histogram(unbounded(genuine), top + width * np.arange(1, 4))[0]
    above = np.count_nonzero(genuine >= ceiling)
    if 4 * above < len(genuine) or (ratio := near / (far + 2)) >= 1:
        return None
    lost = near * ratio**2 / (1 - ratio) / above
    bands = math.log(loss / lost) / math.log(ratio) if lost > loss else 0
    return math.tanh(top - bands * width) if bands <= 2 else None
