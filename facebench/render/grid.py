"""Results as lines of labels and cells, with their legend. Every table is drawn from this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

Row = dict[str, Any]

LONGEST_SHARED_START = 12
METRIC_NAMES = {"rank1_per_identity": "rank-1/identity", "accuracy": "accuracy"}
DIFFERENCES = (
    "Paired differences, in points. They cover the choice of test identities, not of training seeds."
)
FLIPS = {
    True: "Each embedding is the sum of the image's and its mirror's",
    False: "Embeddings are of the image alone, with no mirror",
    None: "Ready embeddings are used as given; their flip is unknown",
}


@dataclass(frozen=True)
class Cell:
    value: str = ""
    interval: str = ""
    remark: str = ""


@dataclass(frozen=True)
class Line:
    labels: tuple[str, ...]  # all but the last are empty where they are those of the line above
    cells: list[Cell]


@dataclass(frozen=True)
class Grid:
    label_headings: tuple[str, ...]
    headings: list[str]
    lines: list[Line]


def results_grid(results: Sequence[Row]) -> Grid:
    names = short_names(results)
    return _grid(results, [names[row["model"]] for row in results], "")


def differences_grid(differences: Sequence[Row], results: Sequence[Row]) -> Grid:
    names = short_names(results)
    return _grid(
        differences, [f"{names[row['model']]} - {names[row['baseline']]}" for row in differences], "+"
    )


def _grid(rows: Sequence[Row], columns: list[str], sign: str) -> Grid:
    tests: dict[str, dict[str, dict[str, dict[str, Row]]]] = {}
    for row, column in zip(rows, columns, strict=True):
        tests.setdefault(test_name(row), {}).setdefault(row["group"], {}).setdefault(metric_name(row), {})[
            column
        ] = row
    headings, lines = list(dict.fromkeys(columns)), []
    for test, groups in tests.items():
        for group, metrics in groups.items():
            for metric, cells in metrics.items():
                lines.append(
                    Line((test, group, metric), [cell_of(cells.get(heading), sign) for heading in headings])
                )
                test = group = ""
    return Grid(("protocol", "group", "metric"), headings, lines)


def test_name(row: Row) -> str:
    return f"{row['protocol']} {row['variant']}" if row["variant"] else str(row["protocol"])


def metric_name(row: Row) -> str:
    metric = str(row["metric"])
    name = METRIC_NAMES.get(metric) or (
        metric.replace("rank", "rank-") if metric.startswith("rank") else metric.upper()
    )
    return name if row["far"] is None else f"{name}@{scientific(row['far'], 6)}"


def scientific(value: float, digits: int) -> str:
    """1e-3 and 9.8e-4, where Python writes 1.0e-03 and 9.8e-04."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}" if value else "0"


def cell_of(row: Row | None, sign: str) -> Cell:
    if row is None or row["value"] is None:
        return Cell(remark="not measurable" if row else "")
    interval = remark = ""
    if row["low"] is not None:  # rounded outwards, so that it claims no more than was found
        low, high = math.floor(round(1e4 * row["low"], 6)) / 100, math.ceil(round(1e4 * row["high"], 6)) / 100
        interval = f"[{low:{sign}.2f}, {high:{sign}.2f}]"
    if row.get("achieved_far") is not None:
        remark = f"({scientific(row['achieved_far'], 2)})"
    elif "std" in row:
        remark = f"± {100 * row['std']:.2f}"
    return Cell(f"{100 * row['value']:{sign}.2f}", interval, remark)


def legend(results: Sequence[Row]) -> list[str]:
    """The rule, flip and counts behind each figure. A line names its models unless it holds for all."""
    names = short_names(results)
    lines: dict[str, dict[str, None]] = {}
    facts: dict[tuple[str, str, str], Row] = {}
    for row in results:
        if "=" not in row["group"]:
            fact = facts.setdefault((test_name(row), row["group"], row["model"]), {})
            fact |= row | ({"threshold_rule": row["rule"], "kind": row["metric"]} if row["far"] else {})
    flips: dict[tuple[str, bool | None], dict[str, None]] = {}
    for row in results:
        flips.setdefault((row["model"], row["flip"]), {})[row["protocol"]] = None
    for (model, flip), protocols in flips.items():
        only = f" for {', '.join(protocols)}" if (model, not flip) in flips else ""
        lines.setdefault(f"{FLIPS[flip]}{only}.", {})[model] = None
    for row in results:
        if "=" in row["group"] and "trials" in row:
            lines.setdefault(f"{row['protocol']}: a group's trials are pooled.", {})[row["model"]] = None
        if row.get("precision") == "bf16":
            lines.setdefault("The network ran in bf16.", {})[row["model"]] = None
    for (test, group, model), fact in facts.items():
        lines.setdefault(f"{test}{'' if group == 'all' else ', ' + group}: {_method(fact)}.", {})[model] = (
            None
        )
    for row in results:
        where = f"{test_name(row)}{'' if row['group'] == 'all' else ', ' + row['group']}, {metric_name(row)}"
        if row["value"] is None:
            lines.setdefault(f"{where}: {row['reason']}.", {})[row["model"]] = None
        elif row.get("tied"):
            lines.setdefault(f"{where}: genuine scores that tie with impostors were rejected.", {})[
                row["model"]
            ] = None

    legend = ["In percent, with [95% interval] and (achieved FAR). Ties miss."]
    for line, models in lines.items():
        legend.append(
            line + ("" if len(models) == len(names) else f" [{', '.join(names[m] for m in models)}]")
        )
    return legend


def _method(fact: Row) -> str:
    parts = [f"{fact['probes']:,} probes vs {fact['gallery']:,}"] if "probes" in fact else []
    parts.append(
        f"{fact['genuine']:,} genuine, {fact['impostor']:,} impostor "
        f"{'probes' if fact['kind'] == 'dir' else 'pairs'}"
    )
    if "trials" in fact:
        parts[-1] += f" in {fact['trials']} trials, as mean minus deviation"
    parts.append(f"{fact['threshold_rule']} rule")
    if "pooling" in fact:
        parts.append(f"pooled by {fact['pooling']}")
    if "folds" in fact:
        parts.append(f"± is the deviation over {fact['folds']} folds")
    if fact["resampled"] != "identities":
        parts.append(f"intervals resample {fact['resampled']}")
    return "; ".join(parts)


def short_names(results: Sequence[Row]) -> dict[str, str]:
    models = list(dict.fromkeys(row["model"] for row in results))
    names = short_paths(models)
    # Runs are named MANIFEST-LOSS by default, and a long MANIFEST that all share would crowd out the losses.
    ends = (at + 1 for at, letter in enumerate(names[0] if names else "") if letter == "-")
    shared = max((end for end in ends if len({name[:end] for name in names}) == 1), default=0)
    if len(names) > 1 and shared > LONGEST_SHARED_START and all(name[shared:] for name in names):
        names = [name[shared:] for name in names]
    return dict(zip(models, names, strict=True))


def short_paths(texts: list[str]) -> list[str]:
    """As few trailing parts of each path as tell them all apart."""
    paths = [PurePath(text).parts or (text,) for text in texts]
    for length in range(1, max(map(len, paths), default=0) + 1):
        names = ["/".join(parts[-length:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return texts
