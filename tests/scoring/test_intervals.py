import numpy as np
import pytest
from scipy import stats

from benchmarks import intervals
from facebench.scoring.resampling import Units, interval, shaken


@pytest.mark.parametrize("design", ["100 people of 6", "open set"])
def test_intervals_cover_the_truth(design, monkeypatch):
    """A short run, with bounds that allow for its own chance. The benchmark has the long one."""
    monkeypatch.setattr(intervals, "TRUTH_ROUNDS", 25)
    rng = np.random.default_rng(0)
    _, covered, differences = np.array(
        [*intervals.coverage(design, 150, intervals.true_rates(rng), rng).values()]
    ).T
    assert min(covered) >= 0.9 and min(differences) >= 0.9 and np.mean(covered) <= 0.985


def bounds(hits, people):
    noise = Units(people).noise(hits, np.arange(len(hits)))
    return interval(hits.mean(), shaken(hits.mean(), noise))


@pytest.mark.parametrize(("hits", "count"), [(150, 300), (290, 300), (300, 300), (4000, 5000)])
def test_independent_trials_give_about_jeffreys_interval(hits, count):
    low, high = stats.beta(hits + 0.5, count - hits + 0.5).interval(0.95)
    assert bounds(np.arange(count) < hits, np.arange(count)) == pytest.approx(
        (low, high), abs=(high - low) / 12
    )


def test_copies_of_an_identitys_trials_add_no_certainty():
    hits = np.arange(200) % 2 == 0
    assert bounds(hits.repeat(30), np.arange(200).repeat(30)) == pytest.approx(
        bounds(hits, np.arange(200)), abs=1e-3
    )


def test_one_identity_has_no_interval():
    assert Units(np.zeros(9, int)).noise(np.arange(9) < 5, np.arange(9)) is None
