"""The `cpu` preset, trained on LFW's peopleDevTrain.txt and scored on other people.

python benchmarks/lfw_accuracy.py LFW_FOLDER DETECTOR.onnx WORK_FOLDER [--test] [--loss NAME ...]

LFW_FOLDER holds images/ and the people lists. Without --test, a seeded quarter of the training people is
held out and scored: tune with that. --test trains on them all and scores peopleDevTest.txt.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import facebench

# People with more images stay in training, or their faces would be most of the validation probes.
MAX_VALIDATION_IMAGES = 129


def validation_lists(people: Path, folder: Path) -> list[Path]:
    rows = [line.split() for line in people.read_text().splitlines()[1:]]
    held = np.random.default_rng(7).random(len(rows)) < 0.25
    held &= [int(count) <= MAX_VALIDATION_IMAGES for _, count in rows]
    lists = [folder / "tuning-train.txt", folder / "tuning-validation.txt"]
    for path, wanted in zip(lists, (~held, held), strict=True):
        path.write_text("".join(f"{rows[index][0]}\n" for index in np.flatnonzero(wanted)))
    return lists


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("detector", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--loss", nargs="+", default=["adacm"], help="names, or all")
    parser.add_argument("--broadface", type=int, default=0)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, help="0 scores the untrained net")
    arguments = parser.parse_args()
    work, images = arguments.work, arguments.lfw / "images"
    work.mkdir(parents=True, exist_ok=True)

    lists = [arguments.lfw / "peopleDevTrain.txt", arguments.lfw / "peopleDevTest.txt"]
    train, scored = (
        facebench.prepare(images, work / f"{path.stem}.parquet", detector=arguments.detector, only=path)
        for path in (lists if arguments.test else validation_lists(lists[0], work))
    )
    for loss in facebench.losses.LOSSES if arguments.loss == ["all"] else arguments.loss:
        for seed in arguments.seeds:
            folder = (
                work
                / f"{train.manifest.stem}-{arguments.preset}"
                / f"{loss}-{seed}-{arguments.epochs}-{arguments.broadface}"
            )
            options = {
                "loss": loss,
                "seed": seed,
                "epochs": arguments.epochs,
                "broadface": arguments.broadface,
            }
            run = facebench.train(train, folder, preset=arguments.preset, **options)
            rank1, tar, *_ = facebench.report(run, on=scored, far=1e-3).results
            print(
                f"{loss:<16} seed {seed}  rank-1 {rank1['value']:.4f} of {rank1['probes']:,} probes  "
                f"TAR@1e-3 {tar['value']:.4f}  {run.seconds:.0f} s",
                flush=True,
            )
            if "margin" in (classes := pd.read_parquet(folder / "classes.parquet")):
                sizes = pd.cut(classes.images, [0, 1, 2, 4, 9, 1000])
                means = classes.groupby(sizes, observed=True).margin.mean()
                print("  margin by images:", ", ".join(f"{size} {m:.3f}" for size, m in means.items()))


if __name__ == "__main__":
    main()
