"""The `study` command."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facebench.errors import FacebenchError, check_range
from facebench.render.results import as_text
from facebench.render.study_summary import print_study
from facebench.results.rows import Row
from facebench.runs.run import Run
from facebench.runtime.cluster import on_ray
from facebench.runtime.devices import pick_device
from facebench.runtime.files import PathLike, as_stored, exclusive, write_json
from facebench.runtime.progress import note
from facebench.studies import cost
from facebench.studies.cell_folder import FORMAT_VERSION, check_version
from facebench.studies.datasets import Store
from facebench.studies.design import Design, read_design
from facebench.studies.gathering import cell_row, gather, name_of
from facebench.studies.method import describe_method, machines
from facebench.studies.plan import Cell, check_jobs, jobs_of, plan_cells
from facebench.studies.running import choose_device, choose_lanes, run_jobs
from facebench.version import __version__

if TYPE_CHECKING:
    import pandas

RECORD = "study.json"
FIRST_VERSION = "0.5.0"  # the only one whose records do not name it
MAX_WORKERS = 1024
# Of LFW with SCRFD-500M: docs/performance.md.
ALIGNING_SECONDS, CROP_BYTES = 1.5e-3, 7000


@dataclass(frozen=True, repr=False)
class Study:
    """docs/studies.md lists the rows' fields."""

    folder: Path
    title: str
    baseline: str
    splits_are_tests: bool
    cells: list[Row]
    notes: list[str]
    results: list[Row] = field(default_factory=list)  # one row a figure of a cell
    summary: list[Row] = field(default_factory=list)  # means over seeds
    differences: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    method: str = ""
    files: list[str] = field(default_factory=list)  # for readers, within the folder
    estimate: Row | None = None  # of a dry run
    up_to_date: bool = False  # nothing needed doing
    format_version: int = FORMAT_VERSION
    begun_by: str = __version__  # whose presets it keeps

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return as_text(print_study, vars(self))

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.results)


