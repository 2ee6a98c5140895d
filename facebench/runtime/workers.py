"""The one way to fan work out over processes."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from facebench.errors import FacebenchError

Task = TypeVar("Task")
Result = TypeVar("Result")
Lane = TypeVar("Lane")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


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


def in_lanes(
    work: Callable[[Task, Lane], None], tasks: Sequence[Task], lanes: Sequence[Lane], threads: int
) -> Iterator[tuple[list[int], dict[int, bool]]]:
    """For long tasks: a process for each lane, so that one that dies takes no other's task with it.

    About once a second, yields the numbers of the running tasks, and for each that has ended whether its
    process survived it. When it is left early, the processes get SIGTERM and are waited for.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    pools: dict[int, tuple[Any, Future[int]]] = {}  # by lane, with the process's id
    running: dict[Future[None], tuple[int, int]] = {}
    waiting, free = deque(range(len(tasks))), list(range(len(lanes)))
    try:
        while waiting or running:
            while waiting and free:
                if (lane := free.pop(0)) not in pools:
                    limits = dict.fromkeys(THREAD_VARIABLES, str(threads))
                    pool = ProcessPoolExecutor(
                        1, initializer=_follow_parent, initargs=(os.getpid(), Path.cwd()), env=limits
                    )
                    pools[lane] = pool, pool.submit(os.getpid)
                number = waiting.popleft()
                running[pools[lane][0].submit(work, tasks[number], lanes[lane])] = number, lane
            ended = {}
            for future in wait(running, 1, FIRST_COMPLETED).done:
                number, lane = running.pop(future)
                free.append(lane)
                ended[number] = not isinstance(future.exception(), BrokenExecutor)
                future.result() if ended[number] else pools.pop(lane)[0].shutdown()
            yield [number for number, _ in running.values()], ended
    finally:
        for _, lane in running.values():
            with suppress(BrokenExecutor, ProcessLookupError):
                os.kill(pools[lane][1].result(), signal.SIGTERM)
        for pool, _ in pools.values():
            pool.shutdown()


def _follow_parent(parent: int, folder: Path) -> None:
    """Leave Ctrl-C to the parent, and exit if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)  # which lets a training save its checkpoint

    from joblib.externals.loky import process_executor

    # With psutil installed, loky takes a worker that has loaded torch for one that leaks, and replaces it.
    process_executor._USE_PSUTIL = False
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
