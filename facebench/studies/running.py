"""Running jobs side by side, where cores, memory and GPUs allow."""

import json
from contextlib import suppress
from dataclasses import dataclass

import torch

from facebench.runs.run import Run
from facebench.runtime.memory import machine_memory
from facebench.runtime.progress import note, progress
from facebench.runtime.workers import core_count, in_lanes
from facebench.studies.cost import memory_bytes
from facebench.studies.plan import Job
from facebench.studies.work import work

USABLE_MEMORY = 0.8
DIED = "Its process died, most often for lack of memory. Try fewer --workers."


@dataclass(frozen=True)
class Lanes:
    devices: list[str]  # one for each job that runs at a time
    threads: int  # of each

    def __str__(self) -> str:
        devices = ", ".join(dict.fromkeys(self.devices))
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{len(self.devices)} at a time on {devices}, with {threads} each"


def choose_lanes(jobs: list[Job], device: str, workers: int | None) -> Lanes:
    """From all the study's jobs, done or not: a sum's rounding depends on its threads, and a study that is
    carried on must equal an undisturbed one."""
    cores = min(core_count(), torch.get_num_threads())
    devices = [f"cuda:{n}" for n in range(torch.cuda.device_count())] if device == "cuda" else [device]
    if workers is None:
        workers = len(devices)
        if device == "cpu":
            room = USABLE_MEMORY * machine_memory() / max(map(memory_bytes, jobs))
            workers = max(1, int(min(cores, room, len(jobs))))
    return Lanes([devices[n % len(devices)] for n in range(workers)], max(1, cores // workers))


def run_jobs(jobs: list[Job], names: list[str], lanes: Lanes) -> None:
    """Progress counts steps, and one more for each job's scoring."""
    shares = [job.steps * (not job.trained) for job in jobs]
    counted, finished = [0] * len(jobs), 0
    with progress("Steps", sum(shares) + len(jobs)) as advance:
        for running, ended in in_lanes(work, jobs, lanes.devices, lanes.threads):
            reached = {n: min(shares[n], _step_reached(jobs[n])) for n in running}
            for n, survived in ended.items():
                if not survived:
                    jobs[n].folder.fail(DIED)
                if failure := jobs[n].folder.failure():
                    note(f"{names[n]} failed: {failure['reason']}")
                reached[n], finished = shares[n] + 1, finished + 1
            steps = 0
            for n, step in reached.items():
                steps, counted[n] = steps + max(0, step - counted[n]), max(step, counted[n])
            advance(steps, f"{finished} of {len(jobs)} runs done")


def _step_reached(job: Job) -> int:
    with suppress(OSError, ValueError, IndexError):
        return int(json.loads(Run(job.folder.run).metrics_file.read_bytes().splitlines()[-1])["step"])
    return 0
