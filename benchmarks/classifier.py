"""The classifier's forward and backward pass, beside pytorch-metric-learning and plain PyTorch.

python benchmarks/classifier.py [--classes N ...] [--loss NAME ...] [--broadface QUEUE] [--device DEVICE]

Embeddings and labels are random. Each case has a process of its own. Extra memory is the peak above the
weights and inputs, so it includes the weights' gradient and any queue. On a CPU it is read from /proc.
"""

import argparse
import json
import math
import re
import statistics
import time
from pathlib import Path

from harness import time_python

BATCH = DIM = 512
BASELINES = ("pytorch-metric-learning", "plain")
SECONDS_A_CASE = 4


def make_loss(name: str, classes: int, options: dict):
    import torch
    from torch.nn import functional

    import facebench

    if name == "pytorch-metric-learning":
        from pytorch_metric_learning.losses import ArcFaceLoss

        return ArcFaceLoss(classes, DIM, math.degrees(0.5))
    if name != "plain":
        return facebench.losses.create(name, [60] * classes, DIM, **options)

    class PlainArcFace(torch.nn.Linear):
        def forward(self, embeddings, labels):
            cosine = functional.linear(functional.normalize(embeddings), functional.normalize(self.weight))
            own = (cosine.gather(1, labels[:, None]).acos() + 0.5).cos()
            return functional.cross_entropy(64 * cosine.scatter(1, labels[:, None], own), labels)

    return PlainArcFace(DIM, classes, bias=False)


def used_gb(device: str, *, reset: bool = False) -> float:
    import torch

    if device != "cpu":
        if reset:
            torch.cuda.reset_peak_memory_stats()
        return torch.cuda.max_memory_allocated() / 1e9
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def measure(name: str, classes: int, precision: str, device: str, options: dict) -> dict:
    import torch

    import facebench

    torch.manual_seed(0)
    queue = options.pop("broadface", 0)
    loss = make_loss(name, classes, options).to(device)
    embeddings = torch.randn(BATCH, DIM, device=device, requires_grad=True)
    labels = torch.randint(classes, (BATCH,), device=device)
    before = used_gb(device, reset=True)
    if queue:
        loss = facebench.losses.BroadFace(loss, queue)
        loss.embeddings.normal_(), loss.past_centres.normal_(std=0.01), loss.labels.random_(classes)
        loss.queued = queue
    times = []
    while len(times) < (2 if queue else 4) or sum(times[1:]) < SECONDS_A_CASE:
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            value = loss(embeddings, labels)
        value.backward()
        embeddings.grad[0, 0].item()  # waits for the device
        times.append(time.perf_counter() - start)
        loss.zero_grad()
        if queue:
            loss.after_step()
    return {"seconds": statistics.median(times[1:]), "gb": used_gb(device) - before}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", nargs="+", type=int, default=[1000, 85_742])
    parser.add_argument("--loss", nargs="+", default=[*BASELINES, "arcface", "circle", "adacm"])
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--broadface", type=int, default=0)
    parser.add_argument("--sample-rate", type=float, default=1.0)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        print(json.dumps(measure(*json.loads(arguments.case))))
        return

    options = {"broadface": arguments.broadface, "sample_rate": arguments.sample_rate}
    for classes in arguments.classes:
        first = None
        for name in arguments.loss:
            for precision in arguments.precision:
                case = [name, classes, precision, arguments.device, {} if name in BASELINES else options]
                found = time_python(__file__, "--case", json.dumps(case)).json()
                first = first or found
                print(
                    f"{classes:>9,} {name:<24}{precision} {1000 * found['seconds']:10,.1f} ms "
                    f"{first['seconds'] / found['seconds']:5.1f}x {found['gb']:6.2f} GB extra",
                    flush=True,
                )


if __name__ == "__main__":
    main()
