"""A study's plots. A loss has one colour in all of them."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from facebench.render.axes import SIZE, Plot, Styles, finished, mark, new_axes, plain, styles_for
from facebench.render.grid import Row, metric_name
from facebench.render.report_plots import run_plots
from facebench.render.study_tables import figure_name, fraction_name, place_name

MAX_LINES = 20  # more are not told apart by their colours and dashes
MAX_DIFFERENCES_DRAWN = 100
SHARE = "uniform share of the training data"
MARKERS = "osD^v"
INTERVALS = "Means over seeds, with 95% intervals."

Drawn = Iterator[tuple[str, str, Figure]]


def plot_study(study: Row, training: dict[str, Row]) -> list[Plot]:
    names = list(dict.fromkeys(cell["name"] for cell in study["cells"]))
    styles = styles_for((name, name) for name in names)
    measured = [row for row in study["summary"] if row["value"] is not None]
    share = "uniform share of the test" if study["splits_are_tests"] else SHARE
    plots: list[Plot] = []
    for rows in _by([row for row in measured if row["shown"]], figure_name).values():
        differences = [row for row in study["differences"] if figure_name(row) == figure_name(rows[0])]
        drawn = [*_imbalance(rows, styles, share), *_differences(differences), *_sweeps(rows)]
        plots += [Plot(figure_name(rows[0]), *plot) for plot in drawn]
    if len(names) > MAX_LINES:
        return plots
    grouped = [row for row in measured if row["metric"] == "rank1" and row["group"] in ("head", "tail")]
    for test, rows in _by(grouped, lambda row: row["test"]).items():
        plots.append(Plot(test, *_head_and_tail(rows, styles)))
    shown = {(row["test"], row["variant"]) for row in measured if row["shown"]}
    curves = [
        curve | {"group": "all"} for curve in study["curves"] if (curve["test"], curve["variant"]) in shown
    ]
    for place, rows in _by(curves, place_name).items():
        plots.append(Plot(place, *_roc(rows, styles, measured)))
    runs = {
        name: run | {"margins": np.array(run["margins"]) if run["margins"] else None}
        for name, run in training.items()
    }
    for kind, caption, figure in run_plots(runs, styles):
        first = next(iter(runs.values()))
        at = f" at {fraction_name(first)}" if first["fraction"] and not study["splits_are_tests"] else ""
        plots.append(Plot("training", kind, f"{caption} Seed {first['seed']}{at}.", figure))
    return plots


def _by(rows: list[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _trace(axes: Axes, places: list[float], rows: list[Row], style: Row) -> None:
    axes.plot(places, [100 * row["value"] for row in rows], linewidth=1.2, **style)
    for place, row in zip(places, rows, strict=True):
        mark(axes, place, row, style | {"label": None})


def _imbalance(rows: list[Row], styles: Styles, share: str) -> Drawn:
    fractions = {row["uniform_frac"]: row["fraction"] for row in rows}
    if len(fractions) < 2 or len(styles) > MAX_LINES:
        return
    figure, axes = new_axes(share, f"{metric_name(rows[0])}, %")
    gap = np.diff(sorted(fractions)).min()
    for name, own in _by(rows, lambda row: row["name"]).items():
        shift = 0.3 * gap * ((list(styles).index(name) + 0.5) / len(styles) - 0.5)  # so that intervals show
        _trace(axes, [row["uniform_frac"] + shift for row in own], own, styles[name])
    axes.set_xticks(list(fractions), list(fractions.values()))
    yield (
        "imbalance",
        f"Score against imbalance, which falls to the right. {INTERVALS}",
        finished(figure, axes),
    )


def _differences(rows: list[Row]) -> Drawn:
    rows = [row for row in rows if row["value"] is not None]
    names = list(dict.fromkeys(row["name"] for row in rows))
    if not 0 < len(names) <= MAX_DIFFERENCES_DRAWN:
        return
    figure, axes = new_axes(f"{metric_name(rows[0])} less the baseline's, points", "")
    fractions = _by(rows, lambda row: fraction_name(row) if row["fraction"] else "")
    axes.axvline(0, color="black", linewidth=0.8)
    for n, (fraction, own) in enumerate(fractions.items()):
        shade = str(0.6 * n / len(fractions))
        for row in own:
            height = names.index(row["name"]) + 0.7 * ((n + 0.5) / len(fractions) - 0.5)
            if row["low"] is not None:
                axes.hlines(height, 100 * row["low"], 100 * row["high"], color=shade, linewidth=1.2)
            axes.plot(100 * row["value"], height, MARKERS[n % 5], markersize=4, color=shade, label=fraction)
    axes.set_yticks(range(len(names)), list(map(plain, names)), fontsize="small")
    axes.set_ylim(len(names) - 0.5, -0.5)
    lines = max(plain(name).count("\n") + 1 for name in names)
    height = 1 + len(names) * max(0.17 * lines, 0.1 * len(fractions))
    width = SIZE[0] + max(0, 0.06 * (min(44, max(map(len, names))) - 18))
    finished(figure, axes).set_size_inches(width, max(SIZE[1], height))
    yield (
        "differences",
        "Paired differences. The intervals hold for all the study's comparisons together.",
        figure,
    )


def _head_and_tail(rows: list[Row], styles: Styles) -> tuple[str, str, Figure]:
    figure, axes = new_axes("head rank-1, %", "tail rank-1, %")
    fractions = list(dict.fromkeys(map(fraction_name, rows)))
    for name, own in _by(rows, lambda row: row["name"]).items():
        both = [pair for pair in _by(own, fraction_name).values() if len(pair) == 2]
        points = [[100 * row["value"] for row in sorted(pair, key=lambda row: row["group"])] for pair in both]
        axes.plot(*np.reshape(points, (-1, 2)).T, linewidth=1, **styles[name])
        for pair, point in zip(both, points, strict=True):
            marker = MARKERS[fractions.index(fraction_name(pair[0])) % 5]
            axes.plot(*point, marker, markersize=5, color=styles[name]["color"])
    marks = [axes.plot([], [], MARKERS[n % 5], markersize=5, color="0.4")[0] for n in range(len(fractions))]
    finished(figure, axes)
    if rows[0]["fraction"]:
        axes.legend(marks, fractions, fontsize="x-small", framealpha=0.6)
    return "head-and-tail", "Head against tail: the same people at every fraction. Means over seeds.", figure


def _roc(curves: list[Row], styles: Styles, summary: list[Row]) -> tuple[str, str, Figure]:
    first = curves[0]
    own = (row for row in summary if (row["test"], row["variant"]) == (first["test"], first["variant"]))
    rate = "DIR" if any(row["metric"] == "dir" for row in own) else "TAR"
    figure, axes = new_axes("false-accept rate", f"{rate}, %", log=True)
    for curve in curves:
        if curve["fraction"] == first["fraction"]:
            axes.plot(curve["far"], 100 * np.array(curve["rate"]), **styles[curve["name"]])
    at = f" at {fraction_name(first)}" if first["fraction"] else ""
    return "roc", f"ROC{at}, by the strict rule: the mean over seeds.", finished(figure, axes)


def _sweeps(rows: list[Row]) -> Drawn:
    """One for each axis of numbers. The losses that lack it are left out."""
    several = len({row["fraction"] for row in rows}) > 1
    for axis in dict.fromkeys(key for row in rows for key in row if "." in key):
        swept = [row for row in rows if type(row.get(axis)) in (int, float)]

        def line_of(row: Row, axis: str = axis) -> str:
            others = (
                f"{k.partition('.')[2]}={v}"
                for k, v in row.items()
                if "." in k and k != axis and v is not None
            )
            return " ".join([row["entry"], *others]) + f", {fraction_name(row)}" * several

        lines = {name: own for name, own in _by(swept, line_of).items() if len(own) > 1}
        if not 0 < len(lines) <= MAX_LINES:
            continue
        values, option = sorted({row[axis] for row in swept}), axis.partition(".")[2]
        doubling = (
            len(values) > 2
            and values[0] > 0
            and values[-1] >= 8 * values[0]
            and min(np.divide(values[1:], values[:-1])) >= 1.5
        )
        figure, axes = new_axes(plain(option), f"{metric_name(rows[0])}, %", log=doubling)
        for name, style in styles_for((name, name) for name in lines).items():
            own = sorted(lines[name], key=lambda row: row[axis])
            _trace(axes, [row[axis] for row in own], own, style)
        if doubling and len(values) <= 10:
            axes.set_xticks(values, [f"{value:g}" for value in values])
            axes.xaxis.set_minor_formatter(NullFormatter())
        yield f"sweep-{axis.replace('.', '-')}", f"The sweep of {option}. {INTERVALS}", finished(figure, axes)
