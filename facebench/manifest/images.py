"""The one image decoder, and the one reader of the bytes that manifest rows point at."""

import io
import math
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import simplejpeg
from PIL import Image, ImageOps

from facebench.errors import FacebenchError
from facebench.manifest.schema import BLOCK_ROWS, CROP_SIZE, digest, with_columns
from facebench.runtime.memory import recycle_memory
from facebench.runtime.ordering import blocks

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 512 << 20
CROPS_A_TASK = 32
SWEEP_BUFFER = 1 << 18  # for rows that follow one another in a file; other reads are unbuffered
MOVED_REMEDY = "If the images have moved, say where: `facebench inspect MANIFEST --moved-to PLACE`."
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


def decode_crop(data: bytes) -> np.ndarray:
    """`decode`'s pixels, as an array. For a plain JPEG it is twice as quick, and lets other threads run."""
    with suppress(ValueError, KeyError):  # the latter for a subsampling that it has no name for
        *size, colours, _ = simplejpeg.decode_jpeg_header(data)
        if size == [CROP_SIZE, CROP_SIZE] and colours == "YCbCr" and not _may_be_turned(data):
            return simplejpeg.decode_jpeg(data)
    if (image := decode(data)).size != (CROP_SIZE, CROP_SIZE):
        raise BadImageError(f"{image.width}×{image.height}, not an aligned {CROP_SIZE}×{CROP_SIZE} crop")
    return np.asarray(image)


def _may_be_turned(jpeg: bytes) -> bool:
    """An orientation stands in an APP1 segment, as Exif or XMP."""
    return b"\xff\xe1" in jpeg


def suffix_of(data: bytes) -> str:
    """The file suffix that suits an encoded image."""
    if data.startswith(b"\xff\xd8"):
        return ".jpg"
    try:
        return f".{Image.open(io.BytesIO(data), formats=FORMATS).format}".lower()
    except Exception as error:  # as in decode_reduced
        raise BadImageError("unreadable") from error


def _averaged(crops: np.ndarray, size: int) -> np.ndarray:
    if size == CROP_SIZE:
        return crops
    column = Image.fromarray(crops.reshape(-1, CROP_SIZE, 3))
    # Across, then down: left to Pillow, the order and so the rounding would depend on the number of crops.
    for shape in ((size, column.height), (size, size * len(crops))):
        column = column.resize(shape, Image.Resampling.BOX)
    return np.asarray(column).reshape(-1, size, size, 3)


