"""Letting Ctrl-C and SIGTERM wait for a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_stops() -> Iterator[list[int]]:
    """Hold the first Ctrl-C back until the block ends, so that it can checkpoint; and every SIGTERM, which a
    scheduler and a parent process may both send."""
    received: list[int] = []
    held = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in held}
    handlers = {number: h for number, h in handlers.items() if h not in (None, signal.SIG_IGN)}

    def hold(number: int, frame: object) -> None:
        received.append(number)
        if signal.SIGINT in handlers:
            signal.signal(signal.SIGINT, handlers[signal.SIGINT])

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the caller's own handler returned, but the run is unfinished
