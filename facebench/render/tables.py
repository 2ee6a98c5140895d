"""The results as files: JSON, CSV, Markdown and LaTeX. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable
from typing import Any

from facebench.render.grid import DIFFERENCES, Cell, Grid, Row, differences_grid, legend, results_grid
from facebench.render.replacing import TABLE_MARK
from facebench.version import __version__

LABELS = ["protocol", "group", "metric"]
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
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({name: _not_a_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _not_a_formula(value: Any) -> Any:
    return "'" + value if isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r]", value) else value


def as_markdown(report: Row) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", _one_line(text))

    def table(grid: Grid) -> list[str]:
        rows = [[*LABELS, *map(escaped, grid.headings)], ["---"] * (len(LABELS) + len(grid.headings))]
        for line in grid.lines:
            cells = [" ".join(filter(None, (cell.value, cell.interval, cell.remark))) for cell in line.cells]
            rows.append([*map(escaped, (line.test, line.group, line.metric)), *cells])
        return [*(f"| {' | '.join(row)} |" for row in rows), ""]

    lines = [f"<!-- {TABLE_MARK} {__version__} -->", "", *table(results_grid(report["results"]))]
    if report["differences"]:
        lines += [DIFFERENCES, "", *table(differences_grid(report["differences"], report["results"]))]
    return "\n".join(
        [*lines, *(f"- {escaped(line)}" for line in [*legend(report["results"]), *report["notes"]]), ""]
    )


def as_latex(report: Row) -> str:
    """Bare `tabular`s for \\input, which need no package. The legend is in comments, for a caption."""

    def escaped(text: str) -> str:
        return "".join(LATEX_ESCAPES.get(character, character) for character in _one_line(text))

    def figure(cell: Cell) -> str:
        if not cell.value:
            return "--" if cell.remark else ""
        return f"${cell.value}$" + (rf" {{\scriptsize ${cell.interval}$}}" if cell.interval else "")

    def table(grid: Grid) -> list[str]:
        lines = [rf"\begin{{tabular}}{{{'l' * (len(LABELS) + len(grid.headings))}}}", r"\hline"]
        lines.append(" & ".join(map(escaped, [*LABELS, *grid.headings])) + r" \\")
        for line in grid.lines:
            lines += [r"\hline"] * bool(line.test)
            lines.append(
                " & ".join([*map(escaped, (line.test, line.group, line.metric)), *map(figure, line.cells)])
                + r" \\"
            )
        return [*lines, r"\hline", r"\end{tabular}"]

    # TeX reads ^^ as the start of a character's code, even in a comment.
    comments = [
        _one_line(line).replace("^^", "^ ^") for line in [*legend(report["results"]), *report["notes"]]
    ]
    lines = [f"% {line}" for line in (f"{TABLE_MARK} {__version__}", *comments)] + table(
        results_grid(report["results"])
    )
    if report["differences"]:
        lines += [
            "",
            r"\medskip",
            f"% {DIFFERENCES}",
            *table(differences_grid(report["differences"], report["results"])),
        ]
    return "\n".join([*lines, ""])


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


WRITERS: dict[str, Callable[[Row], str]] = {
    ".json": as_json,
    ".csv": as_csv,
    ".md": as_markdown,
    ".tex": as_latex,
}
