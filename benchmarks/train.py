"""`train`, loading included, against a plain fp32 NCHW eager loop on the same net, loss and batch size.

python benchmarks/train.py [--backbone NAME] [--batch-size N] [--steps N] [--device DEVICE]

The faces are synthetic. The plain loop gets one ready batch, so it pays nothing for data.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
from harness import time_command

import facebench
from facebench import backbones
from facebench.synthetic.dataset import write_faces

PEOPLE, IMAGES_A_PERSON, DIM = 100, 6, 512


def plain_rate(arguments: argparse.Namespace) -> float:
    net = backbones.create(arguments.backbone, DIM).to(arguments.device)
    loss = facebench.losses.create("arcface", [IMAGES_A_PERSON] * PEOPLE, DIM).to(arguments.device)
    optimizer = torch.optim.SGD([*net.parameters(), *loss.parameters()], 0.01, 0.9, weight_decay=5e-4)
    side = getattr(net, "working_size", 112)
    images = torch.randn(arguments.batch_size, 3, side, side, device=arguments.device)
    labels = torch.randint(PEOPLE, (arguments.batch_size,), device=arguments.device)
    timed = max(3, arguments.steps // 8)
    for step in range(timed + 1):
        if step == 1:
            start = time.perf_counter()
        value = loss(net(images), labels)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        value.item()
    return timed * arguments.batch_size / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="iresnet34")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=36)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    plain = plain_rate(arguments)
    print(f"plain loop     {plain:9,.1f} images/s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_faces(folder / "faces", folder / "landmarks.txt", [IMAGES_A_PERSON] * PEOPLE)
        manifest = facebench.prepare(
            folder / "faces", folder / "m.parquet", landmarks=folder / "landmarks.txt"
        )
        options = [f"--{name.replace('_', '-')}={value}" for name, value in vars(arguments).items()]
        for mode in ("--no-compile", "--compile"):
            run = folder / f"run{mode}"
            whole = time_command("train", manifest.manifest, "-o", run, "--preset", "arcface", mode, *options)
            first, *_, last = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
            rate = (
                (last["step"] - first["step"]) * arguments.batch_size / (last["seconds"] - first["seconds"])
            )
            start_up = whole.seconds - arguments.steps * arguments.batch_size / rate
            print(
                f"{mode:<15}{rate:9,.1f} images/s  {rate / plain:.1f}x, after {start_up:.0f} s to start",
                flush=True,
            )


if __name__ == "__main__":
    main()
