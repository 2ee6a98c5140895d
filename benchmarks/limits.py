"""The least time that this machine could take for the core of a job, measured on the spot."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

from harness import timed

from facebench.runtime.workers import core_count

PROBE_BYTES = 256 << 20


def _best(work) -> float:
    return min(timed(work)[0] for _ in range(3))


@cache
def _flop_rate(low_precision: bool) -> float:
    import torch

    from facebench.runtime.devices import cpu_has_bf16

    kind = torch.bfloat16 if low_precision and cpu_has_bf16() else torch.float32
    x = torch.randn(2048, 2048).to(kind)
    through = [x, x.numpy()] if kind == torch.float32 else [x]  # each has its own library
    return 2 * 2048**3 / min(_best(lambda m=m: m @ m) for m in through)


def multiplying(flops: float, *, low_precision: bool = False) -> float:
    return flops / _flop_rate(low_precision)


@cache
def _byte_rates() -> tuple[float, float]:
    piece, count = os.urandom(1 << 20), PROBE_BYTES >> 20

    def write() -> None:
        with tempfile.TemporaryFile() as file:
            file.writelines([piece] * count)

    hashing = _best(lambda: [hashlib.sha256(piece) for _ in range(count)])
    return PROBE_BYTES / _best(write), core_count() * PROBE_BYTES / hashing


def writing(size: float) -> float:
    """From memory into the page cache."""
    return size / _byte_rates()[0]


def hashing(size: float) -> float:
    return size / _byte_rates()[1]


@cache
def net_flops(backbone: str, dim: int) -> float:
    """Forward, for one image."""
    import torch

    from facebench import backbones
    from facebench.training.acceleration import training_flops

    return training_flops(backbones.create(backbone, dim), torch.zeros(1, 3, 112, 112)) / 3


@cache
def detecting_one(detector: Path, photos: Path) -> float:
    """Decoding a photo, and one pass of the detector at its smallest input, on every core."""
    import numpy as np

    from facebench.manifest.images import decode
    from facebench.runtime.onnx_session import open_session

    session = open_session(detector)
    feed = {session.get_inputs()[0].name: np.zeros((1, 3, 128, 128), np.float32)}
    files = [file.read_bytes() for file in sorted(photos.glob("*/*.jpg"))[:300]]
    return (
        _best(lambda: [(decode(data), session.run(None, feed)) for data in files]) / len(files) / core_count()
    )
