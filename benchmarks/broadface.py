"""How near BroadFace's queue stays to freshly computed embeddings, with and without compensation.

python benchmarks/broadface.py MANIFEST [--loss NAME] [--queue N] [--epochs N] [--optimizer NAME --lr RATE]

It watches a real `train` run with the preset `cpu-0.5`. A few times, the inputs that made the queue's
entries go through the net again, in the same batches, so that any difference is the net's own drift.
"""

import argparse
import copy
import tempfile
from collections import deque
from unittest.mock import patch

import torch

import facebench
from facebench.training import loop

BATCH = 128
SHARES = (0.25, 0.5, 0.75)  # of the training, at which to measure


def watch(backbone, loss, total_steps: int) -> None:
    size = len(loss.labels)
    inputs = deque(maxlen=size // BATCH + 1)
    untouched = copy.deepcopy(backbone)

    def measure(*_) -> None:
        if loss.steps not in [round(share * total_steps) for share in SHARES] or loss.queued < size:
            return
        untouched.load_state_dict(backbone.state_dict())
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            fresh = torch.cat([untouched(batch) for batch in list(inputs)[:-1]])
        oldest_first = torch.arange(loss.queued - size, loss.queued) % size
        for name, entries in {"stored": loss.embeddings, "compensated": loss.queue()[0]}.items():
            cosines = torch.cosine_similarity(entries[oldest_first], fresh)
            quarters = "  ".join(f"{part.mean():.4f}" for part in cosines.chunk(4))
            print(f"step {loss.steps:>5} {name:<12} cosine {cosines.mean():.4f}; old to new: {quarters}")

    backbone.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    loss.register_forward_pre_hook(measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--loss", default="arcface")
    parser.add_argument("--queue", type=int, default=16 * BATCH, help=f"a multiple of {BATCH}")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--optimizer")
    parser.add_argument("--lr", type=float)
    arguments = parser.parse_args()

    def watched_fit(run, config, backbone, loss, crops, sampler, conditions):
        watch(backbone, loss, config.total_steps(sampler.steps_per_epoch))
        return loop.fit(run, config, backbone, loss, crops, sampler, conditions)

    options = {"loss": arguments.loss, "broadface": arguments.queue, "epochs": arguments.epochs}
    options |= {"optimizer": arguments.optimizer, "lr": arguments.lr}
    if arguments.optimizer == "sgd":
        options |= {"weight_decay": 5e-4, "clip": 5.0}  # as in the `arcface` preset
    with tempfile.TemporaryDirectory() as folder, patch("facebench.training.train.fit", watched_fit):
        facebench.train(arguments.manifest, folder, preset="cpu-0.5", device="cpu", compile=False, **options)


if __name__ == "__main__":
    main()
