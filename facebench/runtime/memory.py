"""Keeping freed memory for reuse."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt's settings, from malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
RECYCLING = {TRIM_THRESHOLD: -1, MMAP_MAX: 0}
# Where glibc's own adjustment of them ends up.
USUAL = {TRIM_THRESHOLD: 64 << 20, MMAP_THRESHOLD: 32 << 20, MMAP_MAX: 65536}


@contextmanager
def recycled_memory() -> Iterator[None]:
    """glibc gives each large tensor new pages, and touching them takes up to a fifth of a training step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in RECYCLING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
