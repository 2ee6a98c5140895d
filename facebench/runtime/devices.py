"""Choosing a torch device, and getting the most from a CPU."""

import torch
from threadpoolctl import threadpool_limits

from facebench.errors import FacebenchError
from facebench.runtime.threads import MAX_THREADS
from facebench.runtime.workers import core_count


def pick_device(name: str | None = None) -> torch.device:
    """The named device, checked; or the best one present."""
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name is None or name == "auto":
        return torch.device(present[0])
    if str(name) not in present:
        raise FacebenchError(f"There is no device '{name}' here. Choose from: {', '.join(present)}.")
    return torch.device(name)


def device_for(name: str | None, local_rank: int) -> torch.device:
    """For one of a team's processes on this machine."""
    device = pick_device(name)
    if device.type == "cpu":
        return device
    if device.type != "cuda" or device.index is not None:
        raise FacebenchError(
            "Several processes train on --device cpu or cuda. Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if local_rank >= (count := torch.cuda.device_count()):
        raise FacebenchError(f"This machine has {count} GPUs, and each process needs one. Start fewer.")
    return torch.device("cuda", local_rank)


def every_one_of(device: torch.device) -> list[torch.device]:
    """`cuda` without a number is all the GPUs."""
    if device.type != "cuda" or device.index is not None:
        return [device]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def usable_cores() -> int:
    """Within the container's quota and OMP_NUM_THREADS."""
    return min(core_count(), torch.get_num_threads())


def thread_count() -> int:
    """How many Python threads may each take one of torch's cores."""
    return min(torch.get_num_threads(), MAX_THREADS)


def is_out_of_memory(error: BaseException) -> bool:
    by_text = any(words in str(error) for words in ("can't allocate memory", "out of memory", "bad_alloc"))
    return by_text or isinstance(error, torch.OutOfMemoryError | MemoryError)


def cpu_has_bf16() -> bool:
    """Without these instructions bf16 is emulated, and slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def cpu_has_int8() -> bool:
    """Without these instructions torch multiplies int8 matrices in a plain loop."""
    return bool(torch.cpu.get_capabilities().get("avx512_vnni")) and torch.backends.mkldnn.is_available()


def take_share_of_cores(threads: int) -> None:
    """For each of several threads that run torch at once. The limit is the calling thread's alone."""
    threadpool_limits(max(1, torch.get_num_threads() // threads), "openmp")
