"""A run's log: metrics.jsonl and, if asked for, the same figures for TensorBoard."""

import json
from importlib.util import find_spec
from types import TracebackType
from typing import Any

from facebench.errors import FacebenchError
from facebench.runs.run import Run

LOG_EVERY_STEPS = 50


def final_loss(run: Run, steps: int, steps_per_epoch: int) -> float | None:
    """The mean since the last regular line, so that neither a stop nor a validation changes it."""
    if not steps:
        return None
    since = done = max((steps - 1) // every * every for every in (LOG_EVERY_STEPS, steps_per_epoch))
    total = 0.0
    for line in map(json.loads, run.metrics_file.read_text(encoding="utf-8").splitlines()):
        if line["step"] > since:
            total, done = total + line["loss"] * (line["step"] - done), line["step"]
    return total / (done - since) if done > since else None


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise FacebenchError("--tensorboard needs its package. Install it: pip install tensorboard")


class Logbook:
    """Keeps the first `size` bytes of the log: lines past the checkpoint are about to be written again."""

    def __init__(self, run: Run, size: int, tensorboard: bool) -> None:
        self._file = run.metrics_file.open("ab")
        self.size = self._file.truncate(min(size, self._file.tell()))
        self._board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            for stale in run.tensorboard_folder.glob("events.out.tfevents.*"):
                stale.unlink()
            self._board = SummaryWriter(str(run.tensorboard_folder), flush_secs=10)
            for line in run.metrics_file.read_text(encoding="utf-8").splitlines():
                self._plot(json.loads(line))

    def write(self, line: dict[str, Any]) -> None:
        self.size += self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        self._plot(line)

    def _plot(self, line: dict[str, Any]) -> None:
        if self._board is None:
            return
        figures = {
            f"train/{name}": value for name, value in line.items() if name not in ("step", "validation")
        }
        figures |= {f"validation/{name}": value for name, value in line.get("validation", {}).items()}
        for name, value in figures.items():
            if value is not None:
                self._board.add_scalar(name, value, line["step"])

    def __enter__(self) -> "Logbook":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._file.close()
        if self._board is not None:
            self._board.close()
