"""The ArcFace template, and the warp onto it."""

import numpy as np

from facebench.manifest.schema import CROP_SIZE
from facebench.runtime.opencv import cv2

# Left eye, right eye, nose tip, left and right mouth corner, as seen in the image.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# As complex numbers, a similarity without reflection is z -> a·z + b: linear least squares.
_TARGET = TEMPLATE @ (1, 1j)
# The template's first three or all five points, and their centre.
_TARGETS = {count: (_TARGET[:count], _TARGET[:count].mean()) for count in (3, 5)}


def fit_similarity(landmarks: np.ndarray) -> np.ndarray | None:
    """The 2×3 matrix that takes five points, or the first three, nearest the template; None if none does."""
    points = landmarks[:, 0] + 1j * landmarks[:, 1].astype(np.float64)
    target, target_centre = _TARGETS[len(points)]
    centre = points.sum() / len(points)
    centred = points - centre
    spread = np.vdot(centred, centred).real
    if not 1e-6 < spread < np.inf:
        return None
    a = np.vdot(centred, target) / spread
    b = target_centre - a * centre
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def misfit(landmarks: np.ndarray) -> float:
    """The root-mean-square distance from the template after the fit, in crop pixels."""
    matrix = fit_similarity(landmarks)
    if matrix is None:
        return np.inf
    return float(np.sqrt(((landmarks @ matrix[:, :2].T + matrix[:, 2] - TEMPLATE) ** 2).sum(1).mean()))


def warp(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(image, matrix, (CROP_SIZE, CROP_SIZE))
