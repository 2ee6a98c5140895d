"""`train`, loading included, against a plain NCHW eager loop on the same net, loss and batch size.

python benchmarks/train.py [--backbone NAME] [--batch-size N] [--steps N] [--device DEVICE]

The plain loop uses torch's own layers, in fp32; on CUDA, its backbone runs in fp16 and its classifier in
fp32. It gets one ready batch, so it pays nothing for data. The faces are synthetic, and `train` decodes each
as it is needed.
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from classifier import make_loss
from harness import time_python

import facebench
from facebench import backbones
from facebench.synthetic.dataset import write_faces

PEOPLE, IMAGES_A_PERSON, DIM = 100, 6, 512
# As for a set too large to keep decoded.
STREAMING = "from facebench.training import batches; batches.MAX_CACHE_BYTES = 0; import facebench.__main__"


def plain_rate(arguments: argparse.Namespace) -> float:
    device, on_gpu = arguments.device, arguments.device.startswith("cuda")
    net = backbones.create(arguments.backbone, DIM).to(device)
    for layer in net.modules():
        if isinstance(layer, torch.nn.PReLU):
            layer.__class__ = torch.nn.PReLU
    loss = make_loss("plain", PEOPLE, {}).to(device)
    optimizer = torch.optim.SGD([*net.parameters(), *loss.parameters()], 0.01, 0.9, weight_decay=5e-4)
    scaler = torch.amp.GradScaler(enabled=on_gpu)
    torch.backends.cudnn.benchmark = True
    side = getattr(net, "working_size", 112)
    images = torch.randn(arguments.batch_size, 3, side, side, device=device)
    labels = torch.randint(PEOPLE, (arguments.batch_size,), device=device)
    times = []
    for _ in range(max(5, arguments.steps // 8) + 1):
        start = time.perf_counter()
        with torch.autocast("cuda", torch.float16) if on_gpu else nullcontext():
            embeddings = net(images)
        value = loss(embeddings.float(), labels)
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        value.item()
        times.append(time.perf_counter() - start)
    return arguments.batch_size / statistics.median(times[1:])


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
            whole = time_python(
                "-c", STREAMING, "train", manifest.manifest, "-o", run, "--preset=arcface", mode, *options
            )
            first, *_, last = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
            rate = (
                (last["step"] - first["step"]) * arguments.batch_size / (last["seconds"] - first["seconds"])
            )
            start_up = whole.seconds - arguments.steps * arguments.batch_size / rate
            print(
                f"{mode:<15}{rate:9,.1f} images/s  {rate / plain:.1f}x, after {start_up:.0f} s to start; "
                f"{last['data_wait']:.1%} waiting for data; {whole.peak_gb:.1f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
