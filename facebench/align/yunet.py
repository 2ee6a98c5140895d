"""The YuNet detector, in its layout of 2023."""

import math
from collections.abc import Iterator

import numpy as np

from facebench.align.detector import Box, Detector

STRIDES = (8, 16, 32)
OUTPUTS = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in STRIDES]


class Yunet(Detector):
    strides = STRIDES
    sure_score = 0.8

    def network_input(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(pixels[:, ::-1])

    def scores(self, maps: list[np.ndarray]) -> Iterator[np.ndarray]:
        for classes, objects in zip(maps[:3], maps[3:6], strict=True):
            yield np.sqrt(np.maximum(classes.ravel() * objects.ravel(), 0))

    def geometry(self, maps: list[np.ndarray], level: int, row: int) -> tuple[Box, np.ndarray]:
        x, y, log_width, log_height = maps[6 + level].reshape(-1, 4)[row].tolist()
        across, down = math.exp(log_width) / 2, math.exp(log_height) / 2
        return (x - across, y - down, x + across, y + down), maps[9 + level].reshape(-1, 5, 2)[row]
