"""Products in low precision, which only say where an exact score could reach a floor."""

from typing import NamedTuple

import numpy as np

from facebench.scoring.vectors import unit_vectors

# Below this many multiplications, loading torch takes longer than int8 saves.
INT8_FROM = 3e11


class Rough(NamedTuple):
    """Unit vectors, each within `error` of its `values` times `step`."""

    values: np.ndarray
    step: float
    error: float


class Screen:
    """In fp32."""

    def __init__(self, probes: np.ndarray) -> None:
        # More than fp32 can lose in normalising two vectors and adding up their products.
        self._rounding = (probes.shape[1] + 16) * 2.0**-22
        self._probes = self.rough(probes)

    def rough(self, embeddings: np.ndarray) -> Rough:
        with np.errstate(all="ignore"):
            values = embeddings.astype(np.float32, copy=False)
            squares = np.vecdot(values, values)
        if squares.min() > 1e-30 and squares.max() < 1e30:
            return Rough(values * (1 / np.sqrt(squares))[:, None], 1, 0)
        return Rough(unit_vectors(embeddings).astype(np.float32), 1, 0)

    def scores(self, rows: slice, candidates: Rough) -> np.ndarray:
        return np.asarray(self._probes.values[rows] @ candidates.values.T)

    def lowered(self, floors: np.ndarray, candidates: Rough) -> np.ndarray:
        """What `scores` reaches wherever the exact score reaches `floors`."""
        return (floors - self._rounding).astype(np.float32)


class Int8Screen(Screen):
    """Four times as quick. Its sums are exact, so Cauchy and Schwarz bound its error by the vectors' own."""

    def rough(self, embeddings: np.ndarray) -> Rough:
        values = super().rough(embeddings).values
        step = float(max(values.max(), -values.min(), 1e-3)) / 127
        values *= 1 / step
        rounded = np.rint(values)
        values -= rounded
        return Rough(rounded.astype(np.int8), step, step * float(np.sqrt(np.vecdot(values, values).max())))

    def scores(self, rows: slice, candidates: Rough) -> np.ndarray:
        import torch

        probes = self._probes.values[rows]
        scores = np.empty((len(probes), len(candidates.values)), np.int32)
        torch._int_mm(
            torch.from_numpy(probes), torch.from_numpy(candidates.values).T, out=torch.from_numpy(scores)
        )
        return scores

    def lowered(self, floors: np.ndarray, candidates: Rough) -> np.ndarray:
        error = (1 + self._probes.error) * (1 + candidates.error) - 1 + self._rounding
        steps = np.floor((floors - error) / (self._probes.step * candidates.step))
        return np.asarray(steps.clip(-(2**31), 2**31 - 1).astype(np.int32))


def choose_screen(probes: np.ndarray, pairs: int) -> Screen:
    if pairs * probes.shape[1] >= INT8_FROM and probes.shape[1] * 127**2 < 2**31:
        from facebench.runtime.devices import cpu_has_int8

        if cpu_has_int8():
            return Int8Screen(probes)
    return Screen(probes)
