"""The one image decoder, and the one reader of the bytes that manifest rows point at."""

import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from facebench.errors import FacebenchError
from facebench.manifest.schema import CROP_SIZE, DIGEST, digest

MAX_PIXELS = 120_000_000
# Named, because Pillow would hand some other formats (EPS) to an outside interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF", "GIF", "AVIF")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


class BadImageError(Exception):
    """Its message is the reason to record in the `dropped` column."""


def decode(data: bytes) -> Image.Image:
    """An upright 8-bit RGB image."""
    return decode_reduced(data, math.inf)[0]


def decode_reduced(data: bytes, min_side: float) -> tuple[Image.Image, int]:
    """As `decode`, but shrunk by 2, 4 or 8 while the longer side stays `min_side`. Also gives the factor."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        factor = next((f for f in (8, 4, 2) if max(image.size) >= f * min_side and min(image.size) >= f), 1)
        # A JPEG can skip most of its decoding for this.
        drafted = factor > 1 and image.draft(None, (image.width // factor, image.height // factor))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode != "RGB":
            image = image.convert("RGB")
        return image if factor == 1 or drafted else image.reduce(factor), factor
    except Image.DecompressionBombError:
        raise BadImageError("too large") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise BadImageError("unreadable") from error


class ImageReader:
    """Random access to the crops of some manifest rows. Holds no open file, so threads can share it."""

    def __init__(self, rows: pa.Table, folder: Path) -> None:
        self._rows = rows.select(["key", "file", "offset", "length", "digest"]).combine_chunks()
        self._folder = folder

    def __len__(self) -> int:
        return len(self._rows)

    def crops(self, indices: np.ndarray, size: int = CROP_SIZE) -> np.ndarray:
        """uint8 RGB, (len(indices), size, size, 3). A smaller `size` averages the crop down."""
        batch = np.empty((len(indices), size, size, 3), np.uint8)
        for slot, (key, data) in enumerate(self._read(indices)):
            try:
                image = decode(data)
            except BadImageError as error:
                raise FacebenchError(f"The image {key} is {error}. Run `facebench prepare` again.") from None
            if image.size != (CROP_SIZE, CROP_SIZE):
                raise FacebenchError(
                    f"The image {key} is {image.width}×{image.height}, not an aligned "
                    f"{CROP_SIZE}×{CROP_SIZE} crop. Align it with `facebench prepare`."
                )
            batch[slot] = np.asarray(
                image if size == CROP_SIZE else image.resize((size, size), Image.Resampling.BOX)
            )
        return batch

    def digests(self) -> pa.Array:
        """Every row's digest; rows are read only if the manifest lacks some."""
        if not self._rows["digest"].null_count:
            return self._rows["digest"].combine_chunks()
        return pa.array((digest(data) for _, data in self._read(np.arange(len(self)))), DIGEST)

    def _read(self, indices: np.ndarray) -> Iterator[tuple[str, bytes]]:
        columns = self._rows.take(indices).to_pydict().values()
        for key, name, offset, length, expected in zip(*columns, strict=True):
            try:
                with open(f"{self._folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (hot loop)
                    file.seek(offset)
                    data = file.read(length)
            except OSError as error:
                raise FacebenchError(
                    f"Cannot read the image {key} from {(self._folder / name).resolve()}: {error.strerror}. "
                    "A manifest must move together with its images; or run `facebench prepare` again."
                ) from None
            if len(data) != length or (expected is not None and digest(data) != expected):
                raise FacebenchError(
                    f"The image {key} in {(self._folder / name).resolve()} has changed since the manifest "
                    "was made. Restore it, or run `facebench prepare` again."
                )
            yield key, data
