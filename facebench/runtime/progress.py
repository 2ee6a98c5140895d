"""Notes and progress, always on stderr: a live bar in a terminal, plain lines in a log."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 15
COMMAND = re.compile(r"[:$] (facebench|pip) ")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    """Wrapped only on a screen, and not if it gives a command to copy. A log gets one line."""
    _console.print(message, soft_wrap=not _console.is_terminal or bool(COMMAND.search(message)))


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    """For all but one of several processes that would say the same."""
    before, _console.quiet = _console.quiet, _console.quiet or quiet
    try:
        yield
    finally:
        _console.quiet = before


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, status="")`. `total` is None where it is not known."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not (_console.is_interactive and _console.is_terminal),  # stderr may have been redirected
    )
    task_id = bar.add_task(label, total=total, completed=done, status="")
    last_logged = time.monotonic()

    def advance(count: int, status: str = "") -> None:
        nonlocal last_logged
        bar.advance(task_id, count)
        bar.update(task_id, status=status)
        if bar.disable and time.monotonic() - last_logged >= LOG_EVERY_SECONDS:
            last_logged = time.monotonic()
            task = bar.tasks[0]
            eta = "unknown" if task.time_remaining is None else timedelta(seconds=task.time_remaining)
            out_of = "" if total is None else f"/{total:,}, ETA {eta}"
            note(f"{label} {task.completed:,}{out_of}  {status}".rstrip())

    with nullcontext() if bar.disable else bar:  # older versions of rich would print an empty line
        yield advance
