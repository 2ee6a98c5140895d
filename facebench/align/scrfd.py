"""insightface's SCRFD detectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from facebench.align.detector import Box, Detector

INPUT_MEAN, INPUT_STD = 127.5, 128.0
# Number of outputs -> strides, and anchors a cell. Exports with 6 or 10 outputs have no landmarks.
LAYOUTS = {9: ((8, 16, 32), 2), 15: ((8, 16, 32, 64, 128), 1)}


class Scrfd(Detector):
    """Its outputs are all score maps, then all box maps, then all landmark maps."""

    sure_score = 0.6

    def __init__(self, session: Any, outputs: list[str]) -> None:
        super().__init__(session, outputs)
        self.strides, self.anchors = LAYOUTS[len(outputs)]

    def network_input(self, pixels: np.ndarray) -> np.ndarray:
        pixels -= INPUT_MEAN
        pixels *= 1 / INPUT_STD
        return pixels

    def scores(self, maps: list[np.ndarray]) -> Iterator[np.ndarray]:
        return (scores.ravel() for scores in maps[: len(self.strides)])

    def geometry(self, maps: list[np.ndarray], level: int, row: int) -> tuple[Box, np.ndarray]:
        levels = len(self.strides)
        left, top, right, bottom = maps[levels + level].reshape(-1, 4)[row].tolist()
        return (-left, -top, right, bottom), maps[2 * levels + level].reshape(-1, 5, 2)[row]
