"""torch's errors that come from the machine, as messages that say what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from facebench.errors import FacebenchError
from facebench.runtime.devices import is_out_of_memory

CARRY_ON = "Give the command again to carry on from the last checkpoint"
QUOTED = 400  # characters of torch's own message


class LostPeerError(FacebenchError):
    """Another process of the team has ended, and knows why."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        text = " ".join(str(error).split())
        if is_out_of_memory(error):
            raise FacebenchError(
                "Training ran out of memory. Split each batch with --accumulate, or lower --batch-size; with "
                "many classes, add --sample-rate or --devices."
            ) from None
        if "DataLoader worker" in text:
            raise FacebenchError(
                "A loader process failed, most often for lack of memory or of room in /dev/shm "
                f"({text[-QUOTED:]}). {CARRY_ON}, with fewer --workers."
            ) from None
        if "find_unused_parameters" in text:
            raise FacebenchError(
                "The backbone has a parameter that gets no gradient, which several processes cannot train. "
                "Remove it, or set its requires_grad to False."
            ) from None
        if isinstance(error, torch.distributed.DistError) or "gloo/transport" in text:
            raise LostPeerError(
                f"The processes of this training cannot reach each other ({text[:QUOTED]}). {CARRY_ON}."
            ) from None
        raise
