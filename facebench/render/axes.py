"""What all plots share: their size, colours, legend and files."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from facebench.render.grid import Row
from facebench.runtime.files import atomic
from facebench.version import __version__

SIZE = (4.4, 3.1)
LEGEND_CHARACTERS = 60  # in one line above the axes, where it covers no data
LONGEST_LABEL = 160
LINE_STYLES = ("-", "--", ":")

Styles = dict[str, dict[str, Any]]


class Plot(NamedTuple):
    section: str
    kind: str
    caption: str
    figure: Figure


def styles_for(names: Iterable[tuple[str, str]]) -> Styles:
    """From keys and their labels."""
    return {
        key: {
            "label": plain(name),
            "color": colormaps["tab10"](n % 10),
            "linestyle": LINE_STYLES[n // 10 % 3],
        }
        for n, (key, name) in enumerate(names)
    }


def new_axes(across: str, up: str, log: bool = False) -> tuple[Figure, Axes]:
    figure = Figure(SIZE, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up, xscale="log" if log else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def whole_numbers(axes: Axes) -> None:
    low, high = axes.get_xlim()
    ticks = [step * 10**power for power in range(7) for step in ((1, 2, 5) if high < 500 * low else (1,))]
    if shown := [tick for tick in ticks if low <= tick <= high]:
        axes.set_xticks(shown, [f"{tick:,}" for tick in shown])
        axes.xaxis.set_minor_formatter(NullFormatter())


def mark(axes: Axes, place: float, row: Row, style: Row) -> None:
    if row["low"] is not None:
        axes.vlines(place, 100 * row["low"], 100 * row["high"], color=style["color"], linewidth=1.2)
    axes.plot(place, 100 * row["value"], "o", markersize=4, color=style["color"], label=style["label"])


def finished(figure: Figure, axes: Axes) -> Figure:
    handles, labels = axes.get_legend_handles_labels()
    named = dict(zip(labels, handles, strict=True))
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, named), default=0) + 8))
    figure.legend(
        named.values(), named, loc="outside upper center", ncols=columns, frameon=False, fontsize="small"
    )
    lines = len(named) + sum(label.count("\n") for label in named)
    figure.set_figheight(SIZE[1] + 0.2 * ((lines - 1) // columns))
    return figure


def plain(text: str) -> str:
    """matplotlib reads $...$ as a formula, and hides a label that starts with an underscore."""
    text = (
        text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL // 2]}…{text[-LONGEST_LABEL // 2 :]}"
    )
    text = textwrap.fill(text, 44)
    return " " * text.startswith("_") + text.replace("$", r"\$")


def write_figures(folder: Path, plots: list[Plot]) -> list[str]:
    """As PDF files, whose names are returned."""
    taken: list[str] = []
    for plot in plots:
        stem = re.sub(r"[^a-z0-9]+", "-", plot.section.lower().replace(",", "")).strip("-")[-100:] or "test"
        while (name := f"{stem}-{plot.kind}.pdf") in taken:
            stem += "-again"
        taken.append(name)
        # Publishers refuse Type 3 fonts. Without a date, equal figures are equal bytes.
        with atomic(folder / name) as draft, rc_context({"pdf.fonttype": 42}):
            plot.figure.savefig(
                draft, format="pdf", metadata={"Creator": f"facebench {__version__}", "CreationDate": None}
            )
    return taken
