"""Long tasks, each in a process of its own, so that one that dies takes no other with it."""

import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from facebench.runtime.cluster import Died, Needs, current_cluster
from facebench.runtime.signals import held_stops
from facebench.runtime.workers import SECONDS_TO_STOP, follow_parent

Task = TypeVar("Task")
Lane = TypeVar("Lane")
Result = TypeVar("Result")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
SECONDS_AFTER_A_FAULT = 10


class Runner(Protocol):
    def submit(self, lane: int, work: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def outcome(self, lane: int, future: Future[Any]) -> Any:
        """The result, or `Died`."""

    def close(self, running: dict[Future[Any], int], seconds: float) -> None:
        """Asks the tasks of these lanes to stop, and ends those that have not after so long."""


def in_lanes(
    work: Callable[[Task, Lane], Result], tasks: Sequence[Task], lanes: Sequence[Lane], needs: Needs
) -> Generator[tuple[list[int], dict[int, Result | Died]], None, None]:
    """About once a second, yields the numbers of the running tasks, and the results of those that ended.

    Ctrl-C and SIGTERM are passed on to the tasks, and take effect once those have stopped.
    """
    cluster = current_cluster()
    runner: Runner = cluster.runner(needs) if cluster else _Processes(needs.threads)
    running: dict[Future[Any], tuple[int, int]] = {}
    waiting, free = deque(range(len(tasks))), list(range(len(lanes)))
    with held_stops() as stops:
        try:
            while (waiting or running) and not stops:
                while waiting and free:
                    number, lane = waiting.popleft(), free.pop(0)
                    running[runner.submit(lane, work, tasks[number], lanes[lane])] = number, lane
                ended = {}
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    number, lane = running.pop(future)
                    ended[number] = runner.outcome(lane, future)
                    free.append(lane)
                if not stops:  # a scheduler signals the tasks too, and that is no failure of theirs
                    yield [number for number, _ in running.values()], ended
        finally:
            seconds = SECONDS_TO_STOP if stops else SECONDS_AFTER_A_FAULT
            runner.close({future: lane for future, (_, lane) in running.items()}, seconds)


class _Processes:
    """Each lane keeps its process from task to task, and with it all that it has imported and compiled."""

    def __init__(self, threads: int) -> None:
        self._limits = dict.fromkeys(THREAD_VARIABLES, str(threads))
        self._pools: dict[int, tuple[Any, Future[int]]] = {}  # with the process's id

    def submit(self, lane: int, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from joblib.externals.loky import ProcessPoolExecutor

        if lane in self._pools:
            with suppress(BrokenExecutor):  # it may have died between two tasks
                return self._pools[lane][0].submit(work, *arguments)
        start = {"initializer": follow_parent, "initargs": (os.getpid(), Path.cwd()), "env": self._limits}
        pool = ProcessPoolExecutor(1, **start)
        self._pools[lane] = pool, pool.submit(os.getpid)
        return pool.submit(work, *arguments)

    def outcome(self, lane: int, future: Future[Any]) -> Any:
        if not isinstance(future.exception(), BrokenExecutor | SystemExit):
            return future.result()
        self._pools.pop(lane)[0].shutdown()
        return Died()

    def close(self, running: dict[Future[Any], int], seconds: float) -> None:
        try:
            self._signal(running, signal.SIGTERM)
            wait(running, seconds)
        finally:
            self._signal(running, getattr(signal, "SIGKILL", signal.SIGTERM))
            for pool, _ in self._pools.values():
                pool.shutdown()

    def _signal(self, running: dict[Future[Any], int], number: int) -> None:
        for future, lane in running.items():
            with suppress(BrokenExecutor, ProcessLookupError):
                if not future.done():
                    os.kill(self._pools[lane][1].result(), number)
