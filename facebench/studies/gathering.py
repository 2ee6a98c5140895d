"""Reading the cells' scores into a study's rows."""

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
        (v.name, f): [] for v in design.variants for f in design.fractions
    }
    for cell in cells:
        lines[cell.variant.name, cell.fraction].append(cell)
    for exam in design.exams:
        files = dict.fromkeys(cell.files[exam.name] for cell in cells if exam.name in cell.files)
        if scores := {file: read_scores(file) for file in files if file.exists()}:
            shown += _gather_exam(
                found, exam, [line for line in lines.values() if exam.name in line[0].files], scores, folder
            )
    baselines = {variant.name: labelled(design.baseline, variant.setting) for variant in design.variants}
    found.differences = compare(shown, baselines)
    return found


def _gather_exam(
    found: Gathered, exam: Exam, lines: list[list[Cell]], scores: dict[Path, Scores], folder: Path
) -> list[Series]:
    """Returns the series that the tables show."""
    figures: dict[Path, dict[tuple[object, ...], Measured]] = {
        file: {_figure(exam, each.row): each for each in own.measured} for file, own in scores.items()
    }
    examples = {figure: each.row for own in figures.values() for figure, each in own.items()}
    wanted = dict.fromkeys(_figure(exam, row) for row in exam.shown(list(examples.values())))
    for unmet in (each for each in exam.show or [] if not any(map(each.fits, examples.values()))):
        found.notes.append(
            f"{exam.name}: `show` names {'/'.join([*unmet.parts, unmet.metric])}, which it does not measure."
        )
    found.notes += _notes(exam, list(scores.values()))
    tests: dict[int, set[str]] = {}
    for cell in (cell for line in lines for cell in line if cell.files[exam.name] in scores):
        tests.setdefault(cell.seed, set()).add(scores[cell.files[exam.name]].measured[0].row["test_hash"])
    if exam.on is not None and any(len(hashes) > 1 for hashes in tests.values()):
        found.notes.append(f"{exam.name}: cells of one seed were scored on different images.")
    found.facts += [own.facts for own in scores.values()]

    for line in lines:
        done = [(cell, scores[file]) for cell in line if (file := cell.files[exam.name]) in scores]
        for cell, own in done:
            labels = labels_of(cell) | {"seed": cell.seed, "test": exam.name}
            run = {"run": cell.job.folder.run.relative_to(folder).as_posix()}
            for each in own.measured:
                found.results.append(labels | {k: v for k, v in each.row.items() if k != "model"} | run)
            found.training.setdefault(cell.variant.name, own.facts["training"] | labels)
        if done:
            labels = labels_of(line[0]) | {"test": exam.name}
            found.curves += [labels | curve for curve in _mean_curves([own for _, own in done])]

    shown = []
    for figure in wanted | examples:
        for line in lines:
            own_figures = {cell.seed: figures.get(cell.files[exam.name]) for cell in line}
            # A seed whose split has nobody in a group neither has the figure nor failed.
            by_seed = {
                seed: own and own[figure] for seed, own in own_figures.items() if not own or figure in own
            }
            if by_seed:
                series = Series(labels_of(line[0]) | dict(zip(FIGURE, figure, strict=True)), by_seed)  # type: ignore[arg-type]
                found.summary.append(summarise(series) | {"shown": figure in wanted})
                shown += [series] * (figure in wanted)
    return shown


def _figure(exam: Exam, row: Row) -> tuple[object, ...]:
    return exam.name, *(row[label] for label in FIGURE[1:])


def _notes(exam: Exam, scores: list[Scores]) -> list[str]:
    """Notes that differ only in their counts are given once."""
    kinds: dict[str, dict[str, None]] = {}
    for note in (note for own in scores for note in own.facts["notes"]):
        kinds.setdefault("".join(filter(str.isalpha, note)), {})[note] = None
    return [
        f"{exam.name}: {next(iter(notes))}" + " The number differs between cells." * (len(notes) > 1)
        for notes in kinds.values()
    ]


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