def read_spans(folder: Path, rows: pa.Table) -> Iterator[bytes | OSError]:
    """Each row's bytes, which may be short; or why its file cannot be read."""
    file, current = None, None
    try:
        for batch in rows.select(["file", "offset", "length"]).to_batches(BLOCK_ROWS):
            names = batch["file"].cast(pa.string()).to_numpy(zero_copy_only=False)
            offsets, lengths = (batch[name].fill_null(0).to_numpy() for name in ("offset", "length"))
            steps = np.diff(offsets)
            sweeping = int(((steps > 0) & (steps < SWEEP_BUFFER // 8)).sum()) > 0.8 * len(offsets)
            for name, offset, length in zip(names, offsets.tolist(), lengths.tolist(), strict=True):
                if not 0 < length <= MAX_IMAGE_BYTES:
                    yield b""
                    continue
                try:
                    if file is None or name != current:
                        if file is not None:
                            file.close()
                        file, current = None, name
                        file = open(f"{folder}/{name}", "rb", SWEEP_BUFFER * sweeping)  # noqa: PTH123, SIM115 (hot loop)
                    file.seek(offset)
                    yield file.read(length)
                except OSError as error:
                    yield error
    finally:
        if file is not None:
            file.close()


class CropMemo:
    """Decoded crops by their digests, for a process that meets the same ones again and again."""

    def __init__(self, room: int) -> None:
        self._room = room  # in bytes
        self._crops: dict[tuple[bytes | None, int], np.ndarray] = {}

    def fill(self, batch: np.ndarray, digests: list[bytes | None]) -> np.ndarray:
        """Returns the slots that it cannot fill."""
        found = [self._crops.get((known, batch.shape[1])) for known in digests]
        for slot, crop in enumerate(found):
            if crop is not None:
                batch[slot] = crop
        return np.flatnonzero([crop is None for crop in found])

    def keep(self, known: bytes | None, crop: np.ndarray) -> None:
        if known and self._room >= crop.nbytes:
            self._room -= crop.nbytes
            self._crops[known, len(crop)] = crop.copy()


class ImageReader:
    """Random access to the images of some manifest rows. Holds no open file, so threads can share it."""

    memo: ClassVar[CropMemo | None] = None

    def __init__(self, rows: pa.Table, folder: Path) -> None:
        self._rows = rows.select(["key", "file", "offset", "length", "digest"]).combine_chunks()
        self._folder = folder
        recycle_memory()

    def __len__(self) -> int:
        return len(self._rows)

    def part(self, indices: np.ndarray) -> "ImageReader":
        """A reader of these rows alone, small enough to send to another process."""
        rows = self._rows.take(indices)
        return ImageReader(with_columns(rows, file=rows["file"].cast(pa.string())), self._folder)

    def keys(self, indices: list[int]) -> list[str]:
        return list(self._rows["key"].take(pa.array(indices, pa.int64())).to_pylist())

    def crops(
        self, indices: np.ndarray, size: int = CROP_SIZE, broken: list[int] | None = None, threads: int = 1
    ) -> np.ndarray:
        """uint8 RGB, (len(indices), size, size, 3). A smaller `size` averages the crop down. Given `broken`,
        the places of images that do not decode are added to it, and are no error."""
        batch = np.empty((len(indices), size, size, 3), np.uint8)
        indices, slots = np.asarray(indices), np.arange(len(indices))
        if (memo := self.memo) is not None:
            digests = self._rows["digest"].take(indices).to_pylist()
            slots = memo.fill(batch, digests)
        problems: dict[int, BadImageError] = {}

        def fill(some: np.ndarray) -> None:
            crops = np.zeros((len(some), CROP_SIZE, CROP_SIZE, 3), np.uint8)
            for crop, slot, data in zip(crops, some.tolist(), self.read(indices[some]), strict=True):
                try:
                    crop[:] = decode_crop(data)
                except BadImageError as problem:
                    problems[slot] = problem
            batch[some] = _averaged(crops, size)

        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(fill, blocks(slots, CROPS_A_TASK)))
        if broken is not None:
            broken += sorted(problems)
        elif problems:
            raise self.unusable(int(indices[min(problems)]), problems[min(problems)])
        if memo is not None:
            for slot in set(slots.tolist()) - problems.keys():
                memo.keep(digests[slot], batch[slot])
        return batch

    def read(self, indices: np.ndarray) -> Iterator[bytes]:
        """The encoded images, each checked against its digest if it has one."""
        for rows in map(self._rows.take, blocks(indices, BLOCK_ROWS)):
            expected = zip(rows["length"].to_numpy().tolist(), rows["digest"].to_numpy(), strict=True)
            spans = read_spans(self._folder, rows)
            for at, (data, (length, known)) in enumerate(zip(spans, expected, strict=True)):
                if isinstance(data, OSError) or len(data) != length or (known and digest(data) != known):
                    key, path = rows["key"][at], (self._folder / rows["file"][at].as_py()).resolve()
                    raise FacebenchError(
                        f"Cannot read the image {key} from {path}: {data.strerror}. {MOVED_REMEDY}"
                        if isinstance(data, OSError)
                        else f"The image {key} in {path} has changed since the manifest was made. "
                        "Restore it, or run `facebench prepare` again."
                    )
                yield data

    def unusable(self, index: int, problem: BadImageError) -> FacebenchError:
        return FacebenchError(
            f"The image {self._rows['key'][index]} is {problem}. `facebench prepare --verify` would drop it."
        )
