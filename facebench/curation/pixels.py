"""What is measured on the crops themselves: sharpness, and whether two are one picture."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from facebench.manifest.digests import standing_alone
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import CROP_SIZE
from facebench.runtime.opencv import cv2
from facebench.runtime.ordering import blocks
from facebench.runtime.progress import progress
from facebench.runtime.threads import in_threads
from facebench.runtime.workers import Lazily, fan_out

ROWS_A_TASK = 256
MIN_ROWS_FOR_PROCESSES = 50_000  # threads start at once, but scale to only a few cores
FACE = np.s_[24:104, 24:88]
SIDE, BORDER = 56, 6  # the border is how far two alignments of one photo may differ
MIN_UNALIGNED_CORRELATION = 0.4

Task = tuple[pa.Table, Path]


def contrast_and_sharpness(table: pa.Table, folder: Path, rows: np.ndarray) -> np.ndarray:
    """(rows, 2), with NaN for an image that is no crop."""
    return _in_workers("Measuring images", _measure, table, folder, rows).reshape(-1, 2)


def likeness(table: pa.Table, folder: Path, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The correlation of each pair's fine detail, after the best mirroring and affine warp."""
    return _in_workers("Checking for copies", _compare, table, folder, np.c_[first, second].ravel())


def _in_workers(
    label: str, work: Callable[[Task], list], table: pa.Table, folder: Path, rows: np.ndarray
) -> np.ndarray:
    places = table.select(["key", "file", "offset", "length", "digest"]).combine_chunks()
    parts = blocks(rows, ROWS_A_TASK)
    tasks, results = Lazily(lambda block: (standing_alone(places.take(block)), folder), parts), [np.empty(0)]
    with progress(label, len(rows)) as advance:
        done = fan_out(work, tasks) if len(rows) >= MIN_ROWS_FOR_PROCESSES else in_threads(work, list(tasks))
        for block, found in zip(parts, done, strict=True):
            results.append(np.ravel(found))
            advance(len(block))
    return np.concatenate(results)


def _greys(task: Task) -> list[np.ndarray | None]:
    """Each distinct image is decoded once."""
    rows, folder = task
    _, firsts, places = np.unique(rows["key"].to_numpy(), return_index=True, return_inverse=True)
    broken: list[int] = []
    column = ImageReader(rows, folder).crops(firsts, broken=broken).reshape(-1, CROP_SIZE, 3)
    greys = np.asarray(Image.fromarray(column).convert("L")).reshape(-1, CROP_SIZE, CROP_SIZE)
    return [None if place in broken else greys[place] for place in places.tolist()]


def _measure(task: Task) -> list[tuple[float, float]]:
    def measure(face: np.ndarray) -> tuple[float, float]:
        contrast, edges = (cv2.meanStdDev(x)[1].item() for x in (face, cv2.Laplacian(face, cv2.CV_16S)))
        return contrast, edges / max(contrast, 1)

    return [(np.nan, np.nan) if grey is None else measure(grey[FACE]) for grey in _greys(task)]


def _compare(task: Task) -> list[float]:
    details = [None if grey is None else _detail(grey) for grey in _greys(task)]
    pairs = zip(details[::2], details[1::2], strict=True)
    return [0 if one is None or other is None else _correlation(one, other) for one, other in pairs]


def _detail(grey: np.ndarray) -> np.ndarray:
    """Coarser than what resizing and JPEG change, and finer than what all faces share."""
    small = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(
        cv2.subtract(cv2.GaussianBlur(small, (0, 0), 0.7), cv2.GaussianBlur(small, (0, 0), 2.0))
    )


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    middle, views = one[BORDER:-BORDER, BORDER:-BORDER], (other, cv2.flip(other, 1))
    shifts = [cv2.minMaxLoc(cv2.matchTemplate(view, middle, cv2.TM_CCOEFF_NORMED)) for view in views]
    mirrored = shifts[1][1] > shifts[0][1]
    _, correlation, _, (x, y) = shifts[mirrored]
    if correlation < MIN_UNALIGNED_CORRELATION:
        return float(correlation)
    start, stop = (
        np.array([[1, 0, x], [0, 1, y]], np.float32),
        (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3),
    )
    try:
        warp = (start, cv2.MOTION_AFFINE, stop, None, 1)
        return float(cv2.findTransformECC(middle, views[mirrored], *warp)[0])  # type: ignore[call-overload]
    except cv2.error:  # it does not converge on unlike or featureless images
        return 0.0
