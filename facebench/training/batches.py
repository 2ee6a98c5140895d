"""Loading batches of crops, and varying them."""

import signal
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader

MAX_CACHE_BYTES = 1 << 30
MAX_SHIFT = 1 / 28  # of the crop's side
BRIGHTNESS = 0.35
CONTRAST = 0.2
COLOUR = 0.1


class Crops:
    """Indexed by a whole batch of row numbers. A set that is small enough is decoded only once."""

    def __init__(self, reader: ImageReader, labels: np.ndarray, size: int) -> None:
        self.reader, self.labels, self.size = reader, labels, size
        self.cached = len(reader) * size * size * 3 <= MAX_CACHE_BYTES
        self._pixels = np.empty((len(reader) * self.cached, size, size, 3), np.uint8)
        self._decoded = np.zeros(len(self._pixels), bool)

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        if self.cached and len(new := rows[~self._decoded[rows]]):
            self._pixels[new] = self.reader.crops(new, self.size)
            self._decoded[new] = True
        crops = self._pixels[rows] if self.cached else self.reader.crops(rows, self.size)
        return torch.from_numpy(crops), torch.from_numpy(self.labels[rows])


class _ErrorsAsValues(Dataset[tuple[Tensor, Tensor] | FacebenchError]):
    """A loader process that raises buries the message in a traceback, so it hands the error over instead."""

    def __init__(self, crops: Crops) -> None:
        self.crops = crops

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor] | FacebenchError:
        try:
            return self.crops[rows]
        except FacebenchError as error:
            return error


def _leave_ctrl_c_to_the_trainer(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def load(
    crops: Crops, batches: Iterator[np.ndarray], device: torch.device, workers: int
) -> Iterator[tuple[Tensor, Tensor, float]]:
    """uint8 crops and labels, on the device, and the seconds for which the caller waited."""
    asked = time.monotonic()
    loader = DataLoader(
        _ErrorsAsValues(crops),
        batch_size=None,
        sampler=batches,
        num_workers=0 if crops.cached else workers,
        worker_init_fn=_leave_ctrl_c_to_the_trainer,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting the loader would draw from the training's own stream
    )
    for batch in loader:
        if isinstance(batch, FacebenchError):
            raise batch
        pixels, labels = batch
        yield (
            pixels.to(device, non_blocking=True),
            labels.to(device, non_blocking=True),
            time.monotonic() - asked,
        )
        asked = time.monotonic()


def augment(images: Tensor, kind: str) -> Tensor:
    """`flip` mirrors half the batch; `jitter` also shifts each image, and varies its light and colour."""
    if kind == "none":
        return images
    count, device = len(images), images.device
    mirrored = torch.rand(count, device=device) < 0.5
    if kind == "flip":
        return torch.where(mirrored[:, None, None, None], images.flip(3), images)

    noise = torch.rand(count, 7, device=device) * 2 - 1
    # grid_sample's coordinates run from -1 to 1.
    side = images.shape[-1]
    line = torch.linspace(-1, 1, side, device=device)
    x = line * torch.where(mirrored, -1.0, 1.0)[:, None] + 2 * MAX_SHIFT * noise[:, 0:1]
    y = line + 2 * MAX_SHIFT * noise[:, 1:2]
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1).clamp_(-1, 1)
    images = functional.grid_sample(images, grid, align_corners=True)
    gain = ((1 + BRIGHTNESS * noise[:, 2:3]) * (1 + COLOUR * noise[:, 3:6]))[:, :, None, None]
    contrast = 1 + CONTRAST * noise[:, 6, None, None, None]
    return images.mul_(contrast).add_(1).mul_(gain).sub_(1).clamp_(-1, 1)
