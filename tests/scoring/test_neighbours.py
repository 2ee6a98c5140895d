import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facebench.curation.calibration import Impostors
from facebench.scoring import neighbours
from facebench.scoring.search import Side, search
from facebench.scoring.vectors import unit_vectors


def side(vectors):
    return Side(vectors, np.arange(len(vectors)))


def brute_force(vectors, count, floor):
    scores = unit_vectors(vectors) @ unit_vectors(vectors).T
    np.fill_diagonal(scores, -2)
    best = np.argsort(-scores, 1, kind="stable")[:, :count]
    return [
        (row, column)
        for row, columns in enumerate(best)
        for column in columns
        if scores[row, column] >= floor
    ]


@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(1, 4), st.integers(1, 20), st.floats(-1, 1))
def test_nearest_equals_brute_force_with_ties(seed, size, count, tile, floor):
    vectors = np.random.default_rng(seed).integers(-2, 3, (size, 3))
    search(side(vectors), None, [contest := neighbours.Nearest(size, count, floor)], tile)
    assert list(zip(*contest.pairs()[1:], strict=True)) == brute_force(vectors, count, floor)


@pytest.fixture
def small_cells(monkeypatch):
    for name, value in {
        "EXACT_UP_TO": 0,
        "CELL_ITEMS": 300,
        "MAX_CELL_ITEMS": 1100,
        "MAX_PIVOTS": 12,
    }.items():
        monkeypatch.setattr(neighbours, name, value)


def test_cells_find_all_pairs_of_one_person_and_nearly_all_others(small_cells):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(2500, 96)).repeat(2, 0) + 0.25 * rng.normal(size=(5000, 96))
    expected = set(brute_force(vectors, 1, 0.6))
    for people, recall in ((np.arange(5000) // 2, 1), (rng.permutation(5000), 0.97)):
        found = set(zip(*neighbours.nearest_in_cells(side(vectors), people, 1, 0.6)[1:], strict=True))
        assert found <= expected and len(found) >= recall * len(expected)


def test_cells_end_though_all_items_are_alike(small_cells):
    found = neighbours.nearest_in_cells(side(np.ones((1300, 4))), np.zeros(1300, int), 1, 0.6)
    assert len(found.scores) == 1300


@pytest.mark.parametrize("rate", [1e-2, 1e-6, 1e-9])
def test_a_calibrated_threshold_holds_far_beyond_its_sample(rate):
    """The cosine of random directions follows a beta distribution."""
    from scipy.stats import beta

    vectors = unit_vectors(np.random.default_rng(0).normal(size=(2000, 128)))
    scores = (vectors[:1000] @ vectors[1000:].T).ravel()
    scores[::10_000] = 0.9  # some are one person after all
    threshold = Impostors.fit(scores, 10_000).threshold(rate)
    assert rate / 5 < beta(63.5, 63.5).sf((threshold + 1) / 2) < 3 * rate
