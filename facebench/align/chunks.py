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
from facebench.align.subject import find_subject
from facebench.align.template import fit_similarity, warp
from facebench.manifest.images import BadImageError, decode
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
    image = decode(data)
    if chunk.detector is None and chunk.landmarks is None:
        if image.size != (CROP_SIZE, CROP_SIZE):
            raise BadImageError(f"not {CROP_SIZE}×{CROP_SIZE}")
        file = f"{chunk.root_from_manifest}/{source.key}"
        row.update(file=file, offset=0, length=len(data), digest=row["source_digest"])
        return

    pixels = np.asarray(image)
    if chunk.detector is not None:
        subject = find_subject(_open_detector(*chunk.detector), pixels)
        if subject is None:
            row["faces"] = 0
            raise BadImageError("no face")
        landmarks = subject.face.landmarks
        row.update(faces=subject.faces, face_score=subject.face.score)
    elif chunk.landmarks is not None:
        landmarks = chunk.landmarks[position]
        if np.isnan(landmarks).all():
            raise BadImageError("no landmarks")

    matrix = fit_similarity(landmarks)
    nose_x, nose_y = landmarks[2].tolist()
    if matrix is None or not (-0.1 < nose_x / image.width < 1.1 and -0.1 < nose_y / image.height < 1.1):
        raise BadImageError("bad landmarks")
    crop = cv2.imencode(".jpg", cv2.cvtColor(warp(pixels, matrix), cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1]
    encoded = crop.tobytes()
    row.update(
        file=f"{chunk.pack.parent.name}/{chunk.pack.name}",
        offset=len(crops),
        length=len(encoded),
        digest=digest(encoded),
        landmarks=landmarks.ravel().tolist(),
    )
    crops += encoded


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
