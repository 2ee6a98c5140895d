"""Memory as processes are added: a sharded classifier's, and the loader's on a pack of MS1MV2's size.

python benchmarks/scaling.py [--classes N] [--processes N ...] [--images N] [--workers N ...]

It reads /proc, so it needs Linux. The pack is generated, and its images are grey.
"""

import argparse
import os
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from classifier import BATCH, DIM, used_gb
from inputs import grey_pack

import facebench
from facebench.manifest.images import ImageReader
from facebench.manifest.store import read_manifest
from facebench.runtime.team import seated
from facebench.training.batches import Crops, load
from facebench.training.launch import launch
from facebench.training.samplers import Sampler


def classifier_gb(classes: int, seat) -> float:
    """The peak of two steps with momentum, above that of a process whose classifier is tiny."""
    with seated(seat, torch.device("cpu")) as team:
        peaks = []
        for count in (100, classes):
            loss = facebench.losses.create("adacm", [60] * count, DIM)
            loss.divide_among(team)
            optimizer = torch.optim.SGD(loss.parameters(), 0.1, 0.9, fused=True)
            used_gb("cpu", reset=True)
            for step in range(2):
                torch.manual_seed(step)
                with torch.autocast("cpu"):
                    value = loss(torch.randn(BATCH, DIM, requires_grad=True), torch.randint(count, (BATCH,)))
                value.backward()
                optimizer.step()
                optimizer.zero_grad()
                loss.after_step()
            peaks.append(used_gb("cpu"))
        return max(team.everyones(peaks[1] - peaks[0]))


def family_gb() -> float:
    """Of this process and its children, with each shared page counted once."""
    children = (path.read_text().split() for path in Path("/proc/self/task").glob("*/children"))
    members = [os.getpid(), *(number for numbers in children for number in numbers)]
    texts = (Path(f"/proc/{number}/smaps_rollup").read_text() for number in members)
    return sum(int(found[1]) for text in texts if (found := re.search(r"Pss:\s*(\d+)", text))) * 1024 / 1e9


def stream(images: int, worker_counts: list[int], steps: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        grey_pack(Path(scratch, "pack"), images, 0)
        manifest = read_manifest(facebench.prepare(Path(scratch, "pack"), Path(scratch, "m.parquet")))
        labels = np.zeros(len(manifest.table), np.int64)
        crops = Crops(ImageReader(manifest.table, manifest.folder), labels, 112)
        for workers in worker_counts:
            batches = Sampler("instance", labels, 128, 4, workers).batches(0, steps + 100)
            seen = []
            for step, _ in enumerate(load(crops, batches, torch.device("cpu"), workers), 1):
                seen += [family_gb()] if step in (steps // 5, steps) else []
                if step == steps:
                    break
            print(
                f"{len(labels):,} images, {workers:2} workers: {seen[0]:.2f} GB, then {seen[1]:.2f} GB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=360_232)
    parser.add_argument("--processes", nargs="*", type=int, default=[1, 2, 3])
    parser.add_argument("--images", type=int, default=5_822_653)
    parser.add_argument("--workers", nargs="*", type=int, default=[0, 1, 4, 12])
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    for size in arguments.processes:
        peak = launch(partial(classifier_gb, arguments.classes), size)
        print(f"{arguments.classes:,} classes, {size} processes: {peak:.2f} GB each", flush=True)
    if arguments.workers:
        stream(arguments.images, arguments.workers, arguments.steps)


if __name__ == "__main__":
    main()
