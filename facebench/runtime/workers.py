"""The one way to fan work out over processes."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from facebench.errors import FacebenchError

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Lazily(Generic[Task]):
    """Tasks that are made only as workers ask for them, because together they would fill the memory."""

    make: Callable[[Any], Task]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Task]:
        return map(self.make, self.items)


def core_count() -> int:
    """The cores that this process may use, within its affinity mask and container quota."""
    import joblib

    return int(joblib.cpu_count())


def fan_out(
    work: Callable[[Task], Result], tasks: Sequence[Task] | Lazily[Task], workers: int | None = None
) -> Iterator[Result]:
    """Yield `work(task)` for every task, in order."""
    if len(tasks) <= 1 or (count := min(workers or core_count(), len(tasks))) <= 1:
        yield from map(work, tasks)
        return
    import joblib

    # loky starts fresh processes without importing the caller's script, so that needs no __main__ guard.
    pool = joblib.Parallel(
        count,
        backend="loky",
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        initializer=_follow_parent,
        initargs=(os.getpid(), Path.cwd()),  # workers are reused only while these stay the same
    )
    try:
        yield from pool(joblib.delayed(work)(task) for task in tasks)
    except BrokenExecutor:
        raise FacebenchError(
            "A worker process died, most often for lack of memory. Finished work is kept: "
            "give the command again, with fewer --workers."
        ) from None


def _follow_parent(parent: int, folder: Path) -> None:
    """Leave Ctrl-C to the parent, and exit if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
