"""Which images each step sees. It depends on the seed and the step alone."""

from collections.abc import Iterator

import numpy as np

# A class is drawn in proportion to its size to this power. `instance` and `pk` have rules of their own.
POWERS = {"sqrt": 0.5, "balanced": 0.0}
SAMPLERS = ("instance", *POWERS, "pk")


class Sampler:
    """An epoch has as many steps under every kind, so that they are compared at equal steps."""

    def __init__(self, kind: str, labels: np.ndarray, batch_size: int, per_identity: int, seed: int) -> None:
        self.kind, self.labels, self.batch_size = kind, labels, batch_size
        self.per_identity, self.seed = per_identity, seed
        self.counts = np.bincount(labels)
        self.steps_per_epoch = len(labels) // batch_size

    def batches(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Row numbers for steps `start` to `stop`."""
        return self._shuffled(start, stop) if self.kind == "instance" else self._by_class(start, stop)

    def draws(self, steps: int) -> np.ndarray:
        """How many times the first `steps` batches show an image of each class."""
        draws = np.zeros_like(self.counts)
        for rows in self.batches(0, steps):
            np.add.at(draws, self.labels[rows], 1)
        return draws

    def _shuffled(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Each epoch is a new order, less its last part-batch."""
        for step in range(start, stop):
            epoch, slot = divmod(step, self.steps_per_epoch)
            if slot == 0 or step == start:
                order = np.random.default_rng([self.seed, epoch]).permutation(len(self.labels))
            yield order[slot * self.batch_size : (slot + 1) * self.batch_size]

    def _by_class(self, start: int, stop: int) -> Iterator[np.ndarray]:
        rows, firsts = np.argsort(self.labels, kind="stable"), np.cumsum(self.counts) - self.counts
        ends = np.cumsum(self.counts ** POWERS.get(self.kind, 0.0))
        for step in range(start, stop):
            random = np.random.default_rng([self.seed, step])
            if self.kind == "pk":
                people = -(-self.batch_size // self.per_identity)
                classes = np.resize(random.choice(len(ends), min(people, len(ends)), replace=False), people)
                places = firsts[classes, None] + _distinct(self.counts[classes], self.per_identity, random)
            else:
                classes = np.searchsorted(ends, random.random(self.batch_size) * ends[-1])
                places = firsts[classes] + random.integers(self.counts[classes])
            yield rows[places.ravel()[: self.batch_size]]


def _distinct(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """For each size, `count` numbers below it, which repeat only once all have been used."""
    picks = np.empty((len(sizes), count), np.int64)
    for n in range(count):
        pick = random.integers(np.maximum(sizes - n, 1))
        for earlier in np.sort(picks[:, :n]).T:  # step over those already taken
            pick += pick >= earlier
        picks[:, n] = pick
    return np.take_along_axis(picks, np.arange(count) % sizes[:, None], axis=1)
