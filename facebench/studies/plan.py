"""A design's cells, and the jobs behind them. A job is named by its content, so equal ones are one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError
from facebench.manifest.store import read_manifest
from facebench.runs.run import Run
from facebench.runtime.files import hash_json
from facebench.studies.cell_folder import CellFolder
from facebench.studies.datasets import Data, Store
from facebench.studies.design import Design, Variant
from facebench.studies.exams import OWN_ROLES, Exam, Scoring
from facebench.studies.reading import within
from facebench.training.config import TrainConfig
from facebench.training.options import settle
from facebench.training.validation import Validation


@dataclass(frozen=True)
class Sitting:
    """One test of one run."""

    name: str
    scoring: Scoring
    on: list[Data]
    images: int  # about how many it embeds
    file: Path


@dataclass(frozen=True)
class Job:
    folder: CellFolder
    data: Data
    recipe: TrainConfig
    options: dict[str, Any]
    stamp: dict[str, Any]
    sittings: dict[Path, Sitting] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        images = self.data.images["train"]
        return self.recipe.total_steps(images // self.recipe.batch_for(images))

    @property
    def trained(self) -> bool:
        run = Run(self.folder.run)
        return run.model_file.exists() and bool(run.record()["outcome"])

    @property
    def unscored(self) -> list[Sitting]:
        return [sitting for file, sitting in self.sittings.items() if not file.exists()]

    @property
    def pending(self) -> bool:
        return bool(self.unscored) and not (self.folder.failure() or {}).get("diverged")


@dataclass(frozen=True)
class Cell:
    variant: Variant
    fraction: Fraction | None
    seed: int
    split: Data
    job: Job
    files: dict[str, Path]  # of scores, by test


def plan_cells(design: Design, store: Store, folder: Path) -> list[Cell]:
    """Seed by seed, so that a study that is stopped has whole comparisons."""
    whole = store.manifest(design.source)
    train_on = store.manifest(design.train_on) if design.train_on else None
    jobs: dict[Path, Job] = {}
    cells = []
    for seed in design.seeds:
        for fraction in design.fractions:
            for variant in design.variants:
                with within(f"The split at {fraction}, seed {seed}"):
                    options = {"seed": seed} | variant.split_options
                    split = whole if fraction is None else store.split(whole, fraction, options)
                data = train_on or split
                stamp = hash_json([as_numbers(variant.stamp), data.content_hash, seed])[:16]
                place = CellFolder(
                    folder / "cells" / f"{re.sub(r'[^-a-zA-Z0-9]+', '-', variant.arm.loss)}-{stamp}"
                )
                job = jobs.setdefault(
                    place.path,
                    Job(place, data, variant.recipe, variant.train_options | {"seed": seed}, variant.stamp),
                )
                sittings = [s for exam in design.exams if (s := _sitting(exam, split, store, place))]
                if not sittings:
                    raise FacebenchError(
                        f"There is nothing to score: {split.path} has no test or val rows. Split it, or add "
                        "a table [tests.NAME] with other images."
                    )
                job.sittings.update({sitting.file: sitting for sitting in sittings})
                cells.append(Cell(variant, fraction, seed, split, job, {s.name: s.file for s in sittings}))
    return cells


def jobs_of(cells: list[Cell]) -> list[Job]:
    return list({cell.job.folder.path: cell.job for cell in cells}.values())


def as_numbers(value: Any) -> Any:
    """So that scale = 64 and scale = 64.0 are one cell."""
    if isinstance(value, dict):
        return {name: as_numbers(each) for name, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _sitting(exam: Exam, split: Data, store: Store, place: CellFolder) -> Sitting | None:
    role = exam.scoring.choices.role or OWN_ROLES.get(exam.scoring.protocol, "test")
    if exam.optional and not split.images[role]:
        return None
    with within(f"[tests.{exam.name}]"):
        on = [split] if exam.on is None else [store.manifest(source) for source in exam.on]
    images = sum(data.images[role] or data.images["kept"] for data in on) or exam.own_images
    images += on[0].identities if role == "val" else 0
    groups = [data.extras_hash for data in on] if exam.scoring.choices.by else []
    stamp = hash_json([exam.stamp, [data.content_hash for data in on], *groups])[:16]
    return Sitting(exam.name, exam.scoring, on, images, place.scores(stamp))


def check_jobs(jobs: list[Job], left_out: Collection[str] = ()) -> None:
    """What would fail in every cell fails here, before the first."""
    seen: set[str] = set()
    for job in jobs:
        shared = [job.data.path, *(job.options.get(name) for name in ("init", "validate", "validate_on"))]
        fresh = {
            str([*shared, sitting.file.name]): sitting
            for sitting in job.unscored
            if sitting.name not in left_out
        }
        if fresh and fresh.keys() <= seen:
            continue
        _, settings, start = settle(job.options)
        trained_on = [read_manifest(job.data.path), *(start.trained_on if start else [])]
        trained_on[0].require_crops()
        if job.data.identities < 2:
            raise FacebenchError(f"Training needs two or more identities, and {job.data.path} has fewer.")
        if settings.validates:
            Validation(settings.validate, settings.validate_on, settings.validate_every, trained_on)
        for key in fresh.keys() - seen:
            with within(f"[tests.{fresh[key].name}]"):
                fresh[key].scoring.bind([data.path for data in fresh[key].on], trained_on)
        seen |= fresh.keys()