def study(
    file: PathLike,
    output: PathLike | None = None,
    *,
    changes: dict[str, Any] | None = None,
    dry_run: bool = False,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Study:
    """Run what is missing of the study in this TOML file, and write its tables and figures to `output`.
    `changes` override the file, as in {"train.steps": 10}."""
    check_range("--workers", workers, 1, MAX_WORKERS)
    if isinstance(file, dict):
        raise FacebenchError("A study is a TOML file. Give its path, and any other values as changes={...}.")
    with on_ray(ray):
        device = choose_device(device)
        folder = Path(output or f"studies/{Path(file).stem}")
        begun_by = _stored_record(folder, Path(file)).get("begun_by", __version__)
        design = read_design(Path(file), changes or {}, device, begun_by)
        return (
            _estimate(design, folder, device, workers)
            if dry_run
            else _run(design, Path(file), folder, device, workers)
        )


def _run(design: Design, file: Path, folder: Path, device: str, workers: int | None) -> Study:
    with exclusive(folder):
        if not (before := _stored_record(folder, file)):
            _mark_unfinished(folder, design, [])
        store = Store(folder, None)
        cells = plan_cells(design, store, folder)
        jobs = jobs_of(cells)
        if pending := [job for job in jobs if job.pending]:
            check_jobs(pending)
            lanes = choose_lanes(jobs, device, workers)
            note(f"{design.title}: {len(pending):,} of {len(jobs):,} runs to do, {lanes}.")
            names = {cell.job.folder: name_of(cell) for cell in reversed(cells)}
            try:
                run_jobs(pending, [names[job.folder] for job in pending], lanes)
            except KeyboardInterrupt:
                note("Stopped, with finished work kept. Give the same command to carry on.")
                raise
        return _conclude(
            design, store.manifest(design.source).content_hash, cells, folder, before, bool(pending)
        )


def _mark_unfinished(folder: Path, design: Design, files: list[str]) -> None:
    write_json(
        folder / RECORD, {"format_version": FORMAT_VERSION, "begun_by": design.begun_by, "files": files}
    )


def _stored_record(folder: Path, file: Path) -> Row:
    """Empty for a new folder. Refuses one that holds anything else."""
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        check_version(folder, record["format_version"])
        return {"begun_by": FIRST_VERSION} | dict(record, files=list(record["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        if (folder / ".lock").exists() and any(folder.glob("cells/*/log.txt")):
            runs = (Run(record.parent) for record in folder.glob("cells/*/run/run.json"))
            versions = (run.begun_by() for run in runs)  # the record is made anew from the cells
            return {"begun_by": min(versions, key=_as_numbers, default=__version__), "files": []}
        others = (path for path in folder.glob("*") if not path.name.startswith("."))
        if folder.is_file() or any(path.resolve() != file.resolve() for path in others):
            raise FacebenchError(
                f"{folder} holds other files and has no readable {RECORD}. Choose another -o."
            ) from None
        return {}


def _as_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _outline(design: Design, cells: list[Cell], folder: Path) -> Row:
    return {
        "begun_by": design.begun_by,
        "title": design.title,
        "baseline": design.baseline,
        "splits_are_tests": bool(design.train_on),
        "cells": [cell_row(cell, folder) for cell in _in_table_order(design, cells)],
    }


def _in_table_order(design: Design, cells: list[Cell]) -> list[Cell]:
    places = {variant.name: place for place, variant in enumerate(design.variants)}
    return sorted(cells, key=lambda cell: (places[cell.variant.name], cell.fraction or 0))


def _conclude(
    design: Design, source_hash: str, cells: list[Cell], folder: Path, before: Row, ran: bool
) -> Study:
    found, record = gather(design, cells, folder), _outline(design, cells, folder)
    notes = _failures(cells, folder)
    if len(machines(found.facts)) > 1 or len({json.dumps(facts["versions"]) for facts in found.facts}) > 1:
        notes.append("The cells did not all run with one device, precision and version: see the method.")
    record |= {name: getattr(found, name) for name in ("results", "summary", "differences", "curves")}
    record |= {"notes": notes + found.notes, "method": describe_method(design, source_hash, cells, found)}
    record = as_stored(record | {"format_version": FORMAT_VERSION})

    earlier = before.pop("files", [])
    if record == before and all((folder / name).exists() for name in earlier):
        return Study(folder, **record, files=earlier, up_to_date=not ran)
    from facebench.render.study_files import FIGURES, write_study_files

    # Emptied first, so that files that were being written when it was killed do not count as up to date.
    _mark_unfinished(folder, design, earlier)
    files = write_study_files(folder, record, found.training)
    for path in [*folder.glob("differences.*"), *(folder / FIGURES).glob("*.pdf")]:
        if (name := path.relative_to(folder).as_posix()) in earlier and name not in files:
            path.unlink()
    write_json(folder / RECORD, record | {"files": files})
    return Study(folder, **record, files=files)


def _failures(cells: list[Cell], folder: Path) -> list[str]:
    """One note for each line of the tables that has any."""
    lines: dict[str, list[tuple[Cell, Row]]] = {}
    for cell in cells:
        if (row := cell_row(cell, folder))["status"] != "done":
            lines.setdefault(row["name"], []).append((cell, row))
    return [
        f"{name_of(cell)}{f', and {len(others)} more of its cells,' * bool(others)} failed: {row['reason']} "
        f"See {cell.job.folder.log.relative_to(folder).as_posix()}."
        for (cell, row), *others in lines.values()
    ]


def _estimate(design: Design, folder: Path, device: str, workers: int | None) -> Study:
    with tempfile.TemporaryDirectory() as scratch:
        cells = plan_cells(design, store := Store(folder, Path(scratch)), folder)
        pending = [job for job in jobs_of(cells) if job.pending]
        unchecked = [exam.name for exam in design.exams if exam.own_images or store.only_listed]
        if not store.only_listed:
            check_jobs(pending, unchecked)
    notes = [f"The images of {', '.join(unchecked)} are checked once they are prepared."] * bool(unchecked)
    if (folder / "data").exists():
        notes.append("Sources are taken as they were last prepared. If one has changed, more will run.")
    lanes = choose_lanes(jobs_of(cells), device, workers)
    loads = [0.0] * len(lanes.devices)
    for job in pending:
        loads[loads.index(min(loads))] += cost.seconds(
            job, str(pick_device(lanes.devices[0])), lanes.needs.threads
        )
    disk = sum(map(cost.disk_bytes, pending)) + sum(map(cost.state_bytes, pending[: len(loads)]))
    estimate = {
        "runs": len(pending),
        "tests": list(dict.fromkeys(test for cell in cells for test in cell.files)),
        "lanes": str(lanes),
        "seconds": max(loads) + ALIGNING_SECONDS * store.images_to_align / (len(loads) * lanes.needs.threads),
        "disk_bytes": disk + CROP_BYTES * store.images_to_align,
        "free_bytes": shutil.disk_usage(
            next(p for p in (folder.resolve(), *folder.resolve().parents) if p.exists())
        ).free,
    }
    return Study(folder, **_outline(design, cells, folder), notes=notes, estimate=estimate)
