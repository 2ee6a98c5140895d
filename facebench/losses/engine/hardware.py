"""Tile sizes, memory and matrix products that suit the device."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from facebench.runtime.memory import recycle_memory

ALIGNMENT = 64


@dataclass(frozen=True)
class Tiling:
    block_bytes: int  # of cosines held at once; half the centres' size is always allowed
    tile: int  # numbers in the centres of one matrix product
    strip: int  # cosines that a formula sees at once


# A CPU wants pieces that fit its cache; a GPU wants few kernel launches.
CPU_TILING = Tiling(block_bytes=96 << 20, tile=1 << 20, strip=1 << 20)
GPU_TILING = Tiling(block_bytes=512 << 20, tile=1 << 26, strip=1 << 25)


def tiling_for(device: torch.device) -> Tiling:
    if device.type != "cpu":
        return GPU_TILING
    recycle_memory()
    return CPU_TILING


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """As `torch.empty`. numpy asks Linux for huge pages, which are ten times as quick to touch first."""
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return torch.from_numpy(memory[start : start + size]).view(dtype).view(shape)


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """left @ right."""
    if left.is_cpu and left.dtype == torch.float32 and _onednn_is_faster():
        result = torch.ops.mkldnn._linear_pointwise(left, _dense(right).T, None, "none", [], "")
        return result if out is None else out.copy_(result)
    return torch.mm(left, right, out=out)


def _dense(matrix: Tensor) -> Tensor:
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()


@cache
def _onednn_is_faster() -> bool:
    """torch gives fp32 products to MKL, which leaves an AMD processor's AVX-512 unused."""
    cpu = torch.cpu.get_capabilities()
    amd = any(word in str(cpu.get("cpu_name")) for word in ("AMD", "EPYC", "Ryzen"))
    return amd and bool(cpu.get("avx512_f")) and torch.backends.mkldnn.is_available()
