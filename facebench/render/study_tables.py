"""A study's tables, and its findings in words."""

import dataclasses
from collections.abc import Sequence

from facebench.render.grid import Cell, Grid, Line, Row, cell_of, metric_name
from facebench.render.tables import Tables

BETTER, WORSE, UNDETECTED, UNTESTED = "better", "worse", "no detectable difference", "not tested"


def figure_name(row: Row) -> str:
    return f"{place_name(row)} {metric_name(row)}"


def place_name(row: Row) -> str:
    return " ".join(filter(None, (row["test"], row["variant"], row["group"] != "all" and row["group"])))


def fraction_name(row: Row) -> str:
    return f"{row['fraction']} uniform" if row["fraction"] != "1" else "uniform"


def score_tables(study: Row) -> Tables:
    return _tables([row for row in study["summary"] if row["shown"]], "", "")


def difference_tables(study: Row) -> Tables:
    return _tables(study["differences"], "+", f", less {study['baseline']}")


def _tables(rows: Sequence[Row], sign: str, suffix: str) -> Tables:
    """Losses by fractions, for each figure; with one fraction or none, losses by figures, for each test."""
    several = len({row["fraction"] for row in rows}) > 1
    tables: dict[str, dict[str, dict[str, Row]]] = {}
    for row in rows:
        at = f" at {fraction_name(row)}" if row["fraction"] else ""
        caption, column = (
            (figure_name(row), fraction_name(row)) if several else (place_name(row) + at, metric_name(row))
        )
        tables.setdefault(caption + suffix, {}).setdefault(row["name"], {})[column] = row
    drawn = []
    for caption, losses in tables.items():
        headings = list(dict.fromkeys(column for cells in losses.values() for column in cells))
        lines = [
            Line((name,), [_cell(cells.get(h), sign) for h in headings]) for name, cells in losses.items()
        ]
        drawn.append((caption, Grid(("loss",), headings, lines)))
    return drawn


def _cell(row: Row | None, sign: str) -> Cell:
    cell = cell_of(row, sign)
    if row and row["failed"]:
        return dataclasses.replace(cell, remark=f"{row['failed']} failed" if row["seeds"] else "failed")
    if row and row["low"] is not None and "verdict" in row:
        return dataclasses.replace(cell, remark=row["verdict"].replace(UNDETECTED, "n.d."))
    return cell


def few_seeds(count: int) -> list[str]:
    return [f"{count} seeds can show only very large differences: use five or more."] * (1 < count < 4)


def study_legend(study: Row) -> list[str]:
    seeds, differences = len({cell["seed"] for cell in study["cells"]}), study["differences"]
    if seeds == 1:
        return ["In percent, from one seed. Intervals and tests of differences need two or more."]
    lines = [f"In percent: the mean over {seeds} seeds, with its [95% interval]."]
    if differences:
        lines.append(
            f"Differences are in points, paired by seed. Their intervals hold for all {len(differences)} "
            f"together, with 95% confidence. n.d. is {UNDETECTED}, which is no proof of a tie."
        )
    lines += few_seeds(seeds) * bool(differences)
    if any(row["failed"] and row["seeds"] for row in study["summary"]):
        lines.append("Where seeds failed, the mean is of the others, and no difference is tested.")
    return lines


def findings(study: Row) -> list[str]:
    lines: dict[str, list[Row]] = {}
    for row in study["differences"]:
        if row["verdict"] != UNTESTED or row["failed"]:
            lines.setdefault(row["name"], []).append(row)
    found, level = [], []
    for name, rows in lines.items():
        for verdict in (BETTER, WORSE):
            places: dict[str, list[str]] = {}
            for row in rows:
                if row["verdict"] == verdict:
                    places.setdefault(figure_name(row), []).append(row["fraction"])
            texts = [figure + f" at {', '.join(filter(None, at))}" * all(at) for figure, at in places.items()]
            found += [f"{name} is {verdict} than {rows[0]['baseline']} in {'; '.join(texts)}."] * bool(texts)
        level += [name] * all(row["verdict"] == UNDETECTED for row in rows)
    return found + [f"No detectable difference from {study['baseline']}: {', '.join(level)}."] * bool(level)
