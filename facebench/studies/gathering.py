"""Reading the cells' scores into a study's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from facebench.results.rows import Measured, Row
from facebench.studies.axes import labelled
from facebench.studies.cell_folder import Scores, read_scores
from facebench.studies.design import Design
from facebench.studies.exams import Exam
from facebench.studies.plan import Cell
from facebench.studies.summary import FIGURE, Series, compare, summarise


def labels_of(cell: Cell) -> Row:
    variant, fraction = cell.variant, cell.fraction
    return {
        "name": variant.name,
        "entry": variant.arm.entry,
        "loss": variant.arm.loss,
        **variant.axes,
        "fraction": None if fraction is None else str(fraction),
        "uniform_frac": None if fraction is None else float(fraction),
    }


def name_of(cell: Cell) -> str:
    return cell.variant.name + f" at {cell.fraction}" * (cell.fraction is not None) + f", seed {cell.seed}"


def cell_row(cell: Cell, folder: Path) -> Row:
    failure = cell.job.folder.failure()
    done = all(file.exists() for file in cell.files.values())
    status = "done" if done else "pending" if not failure else "diverged" if failure["diverged"] else "failed"
    return labels_of(cell) | {
        "seed": cell.seed,
        "status": status,
        "reason": failure["reason"] if failure and not done else None,
        "identities": cell.job.data.identities,
        "images": cell.job.data.images["train"],
        "steps": cell.job.steps,
        "run": cell.job.folder.run.relative_to(folder).as_posix(),
    }


@dataclass
class Gathered:
    results: list[Row] = field(default_factory=list)
    summary: list[Row] = field(default_factory=list)
    differences: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    training: dict[str, Row] = field(default_factory=dict)  # each line's first run at the first fraction
    facts: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def gather(design: Design, cells: list[Cell], folder: Path) -> Gathered:
    found, shown = Gathered(), []
    lines: dict[tuple[str, object], list[Cell]] = {
        (variant.name, fraction): [] for variant in design.variants for fraction in design.fractions
    }
    for cell in cells:
        lines[cell.variant.name, cell.fraction].append(cell)
    for exam in design.exams:
        sat = [line for line in lines.values() if exam.name in line[0].files]
        files = dict.fromkeys(cell.files[exam.name] for line in sat for cell in line)
        if not (scores := {file: read_scores(file) for file in files if file.exists()}):
            continue
        found.notes += _notes(exam, list(scores.values()))
        found.facts += [own.facts for own in scores.values()]
        for line in sat:
            done = [(cell, scores[file]) for cell in line if (file := cell.files[exam.name]) in scores]
            _add_line(found, exam, done, folder)
        one_source = (
            exam.on is not None or None in design.fractions or "seed" in design.variants[0].split_options
        )
        for series, is_shown in _series(exam, sat, scores, one_source):
            found.summary.append(summarise(series) | {"shown": is_shown})
            shown += [series] * is_shown
    baselines = {variant.name: labelled(design.baseline, variant.setting) for variant in design.variants}
    found.differences = compare(shown, baselines)
    return found


def _add_line(found: Gathered, exam: Exam, done: list[tuple[Cell, Scores]], folder: Path) -> None:
    for cell, own in done:
        labels = labels_of(cell) | {"seed": cell.seed, "test": exam.name}
        run = {"run": cell.job.folder.run.relative_to(folder).as_posix()}
        for each in own.measured:
            found.results.append(labels | {k: v for k, v in each.row.items() if k != "model"} | run)
        found.training.setdefault(cell.variant.name, own.facts["training"] | labels)
    for curve in _mean_curves([own for _, own in done]):
        found.curves.append(labels_of(done[0][0]) | {"test": exam.name} | curve)


def _series(
    exam: Exam, lines: list[list[Cell]], scores: dict[Path, Scores], one_source: bool
) -> Iterator[tuple[Series, bool]]:
    """Each with whether the tables show it. Those come first, in their order."""
    figures = {file: {_figure(exam, each.row): each for each in own.measured} for file, own in scores.items()}
    examples = {figure: each.row for own in figures.values() for figure, each in own.items()}
    wanted = dict.fromkeys(_figure(exam, row) for row in exam.shown(list(examples.values())))
    for figure in wanted | examples:
        for line in lines:
            by_seed: dict[int, Measured | None] = {}
            for cell in line:
                if (own := figures.get(cell.files[exam.name])) is None:
                    by_seed[cell.seed] = None
                elif figure in own:  # a seed's split may have nobody in a group
                    by_seed[cell.seed] = own[figure]
            if by_seed:
                labels = labels_of(line[0]) | dict(zip(FIGURE, figure, strict=True))
                yield Series(labels, by_seed, one_source), figure in wanted


def _figure(exam: Exam, row: Row) -> tuple[object, ...]:
    return exam.name, *(row[label] for label in FIGURE[1:])


def _notes(exam: Exam, scores: list[Scores]) -> list[str]:
    """Notes that differ only in their counts are given once."""
    kinds: dict[str, dict[str, None]] = {}
    for note in (note for own in scores for note in own.facts["notes"]):
        kinds.setdefault("".join(filter(str.isalpha, note)), {})[note] = None
    notes = [
        next(iter(own)) + " The number differs between cells." * (len(own) > 1) for own in kinds.values()
    ]
    rows = [each.row for own in scores for each in own.measured]
    if exam.on is not None and len({row["test_hash"] for row in rows}) > 1:
        notes.append("The cells were not all scored on the same images, so the intervals are wider.")
    for wanted in exam.show or []:
        if not any(map(wanted.fits, rows)):
            notes.append(
                f"`show` names {'/'.join([*wanted.parts, wanted.metric])}, which it does not measure."
            )
    return [f"{exam.name}: {note}" for note in notes]


def _mean_curves(scores: list[Scores]) -> list[Row]:
    """Each variant's ROC, averaged over the seeds at the FARs that all of them reach."""
    variants: dict[str | None, list[Row | None]] = {}
    for curve in (curve for own in scores for curve in own.facts["curves"]):
        variants.setdefault(curve["variant"], []).append(curve["roc"])
    curves = []
    for variant, rocs in variants.items():
        rates = [dict(zip(roc["far"], roc["rate"], strict=True)) if roc else {} for roc in rocs]
        if fars := [far for far in rates[0] if all(far in own for own in rates)]:
            means = [float(np.mean([own[far] for own in rates])) for far in fars]
            curves.append({"variant": variant, "far": fars, "rate": means})
    return curves
