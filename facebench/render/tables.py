"""The results as files: JSON, CSV, Markdown and LaTeX. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from facebench.render.grid import DIFFERENCES, Cell, Grid, Row, differences_grid, legend, results_grid
from facebench.render.replacing import TABLE_MARK
from facebench.version import __version__

Tables = list[tuple[str, Grid]]  # each with its caption

PAGE_POINTS = 345  # the text of LaTeX's article class. A wider table has its intervals below its values.
PAGE_LINES = 42
LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bracket or a star would be read as its option
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
}


def as_json(report: Row) -> str:
    return json.dumps(report, indent=2) + "\n"


def as_csv(report: Row) -> str:
    """One line a figure. A model's difference from the baseline stands in further columns."""
    labels = ("model", "protocol", "variant", "metric", "far", "group")
    extras = {
        tuple(row[name] for name in labels): {"baseline": row["baseline"], "difference": row["value"]}
        | {"difference_low": row["low"], "difference_high": row["high"]}
        for row in report["differences"]
    }
    rows = [row | extras.get(tuple(row[name] for name in labels), {}) for row in report["results"]]
    return csv_table(rows)


def csv_table(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({name: _not_a_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _not_a_formula(value: Any) -> Any:
    return "'" + value if isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r]", value) else value


def report_tables(report: Row) -> Tables:
    tables = [("", results_grid(report["results"]))]
    if report["differences"]:
        tables.append((DIFFERENCES, differences_grid(report["differences"], report["results"])))
    return tables


def as_markdown(report: Row) -> str:
    return markdown_tables(report_tables(report), [*legend(report["results"]), *report["notes"]])


def as_latex(report: Row) -> str:
    tables = [(caption, part) for caption, grid in report_tables(report) for part in _pages(grid)]
    return latex_tables(tables, [*legend(report["results"]), *report["notes"]])


def _pages(grid: Grid) -> list[Grid]:
    """A `tabular` cannot break, so a long one becomes one for each test."""
    if len(grid.lines) * (1 + (_points_wide(grid) > PAGE_POINTS)) <= PAGE_LINES:
        return [grid]
    starts = [place for place, line in enumerate(grid.lines) if line.labels[0]]
    return [replace(grid, lines=grid.lines[start:end]) for start, end in pairwise([*starts, None])]


def markdown_tables(tables: Tables, remarks: list[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", _one_line(text))

    lines = [f"<!-- {TABLE_MARK} {__version__} -->", ""]
    for caption, grid in tables:
        headings = [*grid.label_headings, *grid.headings]
        rows = [list(map(escaped, headings)), ["---"] * len(headings)]
        for line in grid.lines:
            cells = [" ".join(filter(None, (cell.value, cell.interval, cell.remark))) for cell in line.cells]
            rows.append([*map(escaped, line.labels), *cells])
        lines += [escaped(caption), ""] * bool(caption) + [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, *(f"- {escaped(remark)}" for remark in remarks), ""])


def latex_tables(tables: Tables, remarks: list[str], *, captioned: bool = False) -> str:
    """Bare `tabular`s for \\input, which need no package. The remarks are in comments, for a caption. So
    are the tables' own captions and their cells' remarks, unless they are `captioned`."""

    def parts(cell: Cell, stacked: bool) -> list[str]:
        """On the line of its label; and, if `stacked`, on the one below."""
        remark = rf"{{\scriptsize {latex_text(cell.remark)}}}" * (captioned and bool(cell.remark))
        interval = rf"{{\scriptsize ${cell.interval}$}}" * bool(cell.interval)
        value = f"${cell.value}$" if cell.value else "--" * bool(cell.remark and not remark)
        lines = [[value, remark], [interval]] if stacked else [[value, interval, remark]]
        return [" ".join(filter(None, line)) for line in lines]

    def comment(text: str) -> str:
        # TeX reads ^^ as the start of a character's code, even in a comment.
        return "% " + re.sub(r"\^(?=\^)", "^ ", _one_line(text))

    lines = list(map(comment, (f"{TABLE_MARK} {__version__}", *remarks)))
    for number, (caption, grid) in enumerate(tables):
        headings, stacked = [*grid.label_headings, *grid.headings], _points_wide(grid) > PAGE_POINTS
        lines += ["", r"\medskip"] * bool(number or captioned) + [comment(caption)] * bool(
            caption and not captioned
        )
        lines.append(r"\noindent" * captioned + rf"\begin{{tabular}}{{{'l' * len(headings)}}}")
        lines += [rf"\multicolumn{{{len(headings)}}}{{l}}{{{latex_text(caption)}}} \\"] * captioned
        lines += [r"\hline", " & ".join(map(latex_text, headings)) + r" \\"]
        for place, line in enumerate(grid.lines):
            lines += [r"\hline"] * bool(not place or any(line.labels[:-1][:1]))
            labels = ([latex_text(label), ""][: 1 + stacked] for label in line.labels)
            rows = zip(*labels, *(parts(cell, stacked) for cell in line.cells), strict=True)
            lines += [" & ".join(row) + r" \\" for row in rows]
        lines += [r"\hline", r"\end{tabular}"]
    return "\n".join([*lines, ""])


def _points_wide(grid: Grid) -> float:
    """Roughly, in Computer Modern at 10 points."""
    labels = zip(grid.label_headings, *(line.labels for line in grid.lines), strict=True)
    cells = zip(*(line.cells for line in grid.lines), strict=True)
    widths = [5.0 * max(map(len, column)) for column in labels]
    widths += [
        max(5.5 * len(c.value) + 4 * len(c.interval + c.remark) + 6 for c in column) for column in cells
    ]
    return sum(widths) + 12 * len(widths)


def latex_text(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in _one_line(text))


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


WRITERS: dict[str, Callable[[Row], str]] = {
    ".json": as_json,
    ".csv": as_csv,
    ".md": as_markdown,
    ".tex": as_latex,
}
