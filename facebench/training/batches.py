"""Loading batches of crops."""

import math
import os
import signal
import sys
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.runtime.devices import thread_count
from facebench.runtime.ordering import blocks
from facebench.runtime.progress import progress
from facebench.runtime.workers import end_with_parent

MAX_CACHE_BYTES = 1 << 30
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
AHEAD_ROWS = 2048
MAX_BROKEN_SHARE = 0.001
BROKEN_NAMED = 3


class Decoded(NamedTuple):
    rows: np.ndarray
    pixels: Tensor
    broken: list[int]  # places in the batch


class Crops:
    """Indexed by a whole batch of row numbers. A set that is small enough is decoded only once.

    An image that does not decode gives its place to another of its batch, so that shapes stay as they are.
    """

    def __init__(self, reader: ImageReader, labels: np.ndarray, size: int) -> None:
        self.reader, self.labels, self.size = reader, labels, size
        self.cached = len(reader) * size * size * 3 <= MAX_CACHE_BYTES
        self.skipped: set[int] = set()
        self._pixels = np.empty((len(reader) * self.cached, size, size, 3), np.uint8)
        self._decoded = np.zeros(len(self._pixels), bool)

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        if not self.cached:
            return self.batch(self._decode(rows))
        self._keep(rows[~self._decoded[rows]])
        broken = np.flatnonzero(~self._decoded[rows]).tolist()
        return self.batch(Decoded(rows, torch.from_numpy(self._pixels[rows]), broken))

    def decode_ahead(self) -> None:
        """Quicker than batch by batch, where torch's idle threads compete for the cores."""
        with progress("Decoding", len(self._pixels)) as advance:
            for rows in blocks(np.arange(len(self._pixels)), AHEAD_ROWS):
                self._keep(rows)
                advance(len(rows))

    def _keep(self, rows: np.ndarray) -> None:
        if len(rows):
            _, pixels, broken = self._decode(rows)
            self._pixels[rows] = pixels.numpy()
            self._decoded[np.setdiff1d(rows, rows[broken])] = True

    def _decode(self, rows: np.ndarray) -> Decoded:
        broken: list[int] = []
        pixels = self.reader.crops(rows, self.size, broken, thread_count())
        return Decoded(rows, torch.from_numpy(pixels), broken)

    def batch(self, decoded: Decoded) -> tuple[Tensor, Tensor]:
        rows, pixels, broken = decoded
        if broken:
            self.skip(rows[broken].tolist(), nothing_left=len(broken) == len(rows))
            places = np.arange(len(rows))
            places[broken] = np.resize(np.setdiff1d(places, broken), len(broken))
            rows, pixels = rows[places], pixels[places]
        return pixels, torch.from_numpy(self.labels[rows])

    def skip(self, rows: list[int], *, nothing_left: bool = False) -> None:
        self.skipped.update(rows)
        if nothing_left or len(self.skipped) > math.ceil(MAX_BROKEN_SHARE * len(self.reader)):
            raise FacebenchError(
                f"{len(self.skipped):,} images are not readable crops, such as "
                f"{', '.join(self.skipped_keys()[:BROKEN_NAMED])}, and training skips at most "
                f"{MAX_BROKEN_SHARE:.1%}. `facebench prepare --verify` would drop them."
            )

    def skipped_keys(self) -> list[str]:
        return self.reader.keys(sorted(self.skipped))


class _Decoder(Dataset[Decoded | FacebenchError]):
    """It is sent each batch's rows, so a loader process holds no manifest. One that raises buries the
    message in a traceback, so it hands the error over instead."""

    def __getitem__(self, order: tuple[np.ndarray, ImageReader, int]) -> Decoded | FacebenchError:
        rows, reader, size = order
        broken: list[int] = []
        try:
            return Decoded(rows, torch.from_numpy(reader.crops(np.arange(len(rows)), size, broken)), broken)
        except FacebenchError as error:
            return error


def _leave_stopping_to_the_trainer(worker: int) -> None:
    """A scheduler signals every process, and the trainer needs one more batch before its checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    end_with_parent(os.getppid(), lambda: os._exit(1))


def _as_it_is(decoded: Decoded) -> Decoded:
    return decoded


def load(
    crops: Crops, batches: Iterator[np.ndarray], device: torch.device, workers: int
) -> Generator[tuple[Tensor, Tensor, float], None, None]:
    """uint8 crops and labels, on the device, and the seconds for which the caller waited."""
    asked = time.monotonic()
    direct = crops.cached or not workers
    for pixels, labels in (
        map(crops.__getitem__, batches) if direct else _from_workers(crops, batches, device, workers)
    ):
        # Elsewhere, as on MPS, a copy that does not block may read memory that has since been freed.
        if pinned := device.type == "cuda":
            pixels, labels = pixels.pin_memory(), labels.pin_memory()
        yield (
            pixels.to(device, non_blocking=pinned),
            labels.to(device, non_blocking=pinned),
            time.monotonic() - asked,
        )
        asked = time.monotonic()


def _from_workers(
    crops: Crops, batches: Iterator[np.ndarray], device: torch.device, workers: int
) -> Iterator[tuple[Tensor, Tensor]]:
    loader = DataLoader(
        _Decoder(),
        batch_size=None,
        sampler=((rows, crops.reader.part(rows), crops.size) for rows in batches),
        num_workers=workers,
        collate_fn=_as_it_is,  # type: ignore[arg-type]
        worker_init_fn=_leave_stopping_to_the_trainer,
        pin_memory=device.type == "cuda",
        multiprocessing_context=START_METHOD,
        generator=torch.Generator(),  # or starting the loader would draw from the training's own stream
    )
    stream: Any = iter(loader)
    try:
        for decoded in stream:
            if isinstance(decoded, FacebenchError):
                raise decoded
            yield crops.batch(decoded)
    finally:  # they ignore the SIGTERM by which Python would end them at its exit
        stream._shutdown_workers()
        for worker in stream._workers:
            worker.kill()
