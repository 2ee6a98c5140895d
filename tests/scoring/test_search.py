from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from facebench import FacebenchError
from facebench.scoring import search, vectors, verification
from facebench.scoring.comparisons import Asked, all_against_all
from facebench.scoring.figure import Items
from facebench.scoring.resampling import Units
from facebench.scoring.screening import Int8Screen, Screen
from facebench.scoring.vectors import pair_scores, unit_vectors
from tests.oracles import strict_tar


def compare(embeddings, labels, far, gallery=0, **options):
    """The first `gallery` images are the gallery, if there is one."""
    images = np.arange(len(labels))
    sides = images[gallery:], images[:gallery] if gallery else None
    return all_against_all(
        embeddings, Items(Units(labels), images), *sides, Asked([far], "strict"), **options
    )


@st.composite
def people(draw):
    """Few distinct directions, so that ties are common."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(6, 40))
    directions = rng.normal(size=(draw(st.integers(1, 40)), 5))
    labels = np.r_[0, 1, 1, 0, rng.integers(0, draw(st.integers(2, 12)), count - 4)]
    return directions[rng.integers(0, len(directions), count)], labels


def exact(a, b):
    return float(sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)))


def check_against_brute_force(embeddings, labels, far, gallery, **options):
    unit = unit_vectors(embeddings)
    scores, same = unit @ unit.T, labels[:, None] == labels
    rows, columns = np.indices(same.shape)
    compared = (rows >= gallery) & (columns < gallery) if gallery else rows != columns
    mates = np.where(compared & same, scores, -np.inf).max(1)
    ranks = 1 + (compared & ~same & (scores >= mates[:, None])).sum(1)[mates > -np.inf]
    genuine, impostors = (scores[compared & (rows > columns) & (same == kind)] for kind in (True, False))

    pairs, found = compare(embeddings, labels, far, gallery, **options)
    assert np.array_equal(found.ranks, np.minimum(ranks, 101))
    assert np.array_equal(pairs.roc.genuine, np.sort(genuine)) and pairs.roc.total == len(impostors)
    assert np.array_equal(pairs.roc.impostors, np.sort(impostors)[-len(pairs.roc.impostors) :])
    assert pairs.roc.false_accepts(pairs.roc.impostors[0], True) == np.sum(
        impostors >= pairs.roc.impostors[0]
    )
    for kept in (pairs.genuine, pairs.impostors.highest):
        assert np.array_equal(kept.scores, scores[kept.first, kept.second])
    assert pairs.figures([far], "strict")[0].value == strict_tar(genuine, impostors, far)


@given(people(), st.sampled_from([0, 3]), st.integers(1, 17))
def test_any_tile_size_gives_brute_force(data, gallery, tile):
    check_against_brute_force(*data, 0.25, gallery, tile=tile)


@pytest.mark.parametrize("kind", [Screen, Int8Screen])
@pytest.mark.parametrize("gallery", [0, 700])
@pytest.mark.parametrize(("shared", "scale"), [(0, 1), (6, 1), (0, 1e-25)])
def test_screening_changes_nothing(kind, gallery, shared, scale, monkeypatch):
    """With `shared`, all scores lie within the int8 error of each other."""
    monkeypatch.setattr(search, "SCREEN_BELOW", 2)
    monkeypatch.setattr(search, "choose_screen", lambda probes, pairs: kind(probes))
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 300, 1000)
    embeddings = (rng.normal(size=(300, 48))[labels] + 1.3 * rng.normal(size=(1000, 48)) + 3 * shared) * scale
    embeddings[500:520] = embeddings[:20]
    check_against_brute_force(embeddings.astype(np.float32), labels, 1e-4, gallery, tile=96)


@pytest.mark.parametrize("kind", [Screen, Int8Screen])
def test_a_screen_passes_scores_whose_roundings_all_go_one_way(kind):
    raw = np.r_[127, np.full(511, 20.499)][None]
    screen = kind(unit_vectors(raw))
    rough = screen.rough(raw)
    assert screen.scores(slice(None), rough)[0] >= screen.lowered(np.ones(1), rough)
    assert screen.scores(slice(None), rough)[0] < screen.lowered(np.full(1, 1.01), rough)


@pytest.mark.parametrize("threads", [1, 7])
def test_any_number_of_threads_gives_brute_force(threads):
    rng = np.random.default_rng(0)
    with threadpool_limits(threads, "blas"):
        check_against_brute_force(rng.integers(-2, 3, (900, 4)), rng.integers(0, 90, 900), 1e-2, 0, tile=32)


@given(st.integers(0, 10**6), st.integers(1, 600))
def test_scores_are_exact_and_close_to_the_true_cosine(seed, dim):
    a, b = raw = np.random.default_rng(seed).normal(size=(2, dim))
    x, y = unit_vectors(raw)
    assert x @ y == exact(x, y) == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-7)


@pytest.mark.parametrize(("cells_a_gather", "cells"), [(0, 100), (1000, 1), (1000, 1000), (1000, 10**6)])
def test_listed_pairs_by_gathers_and_by_blocks(cells_a_gather, cells, monkeypatch):
    monkeypatch.setattr(vectors, "CELLS_A_GATHER", cells_a_gather)
    monkeypatch.setattr(vectors, "CELLS_AT_ONCE", cells)
    rng = np.random.default_rng(0)
    unit, (first, second) = unit_vectors(rng.normal(size=(400, 7))), rng.integers(0, 400, (2, 900))
    for order in (first, np.sort(first)):
        assert np.array_equal(pair_scores(unit, unit, order, second), (unit[order] * unit[second]).sum(1))


@pytest.mark.parametrize(
    ("embeddings", "score"), [(np.ones((40, 300)), 0), (np.zeros((40, 3)), 0), (np.eye(10).repeat(4, 0), 1)]
)
def test_collapsed_and_perfect_models(embeddings, score):
    pairs, ranks = compare(embeddings, np.arange(40) // 4, 0.1)
    for figure in [*ranks.figures(), *ranks.per_identity(), *pairs.figures([0.1], "strict")]:
        assert figure.value == score and 0.05 < abs(figure.replicates() - score).max() <= 1


def test_too_many_scores_to_hold_are_refused(monkeypatch):
    monkeypatch.setattr(verification, "MAX_KEPT_SCORES", 10)
    with pytest.raises(FacebenchError, match="lower --far"):
        compare(np.ones((40, 1)), np.arange(40), 0.1)
