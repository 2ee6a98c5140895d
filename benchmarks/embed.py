"""Embedding a manifest, against insightface's recogniser, image by image, on the same ONNX file.

python benchmarks/embed.py MANIFEST [MODEL.onnx] [--images N]

Without a model it makes an IResNet-50 with random weights, which take as long as trained ones. No mirror is
added. Opening the model counts on neither side; reading and decoding the images count on both.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from harness import time_python, timed

from facebench.manifest.images import ImageReader
from facebench.manifest.store import read_manifest


def random_iresnet(path: Path, reader: ImageReader) -> None:
    import torch

    from facebench import backbones

    torch.manual_seed(0)
    net = backbones.create("iresnet50", 512).requires_grad_(False)
    for layer in net.modules():
        layer.momentum = 1  # so that one batch sets each norm's statistics
    images = backbones.to_input(torch.from_numpy(reader.crops(np.arange(32))))
    net.train()(images)
    torch.onnx.export(
        net.eval(),
        images[:1],
        path,
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "n"}},
        output_names=["y"],
    )


def run(job: str, model: Path, manifest: Path, count: int, saved: Path) -> None:
    found = read_manifest(manifest)
    rows = found.kept()[:count]
    reader = ImageReader(rows, found.folder)
    if job == "make":
        return random_iresnet(model, reader)
    if job == "insightface":
        import cv2
        from insightface.model_zoo import get_model

        recogniser = get_model(str(model), providers=["CPUExecutionProvider"])
        images = (
            cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
            for data in reader.read(np.arange(len(rows)))
        )
        seconds, embeddings = timed(lambda: np.concatenate([recogniser.get_feat(image) for image in images]))
    else:
        from facebench.embed.model import ModelOptions
        from facebench.embed.opening import open_model

        opened = open_model(model, ModelOptions("cpu", precision=job))
        opened.settle_precision(reader)
        seconds, embeddings = timed(lambda: opened.embed(rows, found.folder, flip=False))
    np.savez(
        saved, seconds=seconds, embeddings=embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        return run(arguments.job[0], arguments.model, arguments.manifest, arguments.images, arguments.job[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FACEBENCH_CACHE"] = scratch
        model, saved = arguments.model or f"{scratch}/net.onnx", f"{scratch}/result.npz"
        command = [__file__, arguments.manifest, model, "--images", arguments.images, "--job"]
        if not arguments.model:
            time_python(*command, "make", saved)
        theirs = None
        for job in ("insightface", "fp32", "bf16"):
            process, found = time_python(*command, job, saved), dict(np.load(saved))
            theirs = theirs or found
            print(
                f"{job:<12}{len(found['embeddings']) / found['seconds']:6.1f} images/s  "
                f"{theirs['seconds'] / found['seconds']:.2f}x  process {process.seconds:.1f} s, "
                f"{process.peak_gb:.2f} GB  lowest cosine with insightface's "
                f"{np.vecdot(found['embeddings'], theirs['embeddings']).min():.5f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
