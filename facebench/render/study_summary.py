"""A study in a terminal: its plan, or its tables."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.text import Text

from facebench.render.grid import Cell, Grid, Line, Row
from facebench.render.results import print_grid
from facebench.render.study_tables import (
    difference_tables,
    few_seeds,
    findings,
    fraction_name,
    score_tables,
    study_legend,
)


def print_study(console: Console, study: Row) -> None:
    if study["estimate"]:
        _print_plan(console, study)
        return
    print_study_tables(console, study)
    folder = Path(study["folder"])
    lead = f"{folder} is up to date." if study["up_to_date"] else f"Wrote the tables and figures to {folder}"
    console.print(lead, soft_wrap=True)
    console.print(f"Next: open {folder / 'study.html'}, or \\input its table.tex.", soft_wrap=True)


def print_study_tables(console: Console, study: Row) -> None:
    for caption, grid in score_tables(study) + difference_tables(study):
        console.print(Text(caption, "bold"))
        print_grid(console, grid)
    for line in [*study_legend(study), *findings(study), *study["notes"]]:
        console.print(line)


def _print_plan(console: Console, study: Row) -> None:
    states: dict[str, dict[str, Counter[str]]] = {}
    for cell in study["cells"]:
        column = fraction_name(cell) if cell["fraction"] else "not split"
        state = "to run" if cell["status"] in ("pending", "failed") else cell["status"]
        states.setdefault(cell["name"], {}).setdefault(column, Counter())[state] += 1
    lines = [
        Line(
            (name,), [Cell(", ".join(f"{n} {state}" for state, n in own.items())) for own in columns.values()]
        )
        for name, columns in states.items()
    ]
    print_grid(console, Grid(("loss",), list(next(iter(states.values()))), lines))
    estimate, seeds = study["estimate"], dict.fromkeys(str(cell["seed"]) for cell in study["cells"])
    console.print(f"{len(study['cells']):,} cells, with seeds {', '.join(seeds)}.")
    console.print(f"Tests: {', '.join(estimate['tests'])}.")
    if estimate["runs"]:
        console.print(f"{estimate['runs']:,} runs remain, {estimate['lanes']}.")
        console.print(
            f"They take about {_duration(estimate['seconds'])}, and {_size(estimate['disk_bytes'])} of the "
            f"{_size(estimate['free_bytes'])} of free disk."
        )
    for line in [
        *few_seeds(len(seeds)),
        *study["notes"],
        "Nothing was written. Leave out --dry-run to start.",
    ]:
        console.print(line)


def _duration(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, length = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    return f"{seconds / length:,.0f} {unit}" if seconds >= 10 * length else f"{seconds / length:.1f} {unit}"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
