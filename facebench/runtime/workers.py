"""The one way to fan short tasks out over processes: this machine's, or a Ray cluster's."""

import multiprocessing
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
from facebench.runtime.cluster import current_cluster
from facebench.runtime.startup import end_quickly, forgo_pandas

Task = TypeVar("Task")
Result = TypeVar("Result")

SECONDS_TO_STOP = 120  # for a step and a checkpoint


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
    if (cluster := current_cluster()) and len(tasks) > 1 and workers != 1:
        yield from cluster.fan_out(work, tasks, workers)
        return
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
        initializer=_start_worker,
        initargs=(os.getpid(), Path.cwd()),  # workers are reused only while these stay the same
    )
    try:
        yield from pool(joblib.delayed(work)(task) for task in tasks)
    except BrokenExecutor:
        raise FacebenchError(
            "A worker process died, most often for lack of memory. Finished work is kept: "
            "give the command again, with fewer --workers."
        ) from None


def _start_worker(parent: int, folder: Path) -> None:
    forgo_pandas()
    follow_parent(parent, folder)


def follow_parent(parent: int, folder: Path) -> None:
    """A worker's start: leave Ctrl-C to the parent, and end if the parent is killed."""
    from joblib.externals.loky import process_executor

    # With psutil installed, loky takes a worker that has loaded torch for one that leaks, and replaces it.
    process_executor._USE_PSUTIL = False
    os.chdir(folder)
    end_quickly()
    multiprocessing.set_start_method("spawn", force=True)  # a process spawned from here would not know "loky"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent(parent, _end_gracefully)


def _end_gracefully() -> None:
    os.kill(os.getpid(), signal.SIGTERM)  # which lets a training save its checkpoint
    time.sleep(SECONDS_TO_STOP)
    os._exit(1)


def end_with_parent(parent: int, end: Callable[[], object]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        end()

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
