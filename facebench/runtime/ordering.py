"""Orders of many rows that are the same on every machine."""

import numpy as np


def seeded_order(count: int, seed: int, stream: int) -> np.ndarray:
    # numpy keeps a bit generator's raw output the same across versions, but not permutation().
    draws = np.random.PCG64([seed, stream]).random_raw(count)
    order = np.argsort(draws)
    draws.sort()
    if (draws[1:] == draws[:-1]).any():  # only the slower sort breaks ties the same way everywhere
        return np.argsort(np.random.PCG64([seed, stream]).random_raw(count), kind="stable")
    return order


def stable_order(labels: np.ndarray) -> np.ndarray:
    """A stable argsort of numbers from 0 to 2^31, several times as fast as numpy's."""
    packed = labels.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(labels), dtype=np.uint32)
    packed.sort()
    return packed.astype(np.int32)


def blocks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def evenly(values: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the values, evenly spaced."""
    count = min(count, len(values))
    return values[np.arange(count) * len(values) // max(count, 1)]
