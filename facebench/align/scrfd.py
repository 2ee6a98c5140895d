"""insightface's SCRFD detectors, run at any input size and decoded only where they see a face."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facebench.errors import FacebenchError
from facebench.runtime.onnx_session import open_session

MIN_SCORE = 0.5
MAX_OVERLAP = 0.4
INPUT_MEAN, INPUT_STD = 127.5, 128.0
# Number of outputs -> strides, and anchors a cell. Exports with 6 or 10 outputs have no landmarks.
LAYOUTS = {9: ((8, 16, 32), 2), 15: ((8, 16, 32, 64, 128), 1)}

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Face(NamedTuple):
    score: float
    box: Box
    landmarks: np.ndarray  # (5, 2)


class Scrfd:
    def __init__(self, path: Path) -> None:
        self._session = open_session(path)
        self._outputs = [output.name for output in self._session.get_outputs()]
        image_input = self._session.get_inputs()[0]
        if len(self._outputs) not in LAYOUTS or len(image_input.shape) != 4:
            raise FacebenchError(
                f"{path} is not an SCRFD detector with landmarks: it has {len(self._outputs)} outputs, "
                "not 9 or 15. Give --detector an insightface pack, or its detector's ONNX file."
            )
        self._input = image_input.name
        self._strides, self._anchors = LAYOUTS[len(self._outputs)]
        height, width = image_input.shape[2:]
        self._fixed_shape = (height, width) if isinstance(height, int) and isinstance(width, int) else None

    def detect(self, image: np.ndarray, size: int, margin: float = 0.0) -> list[Face]:
        """Faces in an RGB image, surest first, in the image's coordinates.

        The input's longer side is `size`, of which the share `margin` stays empty on each side.
        """
        pixels, scale, border = self._fit(image, size, margin)
        maps = self._session.run(self._outputs, {self._input: pixels})
        levels = len(self._strides)
        candidates = []
        for level, stride in enumerate(self._strides):
            scores = maps[level].ravel()
            for row in (scores >= MIN_SCORE).nonzero()[0].tolist():
                candidates.append((scores.item(row), level, stride, row))

        faces: list[Face] = []
        for score, level, stride, row in sorted(candidates, reverse=True):
            cell_y, cell_x = divmod(row // self._anchors, pixels.shape[3] // stride)
            x, y = (cell_x * stride - border) / scale, (cell_y * stride - border) / scale
            step = stride / scale
            left, top, right, bottom = maps[levels + level].reshape(-1, 4)[row].tolist()
            box = (x - left * step, y - top * step, x + right * step, y + bottom * step)
            if all(overlap(box, face.box) <= MAX_OVERLAP for face in faces):
                offsets = maps[2 * levels + level].reshape(-1, 5, 2)[row]
                faces.append(Face(score, box, offsets * step + (x, y)))
        return faces

    def _fit(self, image: np.ndarray, size: int, margin: float) -> tuple[np.ndarray, float, int]:
        """The network's input, the scale applied to the image, and the empty border in input pixels."""
        height, width = image.shape[:2]
        room = self._fixed_shape or (size, size)
        border = round(margin * min(room))
        scale = min((room[0] - 2 * border) / height, (room[1] - 2 * border) / width)
        rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
        if scale < 1 / 3:  # bilinear alone would alias; true area averaging reads every pixel of a big photo
            image = cv2.resize(image, (2 * columns, 2 * rows))
        small = cv2.resize(image, (columns, rows))
        unit = self._strides[-1]
        shape = self._fixed_shape or [-(-(side + 2 * border) // unit) * unit for side in (rows, columns)]
        pixels = np.zeros((1, 3, *shape), np.float32)
        pixels[0, :, border : border + rows, border : border + columns] = small.transpose(2, 0, 1)
        pixels -= INPUT_MEAN
        pixels *= 1 / INPUT_STD
        return pixels, scale, border


def overlap(a: Box, b: Box) -> float:
    """Intersection over union, with inclusive pixel bounds as insightface counts them."""
    width = max(0.0, min(a[2], b[2]) - max(a[0], b[0]) + 1)
    height = max(0.0, min(a[3], b[3]) - max(a[1], b[1]) + 1)
    areas = (a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1)
    return width * height / max(areas - width * height, 1e-9)
