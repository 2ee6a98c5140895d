"""The results table: one column a model."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Row = dict[str, Any]

MODEL_COLUMN_WIDTH = 17


def print_results(console: Console, results: Sequence[Row], notes: Sequence[str]) -> None:
    models = list(dict.fromkeys(row["model"] for row in results))
    headings = dict(zip(models, _short_names(models), strict=True))
    # More models than fit go into further tables: a figure is never cut short.
    at_once = max(1, (console.width - 29) // MODEL_COLUMN_WIDTH)
    for start in range(0, len(models), at_once):
        console.print(_table(results, {model: headings[model] for model in models[start : start + at_once]}))
    for line in [*_legend(results, headings), *notes]:
        console.print(line)


def _table(results: Sequence[Row], headings: dict[str, str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0))
    table.add_column("protocol", overflow="fold")
    table.add_column("group", no_wrap=True)
    table.add_column("metric", no_wrap=True)
    for heading in headings.values():
        table.add_column(Text(heading), overflow="fold", min_width=MODEL_COLUMN_WIDTH - 1)

    lines: dict[tuple[str, str], dict[str, dict[str, Row]]] = {}
    for row in results:
        block = lines.setdefault((row["protocol"], row["group"]), {})
        block.setdefault(_metric_name(row), {})[row["model"]] = row
    for (protocol, group), block in lines.items():
        for number, (metric, cells) in enumerate(block.items()):
            labels = ("", "") if number else (protocol, group)
            table.add_row(*map(Text, labels), metric, *(_cell(cells.get(model)) for model in headings))
    return table


def _metric_name(row: Row) -> str:
    name = {"rank1": "rank-1", "tar": "TAR"}.get(row["metric"]) or str(row["metric"])
    return name if row["far"] is None else f"{name}@{_scientific(row['far'], 6)}"


def _scientific(value: float, digits: int) -> str:
    """1e-3 and 9.8e-4, where Python writes 1.0e-03 and 9.8e-04."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}" if value else "0"


def _cell(row: Row | None) -> Text:
    if row is None:
        return Text("")
    if row["value"] is None:
        return Text("not measurable", style="dim")
    cell = Text(f"{100 * row['value']:6.2f}")
    if "achieved_far" in row:
        cell.append(f" ({_scientific(row['achieved_far'], 2)})", style="dim")
    if "std" in row:
        cell.append(f" ± {100 * row['std']:.2f}", style="dim")
    return cell


def _legend(results: Sequence[Row], headings: dict[str, str]) -> list[str]:
    """The rule, flip and counts behind each figure. A line names its models unless it holds for all."""
    facts: dict[tuple[str, str, str], dict[str, Any]] = {}
    for row in results:
        facts.setdefault((row["protocol"], row["group"], row["model"]), {}).update(row)
    flips = {
        True: "Each embedding is the sum of the image's and its mirror's.",
        False: "Embeddings are of the image alone, with no mirror.",
        None: "Ready embeddings are used as given; their flip is unknown.",
    }
    lines: dict[str, dict[str, None]] = {}
    for row in results:
        lines.setdefault(flips[row["flip"]], {})[row["model"]] = None
    for (protocol, group, model), fact in facts.items():
        counts = f"{fact['genuine']:,} genuine, {fact['impostor']:,} impostor pairs"
        if "probes" in fact:
            counts = f"{fact['probes']:,} probes vs {fact['gallery']:,}; {counts}"
        if "folds" in fact:
            counts += f"; ± is the deviation over {fact['folds']} folds"
        lines.setdefault(f"{protocol}{'' if group == 'all' else ', ' + group}: {counts}.", {})[model] = None
    for row in results:
        if row["value"] is None:
            where = row["protocol"] + ("" if row["group"] == "all" else f", {row['group']}")
            lines.setdefault(f"{where}, {_metric_name(row)}: {row['reason']}.", {})[row["model"]] = None

    legend = ["", "In percent. TAR is by the strict rule (achieved FAR in brackets). Ties miss."]
    for line, models in lines.items():
        named = "" if len(models) == len(headings) else f" [{', '.join(headings[m] for m in models)}]"
        legend.append(line + named)
    return legend


def _short_names(models: list[str]) -> list[str]:
    """As few trailing parts of each path as tell them all apart."""
    paths = [PurePath(model).parts for model in models]
    for length in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-length:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return models
