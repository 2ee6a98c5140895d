"""What plots are drawn from: ROC and CMC curves, histograms, the worst errors, and a run's training."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.protocols.base import Part
from facebench.results.rows import Row
from facebench.results.shelf import Test
from facebench.runs.run import Run
from facebench.scoring.contest import DEEPEST_RANK, Scored
from facebench.scoring.verification import Verification

FAR_GRID = np.array(
    [float(f"{step}e{power}") for power in range(-10, 0) for step in (1, 1.5, 2, 3, 4, 5, 7)] + [1.0]
)
BINS = np.linspace(-1, 1, 101)
WORST_ERRORS = 8
# Errors of one identity, or one pair of them, would else fill the page.
WORST_LOOKED_AT = 2000


def curves_of(part: Part) -> Row:
    """Means over a protocol's trials. The ROC is by the strict rule, as far as scores were kept."""
    curves: Row = {"roc": None, "cmc": None}
    rocs = [verification.roc for verification in part.verifications]
    if all(len(roc.genuine) and roc.total for roc in rocs):
        accepts = [np.floor(FAR_GRID * roc.total * (1 + 1e-12)).astype(np.int64) for roc in rocs]
        known = np.all([(n >= 1) & (n < len(roc.impostors)) for n, roc in zip(accepts, rocs, strict=True)], 0)
        rates = [
            roc.accepted(roc.impostors[-1 - n[known]]) / len(roc.genuine)
            for n, roc in zip(accepts, rocs, strict=True)
        ]
        curves["roc"] = (
            {"far": FAR_GRID[known].tolist(), "rate": np.mean(rates, 0).tolist()} if known.any() else None
        )
    if part.identifications and all(len(one.ranks) and not one.obstacle for one in part.identifications):
        deepest = min(DEEPEST_RANK, part.identifications[0].gallery)
        rates = [
            np.bincount(one.ranks, minlength=deepest + 1).cumsum()[1 : deepest + 1] / len(one.ranks)
            for one in part.identifications
        ]
        curves["cmc"] = {"rank": list(range(1, deepest + 1)), "rate": np.mean(rates, 0).tolist()}
    return curves


def evidence_of(part: Part, test: Test) -> Row:
    """Of the first trial: the spread of its scores, and its worst pairs with their images."""
    pairs = part.verifications[0]
    scores = {"genuine": pairs.genuine.scores, "impostor": pairs.impostors.sample}
    histograms = {kind: np.histogram(values, BINS)[0] for kind, values in scores.items()}
    errors = {"rejects": _worst(pairs, test, genuine=True), "accepts": _worst(pairs, test, genuine=False)}
    return {"bins": BINS, "histograms": histograms, "errors": errors}


def _worst(pairs: Verification, test: Test, genuine: bool) -> list[dict[str, Any]]:
    scored: Scored = pairs.genuine if genuine else pairs.impostors.highest
    shown, units = None if genuine else pairs.impostors.shown, pairs.items.units.of_item
    badness = scored.scores if genuine else -scored.scores
    count = min(WORST_LOOKED_AT, len(badness))
    bad = np.argpartition(badness, count - 1)[:count] if count else np.arange(0)
    worst: dict[frozenset[int], tuple[float, int, int]] = {}
    for at in sorted(bad, key=lambda at: (badness[at], scored.first[at])):
        first, second = scored.first[at], scored.second[at]
        other = pairs.items.rows[second] if shown is None else shown[at]
        if len(worst) < WORST_ERRORS and (first != second or shown is not None):
            alike = {units[first], units[second]} if pairs.items.units.name == "identities" else {at}
            worst.setdefault(frozenset(alike), (float(scored.scores[at]), pairs.items.rows[first], other))
    errors = []
    for score, *places in worst.values():
        rows = test.protocol.rows.take(places)
        images = [] if rows["length"].null_count else _read(ImageReader(rows, test.manifest.folder))
        errors.append({"score": score, "keys": rows["key"].to_pylist(), "images": images})
    return errors


def _read(reader: ImageReader) -> list[bytes]:
    """Nothing if the images are gone, as they may be when the embeddings are ready or cached."""
    try:
        return list(reader.read(np.arange(len(reader))))
    except FacebenchError:
        return []


def training_of(folder: Path) -> Row:
    """A run's log, and the mean and range of its learned margins by the size of the class."""
    run = Run(folder)
    training: Row = {"log": [], "margins": None}
    if run.metrics_file.exists():
        training["log"] = [
            json.loads(line) for line in run.metrics_file.read_text(encoding="utf-8").splitlines()
        ]
    if run.classes_file.exists() and "margin" in (classes := pq.read_table(run.classes_file)).column_names:
        sizes, margins = (classes[name].to_numpy() for name in ("images", "margin"))
        bins = np.floor(4 * np.log2(sizes))
        members = [bins == number for number in np.unique(bins)]
        training["margins"] = np.array(
            [[sizes[m].mean(), margins[m].mean(), *np.quantile(margins[m], [0.1, 0.9])] for m in members]
        )
    return training
