"""The metrics, written as slowly and plainly as possible."""

import math
from fractions import Fraction

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import KFold


def unit(vectors):
    vectors = np.asarray(vectors, float)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def strict_tar(genuine, impostors, far):
    allowed = math.floor(Fraction(str(far)) * len(impostors))
    return np.mean(np.asarray(genuine) > np.sort(impostors)[::-1][allowed]) if allowed else None


def nearest_tar(scores, same, far):
    """As insightface's IJB scripts choose a point. Also gives its FAR."""
    fars, tars, _ = (column[::-1] for column in roc_curve(same, scores))
    _, place = min(zip(abs(fars - far), range(len(fars)), strict=True))
    return tars[place], fars[place]


def blufr_threshold(impostors, far):
    return np.sort(impostors)[::-1][math.floor(far * len(impostors) + 0.5) - 1]


def contiguous_folds(count):
    return np.concatenate(
        [[fold] * len(test) for fold, (_, test) in enumerate(KFold(10).split(range(count)))]
    )


def fold_accuracies(scores, same, folds):
    right = np.array([(2 - 2 * scores < threshold) == same for threshold in np.arange(0, 4, 0.01)])
    return [right[right[:, folds != fold].sum(1).argmax(), folds == fold].mean() for fold in np.unique(folds)]


def pair_figures(scores, same, folds):
    scores, same, folds = map(np.asarray, (scores, same, folds))
    fars, tars, _ = roc_curve(same, scores, drop_intermediate=False)
    return {
        ("accuracy", None): np.mean(fold_accuracies(scores, same, folds)),
        **{("tar", far): strict_tar(scores[same], scores[~same], far) for far in (1e-2, 1e-3)},
        ("auc", None): roc_auc_score(same, scores),
        ("eer", None): np.maximum(fars, 1 - tars).min(),
    }
