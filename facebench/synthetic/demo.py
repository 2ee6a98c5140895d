"""The `demo` command: every stage, on drawn faces."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from facebench.align.prepare import prepare
from facebench.errors import FacebenchError, check_range
from facebench.results.report import FORMAT_VERSION, report
from facebench.runtime.files import PathLike, atomic, exclusive
from facebench.runtime.progress import note
from facebench.splits.split import split
from facebench.studies.study import Study, study
from facebench.synthetic.dataset import write_faces
from facebench.training.train import train

LOSSES = ("softmax", "cosface", "adacm")
MARKER = "SYNTHETIC.txt"
DISCLAIMER = "These faces are synthetic drawings, so the scores say nothing about real faces."
STUDY = """\
title = "A small study of synthetic faces"
source = "faces.parquet"
losses = ["softmax", "adacm"]
fractions = ["1/4", 1]
seeds = 3

[split]
identities = {people}
per_identity = 4
test_identities = {people}

[train]
preset = "cpu"
epochs = {epochs}
batch_size = 64

[tests.identities]
show = ["rank1"]

[tests.heldout]
show = ["tail/rank1"]
"""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Demo:
    folder: Path
    commands: list[str]
    results: list[dict[str, Any]] = field(repr=False)
    differences: list[dict[str, Any]] = field(repr=False)
    notes: list[str]
    study: Study
    synthetic: bool = True
    format_version: int = FORMAT_VERSION


def demo(output: PathLike = "facebench-demo", *, people: int = 500, epochs: int = 12) -> Demo:
    """Draw `people` synthetic people into the folder `output`; run every stage on them."""
    check_range("--people", people, 20, 10_000)
    check_range("--epochs", epochs, 1)
    folder = Path(output)
    _claim(folder, f"{DISCLAIMER}\nMade by: facebench demo --people {people} --epochs {epochs}\n")
    commands: list[str] = []

    def run(command: Callable[..., Result], *arguments: Path, **options: Any) -> Result:
        words = ["facebench", command.__name__, *map(str, arguments)]
        for name, value in options.items():
            words += ["-o" if name == "output" else "--" + name.replace("_", "-"), str(value)]
        commands.append(shlex.join(words))
        note(f"$ {commands[-1]}")
        return command(*arguments, **options)

    note(DISCLAIMER)
    faces, landmarks = folder / "faces", folder / "landmarks.txt"
    with exclusive(folder):
        if not landmarks.exists():
            write_faces(faces, landmarks, [12 + 600 // (person + 6) for person in range(people)])
        whole = run(prepare, faces, landmarks=landmarks, output=folder / "faces.parquet").manifest
        quarter = folder / "quarter.parquet"
        run(split, whole, uniform_frac="1/4", per_identity=8, val_per_identity=2, output=quarter)
        runs = [
            run(train, quarter, loss=loss, preset="cpu", epochs=epochs, output=folder / "runs" / loss).run
            for loss in LOSSES
        ]
        scored = run(report, *runs)
        with atomic(plan := folder / "study.toml") as draft:
            draft.write_text(STUDY.format(people=min(people // 3, 32), epochs=epochs), encoding="utf-8")
        studied = run(study, plan, output=folder / "study")
    notes = [*scored.notes, DISCLAIMER]
    return Demo(folder, commands, scored.results, scored.differences, notes, studied)


def _claim(folder: Path, description: str) -> None:
    marker = folder / MARKER
    if marker.is_file() and marker.read_text(encoding="utf-8") == description:
        return
    if folder.is_file() or any(folder.glob("*")):
        raise FacebenchError(f"{folder} exists and holds something other than this demo. Choose another -o.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(description, encoding="utf-8")
