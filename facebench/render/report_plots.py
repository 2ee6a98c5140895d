"""A report's plots. A model has one colour in all of them."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from facebench.render.axes import Plot, Styles, finished, mark, new_axes, plain, styles_for, whole_numbers
from facebench.render.grid import Row, metric_name, short_names, test_name

MAX_GROUPS_DRAWN = 24


def plot_report(report: Row, evidence: list[Row], runs: dict[str, Row]) -> list[Plot]:
    styles = styles_for(short_names(report["results"]).items())
    plots = []
    for test, kept in featured(report["results"]).items():
        results, curves, seen = (
            [row for row in rows if test_name(row) == test]
            for rows in (report["results"], report["curves"], evidence)
        )
        if kept:
            plots += [Plot(test, *plot) for plot in _test_plots(results, curves, seen, styles)]
    plots += [Plot("megaface", *plot) for plot in _distractor_plot(report["results"], styles)]
    return plots + [Plot("training", *plot) for plot in run_plots(runs, styles)]


def featured(results: list[Row]) -> dict[str, bool]:
    """For each test, whether it is drawn. Of MegaFace's sizes only the largest is."""
    largest = max(row.get("distractors", 0) for row in results)
    return {test_name(row): row.get("distractors", largest) == largest for row in results}


def _test_plots(
    results: list[Row], curves: list[Row], seen: list[Row], styles: Styles
) -> Iterator[tuple[str, str, Figure]]:
    open_set = any(row["metric"] == "dir" for row in results)
    if drawn := [curve for curve in curves if curve["roc"]]:
        figure, axes = new_axes("false-accept rate", f"{'DIR' if open_set else 'TAR'}, %", log=True)
        for curve in drawn:
            axes.plot(curve["roc"]["far"], 100 * np.array(curve["roc"]["rate"]), **styles[curve["model"]])
        for row in results:
            if row["far"] and row["group"] == "all" and row["value"] is not None and "trials" not in row:
                mark(axes, row["far"], row, styles[row["model"]] | {"label": None})
        yield (
            "roc",
            "ROC, by the strict rule. Dots are the table's figures, with their intervals.",
            finished(figure, axes),
        )
    if drawn := [curve for curve in curves if curve["cmc"]]:
        figure, axes = new_axes("rank", "identification rate, %", log=True)
        for curve in drawn:
            axes.plot(curve["cmc"]["rank"], 100 * np.array(curve["cmc"]["rate"]), **styles[curve["model"]])
        whole_numbers(axes)
        yield "cmc", "CMC: the share of probes whose mate is within each rank.", finished(figure, axes)
    yield (
        "scores",
        "Genuine scores (line) and a sample of impostor scores (shaded).",
        _histograms(seen, styles),
    )

    grouped = [row for row in results if row["group"] != "all" and row["value"] is not None]
    grouped = [row for row in grouped if metric_name(row) == metric_name(grouped[0])]
    if 0 < len(groups := list(dict.fromkeys(row["group"] for row in grouped))) <= MAX_GROUPS_DRAWN:
        figure, axes = new_axes("", f"{metric_name(grouped[0])}, %")
        for row in grouped:
            shift = 0.5 * ((list(styles).index(row["model"]) + 0.5) / len(styles) - 0.5)
            mark(axes, groups.index(row["group"]) + shift, row, styles[row["model"]])
        slanted: Row = {"rotation": 35, "ha": "right"} if sum(map(len, groups)) > 36 else {}
        axes.set_xticks(
            range(len(groups)), [plain(group.partition("=")[2] or group) for group in groups], **slanted
        )
        axes.set(
            xlim=(-0.5, len(groups) - 0.5),
            xlabel=plain(max(group.rpartition("=")[0] and group.partition("=")[0] for group in groups)),
        )
        yield "groups", "Each group, with its 95% interval.", finished(figure, axes)


def _histograms(seen: list[Row], styles: Styles) -> Figure:
    figure, axes = new_axes("cosine", "share of scores, %")
    genuine = seen[0]["histograms"]["genuine"].sum()
    merged = 4 if genuine < 1000 else 2 if genuine < 10_000 else 1  # bins, so that few scores do not bristle
    edges = seen[0]["bins"][::merged]
    used: set[int] = set()
    for row in seen:
        counts = {kind: n.reshape(-1, merged).sum(1) for kind, n in row["histograms"].items()}
        style, shares = styles[row["model"]], {kind: 100 * n / max(n.sum(), 1) for kind, n in counts.items()}
        used |= set(np.flatnonzero(counts["genuine"] + counts["impostor"]))
        axes.stairs(shares["impostor"], edges, fill=True, color=style["color"], alpha=0.25, linewidth=0)
        axes.stairs(shares["genuine"], edges, linewidth=1.5, **style)
    if used:
        axes.set_xlim(edges[min(used)], edges[max(used) + 1])
    return finished(figure, axes)


def _distractor_plot(results: list[Row], styles: Styles) -> Iterator[tuple[str, str, Figure]]:
    rows = [
        row
        for row in results
        if row.get("cleaning") == "raw" and (row["metric"], row["group"]) == ("rank1", "all")
    ]
    if len({row["distractors"] for row in rows if row["value"] is not None}) > 1:
        figure, axes = new_axes("distractors", "rank-1, %", log=True)
        for model, protocol in dict.fromkeys((row["model"], row["protocol"]) for row in rows):
            own = [row for row in rows if (row["model"], row["protocol"]) == (model, protocol)]
            axes.plot(
                [row["distractors"] for row in own], [100 * row["value"] for row in own], **styles[model]
            )
            for row in own:
                mark(axes, row["distractors"], row, styles[model])
        yield "distractors", "Raw rank-1 against the number of distractors.", finished(figure, axes)


def run_plots(runs: dict[str, Row], styles: Styles) -> Iterator[tuple[str, str, Figure]]:
    if logs := {model: run["log"] for model, run in runs.items() if run["log"]}:
        figure, axes = new_axes("step", "training loss")
        for model, log in logs.items():
            axes.plot(
                [line["step"] for line in log],
                [line["loss"] for line in log],
                marker="." * (len(log) < 30),
                **styles[model],
            )
        yield "loss", "Training loss. Different losses have different scales.", finished(figure, axes)
    checks = {model: [line for line in log if line.get("validation")] for model, log in logs.items()}
    if checks := {model: lines for model, lines in checks.items() if lines}:
        name = next(iter(next(iter(checks.values()))[0]["validation"]))
        figure, axes = new_axes("step", f"{plain(name)}, %")
        for model, lines in checks.items():
            values = np.array([line["validation"].get(name) for line in lines], float)
            axes.plot([line["step"] for line in lines], 100 * values, marker=".", **styles[model])
        yield "validation", "Validation during training.", finished(figure, axes)
    if margins := {model: run["margins"] for model, run in runs.items() if run["margins"] is not None}:
        figure, axes = new_axes("training images in the class", "margin", log=True)
        for model, (sizes, means, low, high) in ((model, table.T) for model, table in margins.items()):
            axes.fill_between(sizes, low, high, color=styles[model]["color"], alpha=0.2, linewidth=0)
            axes.plot(sizes, means, marker=".", **styles[model])
        whole_numbers(axes)
        yield (
            "margins",
            "Each class's final margin: the mean, and the middle 80% of classes.",
            finished(figure, axes),
        )
