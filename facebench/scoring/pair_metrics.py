"""Accuracy over folds, AUC and EER, for lists short enough that every score is held."""

from functools import partial
from typing import Any

import numpy as np

from facebench.scoring.contest import Scored
from facebench.scoring.figure import Figure, Items
from facebench.scoring.resampling import Units, angle_of, shaken

ACCURACY_THRESHOLDS = np.arange(0, 4, 0.01)  # insightface's grid of squared distances


def fold_accuracy(items: Items, pairs: Scored, same: np.ndarray, folds: np.ndarray) -> list[Figure]:
    """insightface's procedure: each fold is judged at the threshold that is best on the other folds."""
    count = int(folds.max()) + 1
    method: dict[str, Any] = {"rule": "threshold from the other folds", "folds": count}
    if len(np.unique(folds)) < max(2, count):
        reason = {"reason": "there are too few pairs to fill the folds"}
        return [Figure("accuracy", None, details=_pair_counts(same) | method | reason)]
    distances = np.maximum(2 - 2 * pairs.scores, 0)
    correct = np.empty((count, len(ACCURACY_THRESHOLDS)), np.int64)
    for fold in range(count):
        mates, strangers = (np.sort(distances[(folds == fold) & kind]) for kind in (same, ~same))
        below = [np.searchsorted(values, ACCURACY_THRESHOLDS) for values in (mates, strangers)]
        correct[fold] = below[0] + len(strangers) - below[1]
    chosen = (correct.sum(0) - correct).argmax(1)  # the lowest threshold on ties
    right = (distances < ACCURACY_THRESHOLDS[chosen][folds]) == same
    wobble = float(correct.sum(0).max() / len(same) - right.mean()) / 2

    figures = []
    for group, places in items.subsets(pairs.first, pairs.second):
        details, value = _pair_counts(same[places]) | method, float(right[places].mean())
        if isinstance(places, slice):
            accuracies = np.bincount(folds, right) / np.bincount(folds)
            value, details["std"] = float(accuracies.mean()), float(accuracies.std())
        replicates = partial(_share_replicates, items.units, value, right[places], pairs.take(places))
        figures.append(Figure("accuracy", value, None, group, details, replicates, wobble))
    return figures


def auc_and_eer(items: Items, pairs: Scored, same: np.ndarray) -> list[Figure]:
    figures = []
    for group, places in items.subsets(pairs.first, pairs.second):
        if same[places].any() and not same[places].all():
            some, details = pairs.take(places), _pair_counts(same[places]) | {"rule": "ties miss"}
            for metric, measure in (("auc", _auc), ("eer", _eer)):
                value, replicates = measure(items.units, some.take(same[places]), some.take(~same[places]))
                figures.append(Figure(metric, value, None, group, details, replicates))
    return figures


def _pair_counts(same: np.ndarray) -> dict[str, Any]:
    return {"genuine": int(same.sum()), "impostor": int((~same).sum())}


def _share_replicates(units: Units, value: float, hits: np.ndarray, pairs: Scored) -> np.ndarray | None:
    noise = units.noise(hits, pairs.first, pairs.second)
    return None if noise is None else shaken(value, noise)


def _auc(units: Units, genuine: Scored, impostors: Scored) -> tuple[float, Any]:
    """The share of all meetings of a genuine and an impostor score that the genuine one wins."""
    wins = np.sort(impostors.scores).searchsorted(genuine.scores) / len(impostors.scores)
    losses = 1 - np.sort(genuine.scores).searchsorted(impostors.scores, "right") / len(genuine.scores)
    value = float(wins.mean())

    def replicates() -> np.ndarray | None:
        one, other = (
            units.noise(hits, side.first, side.second)
            for hits, side in ((wins, genuine), (losses, impostors))
        )
        return None if one is None or other is None else shaken(value, one + other)

    return value, replicates


def _eer(units: Units, genuine: Scored, impostors: Scored) -> tuple[float, Any]:
    """The lowest rate to which one threshold holds both errors."""
    thresholds = np.unique(np.r_[genuine.scores, impostors.scores, -2])
    rejected = np.sort(genuine.scores).searchsorted(thresholds, "right") / len(genuine.scores)
    accepted = 1 - np.sort(impostors.scores).searchsorted(thresholds, "right") / len(impostors.scores)
    best = np.maximum(rejected, accepted).argmin()

    def replicates() -> np.ndarray | None:
        one = units.noise(genuine.scores <= thresholds[best], genuine.first, genuine.second)
        other = units.noise(impostors.scores > thresholds[best], impostors.first, impostors.second)
        if one is None or other is None:
            return None
        crossing = (
            (angle_of(rejected) - angle_of(accepted)).searchsorted(other - one).clip(1, len(thresholds) - 1)
        )
        return np.asarray(np.minimum(shaken(rejected[crossing], one), shaken(accepted[crossing - 1], other)))

    return float(max(rejected[best], accepted[best])), replicates
