"""Starting a team on one machine, as torchrun does across several."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from facebench.errors import FacebenchError
from facebench.runtime.cluster import Died, Needs
from facebench.runtime.devices import usable_cores
from facebench.runtime.lanes import in_lanes
from facebench.runtime.team import Seat
from facebench.training.faults import CARRY_ON, LostPeerError

Result = TypeVar("Result")

SECONDS_TO_HEAR_THE_REST = 3


def launch(member: Callable[[Seat], Result], size: int) -> Result:
    """The leader's result. They meet in a file, so no port is chosen."""
    outcomes: dict[int, Any] = {}
    threads, deadline = max(1, usable_cores() // size), None
    with tempfile.TemporaryDirectory() as folder:
        seats = [Seat(rank, size, rank, unquote(Path(folder, "meeting").as_uri())) for rank in range(size)]
        with closing(in_lanes(_sit, [member] * size, seats, Needs(threads))) as lanes:
            for _, ended in lanes:
                outcomes |= ended
                if any(isinstance(outcome, Died | Exception) for outcome in outcomes.values()):
                    deadline = deadline or time.monotonic() + SECONDS_TO_HEAR_THE_REST
                    if time.monotonic() > deadline:
                        break
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
    causes = [error for error in errors if not isinstance(error, LostPeerError)]
    if not causes and any(isinstance(outcome, Died) for outcome in outcomes.values()):
        raise FacebenchError(
            f"A training process died, most often for lack of memory. {CARRY_ON}, "
            "with fewer --devices or --workers."
        )
    if errors:
        raise (causes or errors)[0]
    return outcomes[0]


def _sit(member: Callable[[Seat], Result], seat: Seat) -> Result | Exception:
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        with redirect_stdout(sys.stderr):
            return member(seat)
    except (FacebenchError, OSError) as error:
        return error
