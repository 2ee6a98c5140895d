"""The rules that turn scores and a target FAR into a TAR. docs/protocols.md states each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

BELOW_ANY_COSINE, ABOVE_ANY_COSINE = -2.0, 2.0


@dataclass(frozen=True)
class Roc:
    genuine: np.ndarray  # every score, rising
    impostors: np.ndarray  # the highest scores, rising
    total: int  # of impostor pairs
    ties_left_out: int = 0  # scores that equal the lowest of `impostors`

    def accepted(self, threshold: Any, inclusive: bool = False) -> Any:
        return len(self.genuine) - self.genuine.searchsorted(threshold, "left" if inclusive else "right")

    def false_accepts(self, threshold: Any, inclusive: bool = False) -> Any:
        place = self.impostors.searchsorted(threshold, "left" if inclusive else "right")
        return len(self.impostors) - place + self.ties_left_out * (place == 0)

    def highest(self, number: int) -> float:
        """The impostor score with this number, from 1."""
        return float(self.impostors[-number]) if number <= len(self.impostors) else BELOW_ANY_COSINE

    @cached_property
    def corners(self) -> np.ndarray:
        """The thresholds, rising, that scikit-learn's `roc_curve` keeps: where the curve's step changes."""
        impostors = self.impostors
        # A step that is not one lone impostor lies at a genuine score or a tie.
        turns = np.r_[
            self.genuine[self.genuine >= impostors[0]], impostors[1:][impostors[1:] == impostors[:-1]]
        ]
        before = impostors[np.minimum(impostors.searchsorted(turns, "right"), len(impostors) - 1)]
        points = np.unique(np.r_[turns, before, impostors[[0, -1]]])
        following = np.maximum(*(_next_below(scores, points) for scores in (self.genuine, impostors)))
        changes = [
            count(points, True) - count(points) != count(following, True) - count(following)
            for count in (self.accepted, self.false_accepts)
        ]
        ends = [
            min(self.genuine[0], impostors[0]) if len(impostors) == self.total else impostors[0],
            points[-1],
        ]
        return np.unique(np.r_[points[changes[0] | changes[1]], ends, ABOVE_ANY_COSINE])


def _next_below(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    places = rising.searchsorted(values)
    return np.where(places > 0, rising[places - 1], BELOW_ANY_COSINE)


class Cut(NamedTuple):
    threshold: float
    inclusive: bool = False  # whether a score equal to the threshold is accepted
    tied_share: float = 0.0  # of the scores that equal the threshold, which are accepted as if by lot


def wanted_false_accepts(far: float, impostor_pairs: int) -> Fraction:
    # Exactly, from the decimal as written: in floats 0.29 × 100 is 28.999...
    return Fraction(str(far)) * impostor_pairs


def strict(roc: Roc, far: float) -> Cut:
    return Cut(roc.highest(math.floor(wanted_false_accepts(far, roc.total)) + 1))


def nearest(roc: Roc, far: float) -> Cut:
    distances = np.abs(roc.false_accepts(roc.corners, True) / roc.total - far)
    # An open-set probe that misses rank 1 scores below any cosine, and must never pass.
    return Cut(max(float(roc.corners[distances.argmin()]), BELOW_ANY_COSINE), inclusive=True)


def blufr(roc: Roc, far: float) -> Cut:
    count = math.floor(wanted_false_accepts(far, roc.total) + Fraction(1, 2))
    return Cut(roc.highest(max(count, 1) + (count == roc.total)), inclusive=count > 0)


def interpolated(roc: Roc, far: float) -> Cut:
    threshold = strict(roc, far).threshold
    above, with_ties = (int(roc.false_accepts(threshold, inclusive)) for inclusive in (False, True))
    return Cut(
        threshold, tied_share=float(wanted_false_accepts(far, roc.total) - above) / max(with_ties - above, 1)
    )


def ijb(roc: Roc, far: float) -> Cut:
    return Cut(roc.highest(max(math.floor(wanted_false_accepts(far, roc.total)), 1)))


RULES: dict[str, Callable[[Roc, float], Cut]] = {
    rule.__name__: rule for rule in (strict, nearest, blufr, interpolated, ijb)
}


def counts_at(roc: Roc, cut: Cut) -> tuple[float, float]:
    """Genuine and impostor pairs that are accepted."""
    share = 1 if cut.inclusive else cut.tied_share or 0
    accepted, false_accepts = (
        int(count(cut.threshold)) + share * int(count(cut.threshold, True) - count(cut.threshold))
        for count in (roc.accepted, roc.false_accepts)
    )
    return accepted, false_accepts


def without_ties(roc: Roc, cut: Cut) -> Cut:
    """Where genuine and impostor scores tie at the threshold, both are rejected."""
    tied = all(
        count(cut.threshold, True) > count(cut.threshold) for count in (roc.accepted, roc.false_accepts)
    )
    return Cut(cut.threshold) if tied else cut
