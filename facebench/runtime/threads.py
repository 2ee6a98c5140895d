"""Fanning numpy's work out over threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_THREADS = 16  # more would wait for Python's lock


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """Yield `work(task)` for every task, in order, on as many threads as numpy may use.

    Each keeps its matrix products to one core. So the steps between products run in parallel too, and no
    library's idle threads spin while another's work.
    """
    if len(tasks) <= 1:
        yield from map(work, tasks)
        return
    libraries = ThreadpoolController()
    blas, openmp = (libraries.select(user_api=kind) for kind in ("blas", "openmp"))
    count = min(MAX_THREADS, max((library["num_threads"] for library in blas.info()), default=2))
    with blas.limit(limits=1):
        pool = ThreadPoolExecutor(count, initializer=lambda: openmp.limit(limits=1))
        try:
            yield from pool.map(work, tasks)
        finally:
            pool.shutdown(cancel_futures=True)
