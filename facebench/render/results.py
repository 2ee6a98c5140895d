"""The results in a terminal: one column a model."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from facebench.render.grid import DIFFERENCES, Cell, Grid, Row, differences_grid, legend, results_grid

GAP = 2


def as_text(render: Callable[..., None], *arguments: Any) -> str:
    """What the command would print."""
    console = Console(file=(text := io.StringIO()), width=100, force_jupyter=False, markup=False, emoji=False)
    render(console, *arguments)
    return text.getvalue().rstrip()


def print_results(
    console: Console, results: Sequence[Row], differences: Sequence[Row], notes: Sequence[str]
) -> None:
    print_grid(console, results_grid(results))
    if differences:
        console.print(DIFFERENCES)
        print_grid(console, differences_grid(differences, results))
    for line in [*legend(results), *notes]:
        console.print(line)


def print_grid(console: Console, grid: Grid) -> None:
    """A test's name is a line of its own, and its groups are indented under it, to leave room for figures."""
    roomy = [[_text(cell, " ") for cell in line.cells] for line in grid.lines]
    narrow = [[_text(cell, "\n") for cell in line.cells] for line in grid.lines]
    label_width = min(max(len(line.labels[-1]) for line in grid.lines), console.width // 2) + 2 * GAP
    for texts in (roomy, narrow):
        width = max(len(part) for cells in texts for text in cells for part in text.plain.split("\n"))
        if (at_once := max(1, (console.width - label_width) // (width + GAP))) >= len(grid.headings):
            break
    # More models than fit go into further tables: a figure is never cut short.
    for start in range(0, len(grid.headings), at_once):
        models = slice(start, start + at_once)
        header = _table(label_width, width, grid.headings[models])
        console.print(header)
        table = None
        for line, cells in zip(grid.lines, texts, strict=True):
            test, group, name = ("", "", *line.labels)[-3:]
            if test or group or not table:
                if table:
                    console.print(table)
                if test:
                    console.print(Text(test, "bold"))
                if group not in ("", "all"):
                    console.print(Text(f" {group}"))
                table = _table(label_width, width, grid.headings[models], show_header=False)
            table.add_row(Padding(Text(name, overflow="fold"), (0, 0, 0, GAP)), *cells[models])
        console.print(table)
        console.print()


def _table(label_width: int, width: int, headings: list[str], show_header: bool = True) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, show_header=show_header)
    table.add_column(width=label_width - 1)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold", width=width + GAP - 1)
    return table


def _text(cell: Cell, separator: str) -> Text:
    text = Text(f"{cell.value:>6}" if cell.value else "")
    after = (cell.interval, cell.remark) if separator == " " else (cell.remark, cell.interval)
    for part, before in zip(after, (" ", separator), strict=True):
        if part:
            text.append(before * bool(cell.value) + part, "dim")
    return text
