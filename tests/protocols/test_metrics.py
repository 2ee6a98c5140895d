from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facebench import FacebenchError
from facebench.protocols import metrics
from facebench.protocols.metrics import fold_accuracy, rank1_and_tar, tar_at_far
from facebench.protocols.search import compare, unit_vectors

SET_1 = ([0.95, 0.8, 0.75, 0.6, 0.45], [0.9, 0.7, 0.5, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1])


@pytest.mark.parametrize(
    ("scores", "far", "tar", "achieved"),
    [
        (SET_1, 0.1, 0.6, 0.1),
        (SET_1, 0.16, 0.6, 0.1),
        (SET_1, 1, 1, 1),
        (([0.5] * 4, [0.5] * 4 + [0.1] * 6), 0.25, 0, 0),
        (([0.5] * 4, [0.5] * 10), 0.1, 0, 0),
        (([0.705], np.arange(99, -1, -1) / 100), 0.29, 1, 0.29),  # 0.29 × 100 < 29 in floats
    ],
)
def test_the_strict_rule(scores, far, tar, achieved):
    figure = tar_at_far(np.array(scores[0]), np.array(scores[1]), len(scores[1]), far)
    assert (figure.value, figure.details["achieved_far"]) == (tar, achieved)


def test_a_far_too_small_for_the_pairs_is_not_measurable():
    figure = tar_at_far(np.ones(5), np.zeros(3000), 3000, 1e-6)
    assert figure.value is None and "1,000,000 impostor pairs" in figure.details["reason"]


@st.composite
def people(draw):
    """Few distinct directions, so that ties are common."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(6, 40))
    directions = rng.normal(size=(draw(st.integers(1, 40)), 5))
    labels = np.r_[0, 1, 1, 0, rng.integers(0, draw(st.integers(2, 12)), count - 4)]
    return unit_vectors(directions[rng.integers(0, len(directions), count)]), labels


def exact(a, b):
    return float(sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)))


def best_tar(genuine, impostors, far):
    """The best that any threshold achieves without passing the FAR."""
    passing = [t for t in {*genuine, *impostors, 9} if sum(s >= t for s in impostors) <= far * len(impostors)]
    return max(sum(s >= t for s in genuine) for t in passing) / len(genuine)


@given(people(), st.booleans())
def test_rank1_and_tar_equal_brute_force(data, with_gallery):
    vectors, labels = data
    everyone = range(len(labels))
    pairs = (
        [(i, j) for i in everyone[3:] for j in range(3)] if with_gallery else list(combinations(everyone, 2))
    )
    scores = {(i, j): exact(vectors[i], vectors[j]) for i, j in pairs}
    genuine, impostors = (
        [s for (i, j), s in scores.items() if (labels[i] == labels[j]) == k] for k in (1, 0)
    )
    if not with_gallery:
        scores |= {(j, i): score for (i, j), score in scores.items()}
    hits = []
    for probe in everyone:
        ranked = sorted((-s, labels[j] == labels[i]) for (i, j), s in scores.items() if i == probe)
        if any(is_mate for _, is_mate in ranked):
            hits.append(ranked[0][1])  # on a tie, the impostor sorts first

    if with_gallery:
        rank1, tar = rank1_and_tar(vectors[3:], labels[3:], [0.25], (vectors[:3], labels[:3]))
    else:
        rank1, tar = rank1_and_tar(vectors, labels, [0.25])
    assert (rank1.value, rank1.details["probes"]) == (np.mean(hits), len(hits))
    assert (tar.details["genuine"], tar.details["impostor"]) == (len(genuine), len(impostors))
    assert tar.value == best_tar(genuine, impostors, 0.25)


@given(people(), st.integers(1, 17), st.integers(1, 30))
def test_the_tile_size_changes_nothing(data, tile, keep):
    whole, tiled = compare(*data, keep), compare(*data, keep, tile=tile)
    assert np.array_equal(np.sort(whole.genuine), np.sort(tiled.genuine))
    for name in ("top_impostors", "best_mate", "best_impostor"):
        assert np.array_equal(getattr(whole, name), getattr(tiled, name))


@given(st.integers(0, 10**6), st.integers(1, 600))
def test_scores_are_exact_and_close_to_the_true_cosine(seed, dim):
    a, b = raw = np.random.default_rng(seed).normal(size=(2, dim))
    x, y = unit_vectors(raw)
    assert x @ y == exact(x, y) == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-7)


@pytest.mark.parametrize(
    ("vectors", "score"), [(np.ones((40, 300)), 0), (np.zeros((40, 3)), 0), (np.eye(10).repeat(4, 0), 1)]
)
def test_collapsed_and_perfect_models(vectors, score):
    figures = rank1_and_tar(unit_vectors(vectors), np.arange(40) // 4, [0.1])
    assert [figure.value for figure in figures] == [score, score]


def test_too_many_scores_to_hold_are_refused(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_KEPT_SCORES", 10)
    with pytest.raises(FacebenchError, match="lower --far"):
        rank1_and_tar(np.ones((40, 1)), np.arange(40), [0.1])


@given(st.integers(0, 10**6), st.integers(20, 70))
def test_fold_accuracy_equals_the_plain_procedure(seed, count):
    rng = np.random.default_rng(seed)
    same, folds = np.arange(count) % 2 == 0, np.arange(count) * 10 // count
    scores = (same * 0.3 + rng.normal(0, 0.2, count)).clip(-1, 1).round(2)
    expected = []
    for fold in range(10):
        right = [((2 - 2 * scores < threshold) == same) for threshold in np.arange(0, 4, 0.01)]
        expected.append(
            max(right, key=lambda marks, others=folds != fold: marks[others].sum())[folds == fold].mean()
        )
    figure = fold_accuracy(scores, same, folds)
    assert (figure.value, figure.details["std"]) == pytest.approx((np.mean(expected), np.std(expected)))
