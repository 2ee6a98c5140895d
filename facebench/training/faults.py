"""torch's errors that come from the machine, as messages that say what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from facebench.errors import FacebenchError
from facebench.runtime.devices import is_out_of_memory

CARRY_ON = "Give the command again to carry on from the last checkpoint"


class LostPeerError(FacebenchError):
    """Another process of the team has ended, and knows why."""


@contextmanager
def explained(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        text = str(error)
        if is_out_of_memory(error):
            raise FacebenchError(
                f"{device} ran out of memory. Split each batch with --accumulate, or lower --batch-size; "
                "with many classes, add --sample-rate or --devices."
            ) from None
        if "DataLoader worker" in text or "shared memory" in text:
            raise FacebenchError(
                f"A loader process failed, most often for lack of memory or of room in /dev/shm "
                f"({text[:200]}). {CARRY_ON}, with fewer --workers."
            ) from None
        if isinstance(error, torch.distributed.DistError) or "gloo/transport" in text:
            raise LostPeerError(f"Lost touch with another process of this training. {CARRY_ON}.") from None
        raise
