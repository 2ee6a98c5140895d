"""Running jobs side by side, where cores, memory and GPUs allow."""

import json
import math
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import torch

from facebench.errors import check_choice
from facebench.runs.run import Run
from facebench.runtime.cluster import Died, Needs, current_cluster
from facebench.runtime.devices import every_one_of, pick_device, usable_cores
from facebench.runtime.lanes import in_lanes
from facebench.runtime.memory import machine_memory
from facebench.runtime.progress import note, progress
from facebench.studies.cost import memory_bytes
from facebench.studies.plan import Job
from facebench.studies.work import work

USABLE_MEMORY = 0.8
DIED = "Its process died, most often for lack of memory. Try fewer --workers."


@dataclass(frozen=True)
class Lanes:
    devices: list[str]  # one for each job that runs at a time
    needs: Needs

    def __str__(self) -> str:
        devices = ", ".join(dict.fromkeys(self.devices))
        threads = f"{self.needs.threads} thread{'s' * (self.needs.threads > 1)}"
        return f"{len(self.devices)} at a time on {devices}, with {threads} each"


def choose_device(name: str | None) -> str:
    if not (cluster := current_cluster()):
        return str(pick_device(name))
    present = ["cuda"] * bool(cluster.gpus) + ["cpu"]
    check_choice("device of the Ray cluster", name or present[0], present)
    return name or present[0]


def choose_lanes(jobs: list[Job], device: str, workers: int | None) -> Lanes:
    """From all the study's jobs, done or not: a sum's rounding depends on its threads, and a study that is
    carried on must equal an undisturbed one."""
    memory, on_cpu = max(map(memory_bytes, jobs)), device == "cpu"
    if cluster := current_cluster():  # which shows a task only its own GPU, and minds the memory itself
        cores, most_threads, devices, room = cluster.cores, int(cluster.cores_each), [device], math.inf
        workers = workers or (None if on_cpu else cluster.gpus)
    else:
        cores = most_threads = usable_cores()
        devices, room = list(map(str, every_one_of(torch.device(device)))), machine_memory() / memory
    workers = workers or (
        max(1, int(min(cores, USABLE_MEMORY * room, len(jobs)))) if on_cpu else len(devices)
    )
    needs = Needs(max(1, min(cores // workers, most_threads)), device == "cuda", memory * on_cpu, alone=True)
    return Lanes([devices[n % len(devices)] for n in range(workers)], needs)


def run_jobs(jobs: list[Job], names: list[str], lanes: Lanes) -> None:
    """Progress counts steps, and one more for each job's scoring."""
    shares = [job.steps * (not job.trained) for job in jobs]
    for job in jobs:  # or a death would be put down to the last call's failure
        job.folder.failure_file.unlink(missing_ok=True)
    counted, finished = [0] * len(jobs), 0
    reports = in_lanes(partial(work, threads=lanes.needs.threads), jobs, lanes.devices, lanes.needs)
    with progress("Steps", sum(shares) + len(jobs)) as advance, closing(reports):
        for running, ended in reports:
            reached = {n: min(shares[n], _step_reached(jobs[n])) for n in running}
            for n, outcome in ended.items():
                if isinstance(outcome, Died) and not jobs[n].folder.failure():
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
