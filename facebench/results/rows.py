"""Figures as rows of results, and two models' rows as paired differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from facebench.protocols.base import Part
from facebench.scoring.resampling import interval, paired

Row = dict[str, Any]

LABELS = ("protocol", "variant", "metric", "far", "group")
LOPSIDED_SHARE = 0.25


@dataclass(frozen=True)
class Measured:
    row: Row
    replicates: np.ndarray | None
    slack: float


def measure(part: Part, model: str, protocol: str, provenance: Row) -> list[Measured]:
    units, measured = part.verifications[0].items.units.name, []
    for figure in part.figures:
        replicates = figure.replicates()
        low, high = (None, None) if figure.value is None else interval(figure.value, replicates)
        row: Row = {"model": model, "protocol": protocol, "variant": part.variant, "metric": figure.metric}
        row |= {"far": figure.far, "group": figure.group, "value": figure.value, "low": low, "high": high}
        measured.append(
            Measured(
                row | {"resampled": units} | figure.details | part.details | provenance,
                replicates,
                figure.slack,
            )
        )
    return measured


def lopsided(part: Part) -> float | None:
    """The share of the genuine pairs that one identity has, if that leaves little to resample."""
    pairs = part.verifications[0]
    counts = np.bincount(pairs.items.units.of_item[pairs.genuine.first], minlength=1)
    share = counts.max() / max(counts.sum(), 1)
    return float(share) if pairs.items.units.name == "identities" and share > LOPSIDED_SHARE else None


def differences(measured: list[Measured]) -> list[Row]:
    """Each model minus the first that had the same test."""
    baselines: dict[tuple[Any, ...], Measured] = {}
    rows = []
    for this in measured:
        labels = {name: this.row[name] for name in LABELS}
        first = baselines.setdefault((*labels.values(), this.row["test_hash"]), this)
        if first is this or this.row["value"] is None or first.row["value"] is None:
            continue
        value = this.row["value"] - first.row["value"]
        low, high = interval(
            value, paired(this.replicates, first.replicates, np.hypot(this.slack, first.slack))
        )
        rows.append(
            {
                "model": this.row["model"],
                "baseline": first.row["model"],
                **labels,
                "value": value,
                "low": low,
                "high": high,
            }
        )
    return rows
