"""How many training images each identity gets. Identities are ranked richest first throughout."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from facebench.errors import check_choice, check_range

SHAPES = ("power", "exponential", "source")
# Head, mid and tail are named after an identity's share at this fraction.
GROUPING_FRACTION = Fraction(1, 4)


@dataclass(frozen=True)
class Shape:
    """The curve along which the non-uniform identities share their budget."""

    name: str = "power"
    exponent: float = 1.0

    def __post_init__(self) -> None:
        check_choice("shape", self.name, SHAPES)
        check_range("--exponent", self.exponent, 0.01, 10)

    def weights(self, available: np.ndarray) -> np.ndarray:
        ranks = np.arange(1.0, len(available) + 1)
        if self.name == "power":
            return ranks**-self.exponent
        if self.name == "exponential":  # at exponent 1 the last weight is a hundredth of the first
            return 100.0 ** (-self.exponent * (ranks - 1) / max(1, len(ranks) - 1))
        return available.astype(np.float64) ** self.exponent


def allocate(available: np.ndarray, k: int, fraction: Fraction, shape: Shape) -> np.ndarray:
    """Counts that sum to len(available)·k. `available` must be falling, and nowhere below k.

    The uniform identities are a band of ranks that widens about the point where the curve crosses k.
    So the bands are nested, the richest identities stay the head, and the poorest stay the tail.
    """
    total = len(available)
    counts = np.full(total, k)
    if sharing := total - round(fraction * total):
        anchor = total - round(GROUPING_FRACTION * total)
        above_k = int((_share(available[:anchor], k, shape) > k).sum())
        top = round(Fraction(sharing * above_k, anchor))
        members = np.r_[:top, total - (sharing - top) : total]
        counts[members] = _share(available[members], k, shape)
    return counts


def _share(available: np.ndarray, k: int, shape: Shape) -> np.ndarray:
    """Whole numbers in [1, available] with mean k, and otherwise in proportion to the shape."""
    budget = len(available) * k
    weights = shape.weights(available)
    low, high = 1 / weights.max(), (available / weights).max()
    for _ in range(100):
        middle = np.sqrt(low * high)
        if np.clip(middle * weights, 1, available).sum() <= budget:
            low = middle
        else:
            high = middle
    # Rounded, so that the last bits of another machine's pow() cannot move an image.
    ideal = np.clip(low * weights, 1, available).round(9)
    counts = ideal.astype(np.int64)
    remainders = np.where(counts < available, (ideal - counts).round(9), -1)
    counts[np.argsort(-remainders, kind="stable")[: budget - counts.sum()]] += 1
    return counts
