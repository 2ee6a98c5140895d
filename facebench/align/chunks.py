"""A worker's task: turn a run of source images into one crop pack."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.align.detector import Detector
from facebench.align.subject import SIZES, find_in_box, find_subject
from facebench.align.template import fit_similarity, warp
from facebench.align.weights import open_detector
from facebench.errors import FacebenchError
from facebench.manifest.images import (
    MAX_IMAGE_BYTES,
    MOVED_REMEDY,
    BadImageError,
    decode,
    decode_reduced,
    read_spans,
)
from facebench.manifest.packs import PackWriter, writing_pack
from facebench.manifest.schema import CROP_SIZE, SCHEMA, digest
from facebench.runtime.opencv import cv2
from facebench.sources.listing import IS_CROP

# The quality of insightface's own packs, with the colour kept at full resolution.
JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Chunk:
    rows: pa.Table
    folder: Path  # the manifest's
    pack: Path
    detector: tuple[Path, str] | None  # the file and its hash
    any_size: bool  # images that stay as they are need not be crops
    keep_faceless: bool


def align_chunk(chunk: Chunk) -> int:
    """Write the chunk's pack, and return the number of images."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # every core has a worker of its own
    rows = chunk.rows.to_pylist()
    try:
        with writing_pack(chunk.pack) as pack:
            for row, data in zip(rows, read_spans(chunk.folder, chunk.rows), strict=True):
                try:
                    _treat(chunk, row, _checked(row, data), pack)
                except BadImageError as reason:
                    row.update(
                        dropped=str(reason),
                        **dict.fromkeys(("file", "offset", "length", "digest", "landmarks")),
                    )
            pack.finish(pa.Table.from_pylist(rows, SCHEMA))
    finally:
        cv2.setNumThreads(threads)
    return len(rows)


def _checked(row: Row, data: bytes | OSError) -> bytes:
    if row["dropped"]:
        raise BadImageError(row["dropped"])
    if row["length"] > MAX_IMAGE_BYTES:
        raise BadImageError("too large")
    if isinstance(data, FileNotFoundError | PermissionError):  # it was there when it was listed
        raise FacebenchError(f"Cannot read the image {row['key']} from {data.filename}. {MOVED_REMEDY}")
    if isinstance(data, OSError):
        raise data
    found = digest(data)
    if row["digest"] not in (None, found):
        raise FacebenchError(
            f"The image {row['key']} has changed since it was listed. Run `prepare` on its source."
        )
    row["digest"], row["source_digest"] = found, row["source_digest"] or found
    return data


def _treat(chunk: Chunk, row: Row, data: bytes, pack: PackWriter) -> None:
    """Fill in `row`, and add its crop to `pack`."""
    if row[IS_CROP]:
        if decode(data).size != (CROP_SIZE, CROP_SIZE) and not chunk.any_size:
            raise BadImageError(f"not {CROP_SIZE}×{CROP_SIZE}")
        return
    given = np.reshape(row["landmarks"] or [], (-1, 2))
    if len(given) == 5:
        pixels, factor, landmarks = np.asarray(decode(data)), 1, given
    elif chunk.detector is None:
        raise BadImageError("no landmarks")
    else:
        pixels, factor, found = _detect(_open_detector(*chunk.detector), data, row, given)
        if found is None:
            if not chunk.keep_faceless:
                raise BadImageError("no face in its box" if row["box"] else "no face")
            row["landmarks"] = None
            return _add_crop(row, warp(pixels, _plain_crop(pixels, row["box"])), pack)
        landmarks = found

    matrix = fit_similarity(landmarks)
    (nose_x, nose_y), (height, width) = landmarks[2].tolist(), pixels.shape[:2]
    if matrix is None or not (-0.1 < nose_x / width < 1.1 and -0.1 < nose_y / height < 1.1):
        raise BadImageError("bad landmarks")
    row["landmarks"] = _enlarge(landmarks, factor).ravel().tolist()
    _add_crop(row, warp(pixels, matrix), pack)


def _add_crop(row: Row, pixels: np.ndarray, pack: PackWriter) -> None:
    crop = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1]
    row.update(file=pack.name, offset=pack.size, length=crop.size)
    row["digest"] = pack.add([crop.tobytes()])


def _plain_crop(pixels: np.ndarray, box: list[float] | None) -> np.ndarray:
    """The matrix that takes the square around a box, or else the photo's middle square, to a crop."""
    height, width = pixels.shape[:2]
    side, centre = float(min(height, width)), np.array([width, height]) / 2
    if box and (longer := max(box[2] - box[0], box[3] - box[1])) > 0:
        side, centre = longer, np.reshape(box, (2, 2)).mean(0)
    return np.asarray(np.c_[np.eye(2), side / 2 - centre] * CROP_SIZE / side)


def _detect(
    detector: Detector, data: bytes, row: Row, given: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray | None]:
    """The photo, shrunk as far as its crop loses nothing; the factor; and the subject's landmarks there."""
    box = row["box"] or (_box_around(given) if len(given) else None)
    if box:
        pixels = np.asarray(decode(data))
        subject = find_in_box(detector, pixels, tuple(box)) if box[2] > box[0] else None  # type: ignore[arg-type]
        factor = 1
    else:
        image, factor = decode_reduced(data, SIZES[-1])
        pixels = np.asarray(image)
        subject = find_subject(detector, pixels)
    row["faces"], row["face_score"] = (subject.faces, subject.face.score) if subject else (0, None)
    if subject is None:
        return pixels, factor, given if len(given) else None  # MegaFace's eyes and nose
    landmarks = subject.face.landmarks
    matrix = fit_similarity(landmarks) if factor > 1 else None
    if matrix is None or (magnification := float(np.hypot(*matrix[0, :2]))) <= 1:
        return pixels, factor, landmarks
    image, finer = decode_reduced(data, max(image.size) * magnification)
    return np.asarray(image), finer, _enlarge(landmarks, factor // finer)


def _box_around(points: np.ndarray) -> list[float]:
    """A face is about 2.5 times as wide as its eyes are apart."""
    reach = 1.25 * float(np.hypot(*(points[1] - points[0])))
    return [*(points[2] - reach), *(points[2] + reach)]


def _enlarge(points: np.ndarray, factor: int) -> np.ndarray:
    return points if factor == 1 else (points + 0.5) * factor - 0.5


@lru_cache(maxsize=1)
def _open_detector(path: Path, file_hash: str) -> Detector:
    return open_detector(path)
