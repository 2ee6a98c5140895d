"""Commands in processes that are forked with their imports done, so that a kill lands in the work."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
from pathlib import Path

import pytest

from tests.faults.child import run_command

HEAVY = [
    "facebench.cli.main",
    "facebench.studies.study",
    "facebench.render.study_files",
    "torch._dynamo",
    "cv2",
]


@pytest.fixture
def start():
    if sys.platform != "linux":
        pytest.skip("needs fork, limits on files and /proc")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(HEAVY)

    def run(*arguments, largest_file=None):
        job = (list(map(str, arguments)), os.environ["FACEBENCH_CACHE"], largest_file)
        (process := context.Process(target=run_command, args=job)).start()
        return process

    here = Path.cwd()
    os.chdir("/")  # so that the server does not count as a process that a command left behind
    multiprocessing.forkserver.ensure_running()
    os.chdir(here)
    return run
