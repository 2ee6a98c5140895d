"""Finding the processes that a command has started. Without /proc, none is ever found."""

import os
import time
from contextlib import suppress
from pathlib import Path


def working_here(word=""):
    """Those in the test's folder, but for the test's own and its helpers."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            command = (link.parent / "cmdline").read_text()
            helper = "resource_tracker" in command or int(link.parent.name) == os.getpid()
            if link.readlink() == Path.cwd() and word in command and not helper:
                found.append(int(link.parent.name))
    return found


def assert_no_orphans(word=""):
    deadline = time.monotonic() + 30
    while left := working_here(word):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
