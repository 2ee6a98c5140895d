"""What the benchmarks share: timing whole processes, and reporting."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float  # of the largest process
    stdout: str

    def json(self) -> dict:
        return json.loads(self.stdout)


def time_python(*arguments: object, python: str = sys.executable) -> Timing:
    """Run Python with these arguments. Start-up and imports count."""
    start = time.perf_counter()
    with subprocess.Popen([python, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(time.perf_counter() - start, peak_bytes / 1e9, stdout)


def time_command(*arguments: object) -> Timing:
    return time_python("-m", "facebench", *arguments, "--json")


def timed(work: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def save_embeddings(path: object, keys: list[str], vectors) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    column = pa.FixedSizeListArray.from_arrays(
        vectors.astype("float32", copy=False).ravel(), vectors.shape[1]
    )
    pq.write_table(pa.table({"key": keys, "embedding": column}), path, row_group_size=65_536)


def show(name: str, timing: Timing, remark: str = "") -> None:
    print(f"{name:<44}{timing.seconds:8.2f} s{timing.peak_gb:7.2f} GB  {remark}", flush=True)
