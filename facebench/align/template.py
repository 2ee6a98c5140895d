"""The ArcFace template, and the warp onto it."""

import cv2
import numpy as np

from facebench.manifest.schema import CROP_SIZE

# Left eye, right eye, nose tip, left and right mouth corner, as seen in the image.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# As complex numbers, a similarity without reflection is z -> a·z + b: linear least squares.
_TARGET = TEMPLATE @ (1, 1j)
_TARGET_CENTRE = _TARGET.mean()


def fit_similarity(landmarks: np.ndarray) -> np.ndarray | None:
    """The 2×3 matrix that takes five (x, y) points closest to the template; None if they are degenerate."""
    points = landmarks[:, 0] + 1j * landmarks[:, 1].astype(np.float64)
    centre = points.sum() / 5
    centred = points - centre
    spread = np.vdot(centred, centred).real
    if not 1e-6 < spread < np.inf:
        return None
    a = np.vdot(centred, _TARGET) / spread
    b = _TARGET_CENTRE - a * centre
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def misfit(landmarks: np.ndarray) -> float:
    """The root-mean-square distance from the template after the fit, in crop pixels."""
    matrix = fit_similarity(landmarks)
    if matrix is None:
        return np.inf
    return float(np.sqrt(((landmarks @ matrix[:, :2].T + matrix[:, 2] - TEMPLATE) ** 2).sum(1).mean()))


def warp(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(image, matrix, (CROP_SIZE, CROP_SIZE))
