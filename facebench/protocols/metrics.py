"""Rank-1, TAR@FAR and fold accuracy. A tie never counts in the model's favour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from facebench.errors import FacebenchError
from facebench.protocols.search import compare, count_pairs

MAX_KEPT_SCORES = 200_000_000
ACCURACY_THRESHOLDS = np.arange(0, 4, 0.01)  # insightface's grid of squared distances


@dataclass(frozen=True)
class Figure:
    metric: str
    value: float | None  # None where it cannot be measured; details["reason"] then says why
    far: float | None = None
    group: str = "all"
    details: dict[str, Any] = field(default_factory=dict)  # the rule, and the counts behind the value


def allowed_false_accepts(far: float, impostor_pairs: int) -> int:
    # Exactly, from the decimal as written: in floats 0.29 × 100 is 28.999...
    return math.floor(Fraction(str(far)) * impostor_pairs)


def tar_at_far(genuine: np.ndarray, top_impostors: np.ndarray, impostor_pairs: int, far: float) -> Figure:
    """The strict rule: accept only scores above the highest impostor that must be rejected.

    `top_impostors` is falling, and holds at least one more score than may be accepted, or all of them.
    """
    allowed = allowed_false_accepts(far, impostor_pairs)
    details: dict[str, Any] = {"rule": "strict", "genuine": len(genuine), "impostor": impostor_pairs}
    if not len(genuine):
        return Figure("tar", None, far, details=details | {"reason": "there are no genuine pairs"})
    if allowed < 1:
        needed = math.ceil(1 / Fraction(str(far)))
        reason = f"it takes {needed:,} impostor pairs, and there are {impostor_pairs:,}"
        return Figure("tar", None, far, details=details | {"reason": reason, "impostor_needed": needed})
    threshold = float(top_impostors[allowed]) if allowed < impostor_pairs else -2.0  # below any cosine
    accepted, false_accepts = int((genuine > threshold).sum()), int((top_impostors > threshold).sum())
    details |= {
        "accepted": accepted,
        "false_accepts": false_accepts,
        "achieved_far": false_accepts / impostor_pairs,
        "threshold": threshold,
    }
    return Figure("tar", accepted / len(genuine), far, details=details)


def rank1_and_tar(
    probes: np.ndarray,
    labels: np.ndarray,
    fars: Sequence[float],
    gallery: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[Figure]:
    """Both from one search. Without a gallery, each probe is compared with all the others."""
    genuine_pairs, impostor_pairs = count_pairs(labels, gallery and gallery[1])
    keep = allowed_false_accepts(max(fars), impostor_pairs) + 1
    if keep > MAX_KEPT_SCORES:
        raise FacebenchError(
            f"FAR {max(fars):g} of {impostor_pairs:,} impostor pairs is more than the {MAX_KEPT_SCORES:,} "
            "scores that may be held. Ask only for lower --far values, or score a split's test rows."
        )
    if genuine_pairs > MAX_KEPT_SCORES:
        raise FacebenchError(
            f"{genuine_pairs:,} genuine pairs are more than the {MAX_KEPT_SCORES:,} scores that may be "
            "held. Score a split's test rows."
        )
    found = compare(probes, labels, keep, gallery)
    mated = found.best_mate > -np.inf
    count, hits = int(mated.sum()), int((found.best_mate > found.best_impostor).sum())
    candidates = len(gallery[0]) if gallery else len(probes) - 1
    details: dict[str, Any] = {"rule": "ties miss", "probes": count, "hits": hits, "gallery": candidates}
    if count and impostor_pairs:
        rank1 = Figure("rank1", hits / count, details=details)
    else:
        reason = "there is only one identity" if count else "no image has a mate"
        rank1 = Figure("rank1", None, details=details | {"reason": reason})
    return [rank1, *(tar_at_far(found.genuine, found.top_impostors, impostor_pairs, far) for far in fars)]


def fold_accuracy(scores: np.ndarray, same: np.ndarray, folds: np.ndarray) -> Figure:
    """insightface's procedure: each fold is judged at the threshold that is best on the other folds."""
    details: dict[str, Any] = {"genuine": int(same.sum()), "impostor": int((~same).sum())}
    count = int(folds.max()) + 1
    details |= {"rule": "threshold from the other folds", "folds": count}
    if len(np.unique(folds)) < max(2, count):
        return Figure(
            "accuracy", None, details=details | {"reason": "there are too few pairs to fill the folds"}
        )
    distances = np.maximum(2 - 2 * scores, 0)
    right = np.empty((count, len(ACCURACY_THRESHOLDS)), np.int64)
    for fold in range(count):
        mates, strangers = (np.sort(distances[(folds == fold) & kind]) for kind in (same, ~same))
        below = [np.searchsorted(values, ACCURACY_THRESHOLDS) for values in (mates, strangers)]
        right[fold] = below[0] + len(strangers) - below[1]
    chosen = (right.sum(0) - right).argmax(1)  # the lowest threshold on ties
    accuracies = right[np.arange(count), chosen] / np.bincount(folds)
    return Figure("accuracy", float(accuracies.mean()), details=details | {"std": float(accuracies.std())})
