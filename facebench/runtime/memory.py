"""How much memory there is, and keeping what is freed for reuse."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# mallopt's settings, from malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
RECYCLING = {TRIM_THRESHOLD: -1, MMAP_MAX: 0}
# Where glibc's own adjustment of them ends up.
USUAL = {TRIM_THRESHOLD: 64 << 20, MMAP_THRESHOLD: 32 << 20, MMAP_MAX: 65536}


def machine_memory() -> float:
    """In bytes, within a container's limit. Infinite where the system does not tell."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else math.inf
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return min(whole, int(limit)) if limit.isdigit() else whole


@cache
def recycle_memory() -> None:
    """glibc recycles pieces up to the largest that it has seen freed. Else each array gets new pages."""
    bytes(31 << 20)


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
