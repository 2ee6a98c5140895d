"""A worker's task: turn a run of source images into one crop pack."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from facebench.align.packs import write_pack
from facebench.align.scrfd import Scrfd
from facebench.align.subject import SIZES, find_subject
from facebench.align.template import fit_similarity, warp
from facebench.manifest.images import BadImageError, decode, decode_reduced
from facebench.manifest.schema import CROP_SIZE, SCHEMA, digest
from facebench.sources.folders import SourceImage

MAX_FILE_BYTES = 512 << 20
# The quality of insightface's own packs, with the colour kept at full resolution.
JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True)
class Chunk:
    """With neither a detector nor landmarks, the images are crops already and stay where they are."""

    images: list[SourceImage]
    root: Path
    root_from_manifest: str
    pack: Path
    detector: tuple[Path, str] | None  # the file and its hash
    landmarks: np.ndarray | None  # (len(images), 5, 2)


def align_chunk(chunk: Chunk) -> int:
    """Write the chunk's pack, and return the number of images."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # every core has a worker of its own
    crops = bytearray()
    rows = []
    try:
        for position, image in enumerate(chunk.images):
            row: dict[str, Any] = {"key": image.key, "identity": image.identity}
            try:
                _align_image(chunk, position, row, crops)
            except BadImageError as reason:
                row["dropped"] = str(reason)
            rows.append(row)
    finally:
        cv2.setNumThreads(threads)
    write_pack(chunk.pack, bytes(crops), pa.Table.from_pylist(rows, SCHEMA))
    return len(rows)


def _align_image(chunk: Chunk, position: int, row: dict[str, Any], crops: bytearray) -> None:
    """Fill in `row`, and append the crop to `crops`."""
    source = chunk.images[position]
    if source.identity is None:
        raise BadImageError("no identity folder")
    data = _read(chunk.root, source)
    row["source_digest"] = digest(data)
    if chunk.detector is not None:
        pixels, factor, landmarks = _detect(_open_detector(*chunk.detector), data, row)
    elif chunk.landmarks is not None:
        pixels, factor, landmarks = np.asarray(decode(data)), 1, chunk.landmarks[position]
        if np.isnan(landmarks).all():
            raise BadImageError("no landmarks")
    else:
        if decode(data).size != (CROP_SIZE, CROP_SIZE):
            raise BadImageError(f"not {CROP_SIZE}×{CROP_SIZE}")
        file = f"{chunk.root_from_manifest}/{source.key}"
        row.update(file=file, offset=0, length=len(data), digest=row["source_digest"])
        return

    matrix = fit_similarity(landmarks)
    (nose_x, nose_y), (height, width) = landmarks[2].tolist(), pixels.shape[:2]
    if matrix is None or not (-0.1 < nose_x / width < 1.1 and -0.1 < nose_y / height < 1.1):
        raise BadImageError("bad landmarks")
    crop = cv2.imencode(".jpg", cv2.cvtColor(warp(pixels, matrix), cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1]
    encoded = crop.tobytes()
    row.update(
        file=f"{chunk.pack.parent.name}/{chunk.pack.name}",
        offset=len(crops),
        length=len(encoded),
        digest=digest(encoded),
        landmarks=_enlarge(landmarks, factor).ravel().tolist(),
    )
    crops += encoded


def _detect(detector: Scrfd, data: bytes, row: dict[str, Any]) -> tuple[np.ndarray, int, np.ndarray]:
    """The photo, shrunk as far as its crop loses nothing; the factor; and the subject's landmarks there."""
    image, factor = decode_reduced(data, SIZES[-1])
    pixels = np.asarray(image)
    subject = find_subject(detector, pixels)
    row["faces"] = subject.faces if subject else 0
    if subject is None:
        raise BadImageError("no face")
    row["face_score"] = subject.face.score
    landmarks = subject.face.landmarks
    matrix = fit_similarity(landmarks) if factor > 1 else None
    if matrix is None or (magnification := float(np.hypot(*matrix[0, :2]))) <= 1:
        return pixels, factor, landmarks
    image, finer = decode_reduced(data, max(image.size) * magnification)
    return np.asarray(image), finer, _enlarge(landmarks, factor // finer)


def _enlarge(points: np.ndarray, factor: int) -> np.ndarray:
    return points if factor == 1 else (points + 0.5) * factor - 0.5


def _read(root: Path, source: SourceImage) -> bytes:
    if source.size > MAX_FILE_BYTES:
        raise BadImageError("too large")
    try:
        return (root / source.key).read_bytes() if source.size else b""
    except (FileNotFoundError, PermissionError):  # other errors are the disk's, not the image's
        raise BadImageError("unreadable") from None


@lru_cache(maxsize=1)
def _open_detector(path: Path, file_hash: str) -> Scrfd:
    return Scrfd(path)
