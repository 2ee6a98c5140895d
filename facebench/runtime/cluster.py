"""A Ray cluster that shares this machine's files, in place of local processes. Ray is an extra."""

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from facebench.errors import FacebenchError
from facebench.runtime.files import cache_folder
from facebench.version import __version__

RETRIES = 3  # of a task whose worker is lost
SECONDS_TO_CONNECT = 10
START = "Start one with `ray start --head --disable-usage-stats`, and give the address that it prints."


class Died:
    """In place of the result of a task whose process ended."""


@dataclass(frozen=True)
class Needs:
    """Of one task."""

    threads: int = 1
    gpu: bool = False
    memory: float = 0
    alone: bool = False  # whether it must have its GPU to itself


_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


def current_cluster() -> "Cluster | None":
    return _current.get()


@contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """Within it, work fans out over that cluster. `auto` finds this machine's, and `local` starts one."""
    if address is None:
        yield
        return
    if not find_spec("ray"):
        raise FacebenchError("--ray needs its package. Install it: pip install ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ours := not ray.is_initialized():
        try:
            if address not in ("auto", "local"):  # Ray itself would keep trying for minutes
                place = urlsplit(address if "//" in address else f"//{address}")
                socket.create_connection((place.hostname, place.port or 0), SECONDS_TO_CONNECT).close()
            own = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)  # type: ignore[arg-type]
        except (OSError, ValueError) as error:
            raise FacebenchError(f"No Ray cluster answers at {address} ({error}). {START}") from None
    token = _current.set(Cluster())
    try:
        yield
    finally:
        _current.reset(token)
        if ours:
            ray.shutdown()


class Cluster:
    def __init__(self) -> None:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise FacebenchError("The Ray cluster has no machine with a CPU to offer. Add one first.")
        self.cores, self.gpus = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
        self.cores_each, self.memory_each = (
            min(node.get(kind, 0) for node in nodes) for kind in ("CPU", "memory")
        )
        self._reusing: Any = ray.remote(max_calls=0)(_run_there)
        self._afresh: Any = ray.remote(max_calls=1)(_run_there)

    def submit(self, needs: Needs, work: Callable[..., Any], *arguments: Any) -> Any:
        """It asks for no more than every machine has, or it might wait for ever."""
        if needs.gpu and not self.gpus:
            raise FacebenchError("The Ray cluster has no GPU. Add --device cpu, or leave out --ray.")
        # A worker stays on the GPU that it first used, whichever Ray gives it next.
        return (
            (self._afresh if needs.gpu and needs.alone else self._reusing)
            .options(
                num_cpus=min(needs.threads, self.cores_each),
                num_gpus=int(needs.gpu),
                memory=int(min(needs.memory, self.memory_each)) or None,
                max_retries=RETRIES,
            )
            .remote(__version__, Path.cwd(), cache_folder().absolute(), work, *arguments)
        )

    def fan_out(
        self, work: Callable[..., Any], tasks: Iterable[Any], workers: int | None, needs: Needs | None = None
    ) -> Iterator[Any]:
        """In order."""
        import ray

        sent: deque[Any] = deque()

        def first_result() -> Any:
            if isinstance(result := _outcome(sent.popleft().future()), Died):
                raise FacebenchError(
                    f"A Ray worker died {RETRIES + 1} times on one task, most often for lack of memory. "
                    "Finished work is kept: give the command again."
                )
            return result

        try:
            for task in tasks:
                sent.append(self.submit(needs or Needs(), work, task))
                if len(sent) >= (workers or 4 * self.cores):
                    yield first_result()
            while sent:
                yield first_result()
        finally:
            for reference in sent:
                ray.cancel(reference)

    def runner(self, needs: Needs) -> "_Runner":
        return _Runner(self, needs)


class _Runner:
    """For `in_lanes`."""

    def __init__(self, cluster: Cluster, needs: Needs) -> None:
        self._cluster, self._needs = cluster, needs
        self._references: dict[int, Any] = {}

    def submit(self, lane: int, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._references[lane] = self._cluster.submit(self._needs, work, *arguments)
        return self._references[lane].future()

    def outcome(self, lane: int, future: Future[Any]) -> Any:
        return _outcome(future)

    def close(self, running: dict[Future[Any], int], seconds: float) -> None:
        import ray

        for force in (False, True):  # first as by Ctrl-C
            for future, lane in running.items():
                if not future.done():
                    ray.cancel(self._references[lane], force=force)
            wait(running, 0 if force else seconds)


def _outcome(future: Future[Any]) -> Any:
    from ray import exceptions

    try:
        result, error = future.result()
    except exceptions.RayTaskError as failure:
        if isinstance(failure.cause, ImportError | exceptions.RaySystemError):
            raise FacebenchError(
                f"A Ray worker cannot load facebench ({failure.cause}). Install it on every machine."
            ) from None
        raise
    except exceptions.RayError:
        return Died()
    if error:
        raise error
    return result


def _run_there(version: str, folder: Path, cache: Path, work: Callable[..., Any], *arguments: Any) -> Any:
    """A user's mistake comes back as a value, since Ray would wrap it in a traceback."""
    try:
        if version != __version__ or not folder.is_dir():
            raise FacebenchError(
                f"Every Ray machine needs facebench {version} and the folder {folder}. On "
                f"{socket.gethostname()}, facebench is {__version__}, and the folder is "
                f"{'there' if folder.is_dir() else 'missing'}."
            )
        os.chdir(folder)
        os.environ["FACEBENCH_CACHE"] = str(cache)
        return work(*arguments), None
    except (FacebenchError, OSError) as error:
        return None, error
