"""`study` beside a shell loop over `split`, `train` and `report`, on the same cells.

python benchmarks/study.py MANIFEST [--epochs N] [--batch-size N] [--seeds N]

The loop runs twice. With every core for each command, it is as people write it, and its figures differ from
the study's by rounding. With the study's threads for each command, they must be equal.
"""

import argparse
import os
import tempfile
from pathlib import Path

from harness import time_command, timed

from facebench.runtime.workers import core_count

LOSSES, FRACTIONS = ("cosface", "adacm"), ("1/4", "1")


def figures(rows: list[dict]) -> list:
    return [row["value"] for row in rows]


def show(name: str, seconds: float, cells: int, remark: str = "") -> None:
    print(f"{name:<24}{seconds:7.1f} s {3600 * cells / seconds:6.0f} cells an hour  {remark}", flush=True)


def loop(manifest: Path, folder: Path, seeds: int, recipe: list) -> dict:
    found = {}
    for seed in range(seeds):
        for number, fraction in enumerate(FRACTIONS):
            split = folder / f"{seed}-{number}.parquet"
            time_command("split", manifest, "--uniform-frac", fraction, "--seed", seed, "-o", split)
            for loss in LOSSES:
                run = folder / f"{seed}-{number}-{loss}"
                time_command("train", split, "--loss", loss, "--seed", seed, *recipe, "-o", run)
                found[loss, fraction, seed] = figures(time_command("report", run).json()["results"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    manifest, seeds = arguments.manifest.resolve(), arguments.seeds
    recipe = ["--preset", "cpu", "--epochs", arguments.epochs, "--batch-size", arguments.batch_size]
    cells = len(LOSSES) * len(FRACTIONS) * seeds

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["FACEBENCH_CACHE"] = str(folder / "cache")
        (folder / "study.toml").write_text(
            f"source = '{manifest}'\nlosses = {list(LOSSES)}\nfractions = {list(FRACTIONS)}\n"
            f"seeds = {seeds}\n"
            f"[train]\npreset = 'cpu'\nepochs = {arguments.epochs}\nbatch_size = {arguments.batch_size}\n"
        )
        study = time_command("study", folder / "study.toml", "-o", folder / "study")
        show("study", study.seconds, cells)
        ours: dict[tuple, list] = {}
        for row in study.json()["results"]:
            ours.setdefault((row["loss"], row["fraction"], row["seed"]), []).append(row["value"])

        for threads in (core_count(), max(1, core_count() // cells)):
            os.environ["OMP_NUM_THREADS"] = str(threads)
            seconds, theirs = timed(lambda t=threads: loop(manifest, folder / f"loop-{t}", seeds, recipe))
            gap = max(abs(ours[cell][0] - theirs[cell][0]) for cell in ours)
            agreement = "every figure equal" if ours == theirs else f"rank-1 within {100 * gap:.2f} points"
            show(f"loop, {threads} thread(s)", seconds, cells, f"{seconds / study.seconds:.2f}x; {agreement}")


if __name__ == "__main__":
    main()
