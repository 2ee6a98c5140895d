"""Products in low precision, which only say where an exact score could reach a floor."""

import numpy as np

from facebench.scoring.vectors import unit_vectors

# Below this many multiplications, loading torch takes longer than bf16 saves.
BF16_FROM = 4e11


class Screen:
    """In fp32, whose sum of `dim` products of unit vectors is off by less than `error`."""

    def __init__(self, probes: np.ndarray) -> None:
        self.error = (probes.shape[1] + 16) * 2.0**-22
        self._probes = probes.astype(np.float32)

    def load(self, candidates: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            rough = candidates.astype(np.float32)
            squares = np.vecdot(rough, rough)
        if squares.min() > 1e-30 and squares.max() < 1e30:
            rough *= 1 / np.sqrt(squares)[:, None]
        else:
            rough = unit_vectors(candidates).astype(np.float32)
        self._candidates = rough

    def scores(self, rows: slice) -> np.ndarray:
        return np.asarray(self._probes[rows] @ self._candidates.T)

    def lowered(self, floors: np.ndarray) -> np.ndarray:
        """What `scores` reaches wherever the exact score reaches `floors`."""
        return (floors - self.error).astype(np.float32)


class Bf16Screen(Screen):
    """Scores are the bits of bf16 numbers as integers, which order as the positive numbers do."""

    def __init__(self, probes: np.ndarray) -> None:
        import torch

        super().__init__(probes)
        self.error += 2.0**-7 + 2.0**-16  # each factor is rounded by up to 2^-8; the sum is in fp32
        self._left = torch.from_numpy(self._probes).bfloat16()

    def load(self, candidates: np.ndarray) -> None:
        import torch

        super().load(candidates)
        self._right = torch.from_numpy(self._candidates).bfloat16()

    def scores(self, rows: slice) -> np.ndarray:
        import torch

        return torch.nn.functional.linear(self._left[rows], self._right).view(torch.int16).numpy()

    def lowered(self, floors: np.ndarray) -> np.ndarray:
        floors = super().lowered(floors)
        cut_short = (floors.view(np.int32) >> 16).astype(np.int16)
        return np.where(floors > self.error, cut_short, np.int16(-(1 << 15)))


def choose_screen(probes: np.ndarray, pairs: int, precision: str | None) -> Screen:
    if precision is None and pairs * probes.shape[1] >= BF16_FROM:
        from facebench.runtime.devices import cpu_has_bf16

        precision = "bf16" if cpu_has_bf16() else "fp32"
    return Bf16Screen(probes) if precision == "bf16" else Screen(probes)
