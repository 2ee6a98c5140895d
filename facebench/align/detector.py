"""What face detectors share: fitting an image to the input, and keeping the surest of overlapping boxes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from facebench.runtime.opencv import cv2

MIN_SCORE = 0.5
MAX_OVERLAP = 0.4

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Face(NamedTuple):
    score: float
    box: Box
    landmarks: np.ndarray  # (5, 2)


class Detector(ABC):
    """Runs at any input size, and decodes the network's maps only where they see a face."""

    strides: tuple[int, ...]
    anchors = 1  # a cell
    sure_score: float  # below this, another pass may see the face better

    def __init__(self, session: Any, outputs: list[str]) -> None:
        self._session, self._outputs = session, outputs
        image_input = session.get_inputs()[0]
        self._input = image_input.name
        height, width = image_input.shape[2:]
        self._fixed_shape = (height, width) if isinstance(height, int) and isinstance(width, int) else None

    @abstractmethod
    def network_input(self, pixels: np.ndarray) -> np.ndarray:
        """From float32 RGB (1, 3, height, width) of 0 to 255, which it may change."""

    @abstractmethod
    def scores(self, maps: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For each stride, a probability for each anchor."""

    @abstractmethod
    def geometry(self, maps: list[np.ndarray], level: int, row: int) -> tuple[Box, np.ndarray]:
        """An anchor's box and (5, 2) landmarks, in strides from its cell's corner."""

    def detect(
        self, image: np.ndarray, size: int, margin: float = 0.0, min_score: float = MIN_SCORE
    ) -> list[Face]:
        """Faces in an RGB image, surest first, in the image's coordinates.

        The input's longer side is `size`, of which the share `margin` stays empty on each side.
        """
        pixels, scale, border = self._fit(image, size, margin)
        maps = self._session.run(self._outputs, {self._input: self.network_input(pixels)})
        candidates = [
            (scores.item(row), level, row)
            for level, scores in enumerate(self.scores(maps))
            for row in (scores >= min_score).nonzero()[0].tolist()
        ]
        faces: list[Face] = []
        for score, level, row in sorted(candidates, reverse=True):
            stride = self.strides[level]
            cell_y, cell_x = divmod(row // self.anchors, pixels.shape[3] // stride)
            x, y = (cell_x * stride - border) / scale, (cell_y * stride - border) / scale
            step = stride / scale
            (left, top, right, bottom), offsets = self.geometry(maps, level, row)
            box = (x + left * step, y + top * step, x + right * step, y + bottom * step)
            if all(overlap(box, face.box) <= MAX_OVERLAP for face in faces):
                faces.append(Face(score, box, offsets * step + (x, y)))
        return faces

    def _fit(self, image: np.ndarray, size: int, margin: float) -> tuple[np.ndarray, float, int]:
        """The image on a black canvas, the scale applied to it, and the empty border in input pixels."""
        height, width = image.shape[:2]
        room = self._fixed_shape or (size, size)
        border = round(margin * min(room))
        scale = min((room[0] - 2 * border) / height, (room[1] - 2 * border) / width)
        rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
        if scale < 1 / 3:  # bilinear alone would alias; true area averaging reads every pixel of a big photo
            image = cv2.resize(image, (2 * columns, 2 * rows))
        small = cv2.resize(image, (columns, rows))
        unit = self.strides[-1]
        shape = self._fixed_shape or [-(-(side + 2 * border) // unit) * unit for side in (rows, columns)]
        pixels = np.zeros((1, 3, *shape), np.float32)
        pixels[0, :, border : border + rows, border : border + columns] = small.transpose(2, 0, 1)
        return pixels, scale, border


def overlap(a: Box, b: Box) -> float:
    """Intersection over union, with inclusive pixel bounds as insightface counts them."""
    if a[0] > b[2] + 1 or b[0] > a[2] + 1 or a[1] > b[3] + 1 or b[1] > a[3] + 1:  # as most are, in a crowd
        return 0.0
    width = max(0.0, min(a[2], b[2]) - max(a[0], b[0]) + 1)
    height = max(0.0, min(a[3], b[3]) - max(a[1], b[1]) + 1)
    areas = (a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1)
    return width * height / max(areas - width * height, 1e-9)
