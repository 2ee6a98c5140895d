import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from facebench.render.study_tables import findings
from facebench.results.rows import Measured
from facebench.scoring.seeds import Draw, Mean
from facebench.studies.summary import Series, compare, summarise


def series(name, values, metric="rank1", fraction="1/4", slack=0.0):
    labels = {"name": name, "fraction": fraction, "test": "t", "variant": None, "metric": metric}
    by_seed = {
        seed: None
        if value == "failed"
        else Measured({"value": value, "test_hash": seed, "reason": "few"}, None, slack)
        for seed, value in enumerate(values)
    }
    return Series(labels | {"far": None, "group": "all"}, by_seed)


def against_first(*lines):
    return compare(list(lines), {line.labels["name"]: lines[0].labels["name"] for line in lines})


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 6))
def test_it_equals_a_paired_t_test_with_bonferronis_correction(seed, seeds, rivals):
    values = (
        np.random.default_rng(seed).normal(0.5, 0.001, (rivals + 1, seeds))
        + np.linspace(0, 0.005, rivals + 1)[:, None]
    )
    lines = [series(str(n), own) for n, own in enumerate(values)]
    for row, own in zip(against_first(*lines), values[1:], strict=True):
        test = stats.ttest_rel(own, values[0])
        assert row["p_corrected"] == pytest.approx(min(1, rivals * test.pvalue), rel=1e-6, abs=1e-10)
        assert (row["low"], row["high"]) == pytest.approx(test.confidence_interval(1 - 0.05 / rivals))
        assert (row["verdict"] in ("better", "worse")) == (row["p_corrected"] < 0.05)
    row = summarise(lines[0])
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp(values[0], 0).confidence_interval())


def test_verdicts():
    base, higher = [0.5, 0.6, 0.7], [0.6, 0.701, 0.8]
    assert against_first(series("a", base), series("b", higher))[0]["verdict"] == "better"
    assert against_first(series("a", base, "eer"), series("b", higher, "eer"))[0]["verdict"] == "worse"
    # One more hit in each of three seeds has no spread, and is no finding.
    (row,) = against_first(series("a", base, slack=0.007), series("b", np.add(base, 0.01), slack=0.007))
    assert row["verdict"] == "no detectable difference"
    (row,) = against_first(series("a", [*base, 0.5]), series("b", [*higher, "failed"]))
    assert (row["verdict"], row["seeds"], row["failed"], row["low"]) == ("not tested", 3, 1, None)
    assert against_first(series("a", base[:1]), series("b", higher[:1]))[0]["verdict"] == "not tested"
    assert summarise(series("a", [0.5, None, 0.7]))["value"] is None


def test_seeds_do_not_average_away_the_luck_of_one_test():
    """Each loss suits some people better, whatever the seed, and neither is better over all people."""
    rng = np.random.default_rng(0)
    weights, claims, naive = rng.standard_normal((60, 300)), 0, 0
    for _ in range(300):
        gains = rng.normal(0, 1, 60) + rng.normal(0, 1, (10, 60))
        draws = [Draw(own.mean(), "one", (own - own.mean()) @ weights / 60, 0) for own in gains]
        claims += Mean.of(draws).p_value() < 0.05
        naive += stats.ttest_1samp(gains.mean(1), 0).pvalue < 0.05
    assert 0.02 < claims / 300 < 0.08 and naive / 300 > 0.4


def test_tests_that_differ_by_an_image_are_not_fresh_draws():
    replicates = np.random.default_rng(0).normal(0, 0.01, 500)
    same, other = (
        [Draw(0.01 + 1e-4 * seed, test(seed), np.roll(replicates, test(seed)), 0) for seed in range(5)]
        for test in (lambda seed: 0, lambda seed: seed)
    )
    assert Mean.of(other, one_source=True).reach(0.05) == pytest.approx(Mean.of(same).reach(0.05))
    assert Mean.of(same).p_value() > 0.2 > 0.05 > Mean.of(other).p_value()


def test_a_failure_in_a_seed_that_lacks_the_group():
    (row,) = against_first(series("a", [0.5, 0.6]), series("b", [0.5, 0.6, "failed"]))
    assert row["verdict"] == "not tested"


def test_a_loss_that_failed_somewhere_is_not_called_level():
    lines = [series("a", [0.5, 0.6], fraction=f) for f in "12"]
    lines += [series("b", [0.51, 0.58], fraction="1"), series("b", ["failed", "failed"], fraction="2")]
    assert findings({"differences": against_first(*lines), "baseline": "a"}) == []
    assert findings({"differences": against_first(*lines[:3]), "baseline": "a"}) == [
        "No detectable difference from a: b."
    ]


def test_seeds_that_agree_better_than_their_tests_allow_prove_nothing():
    noise = np.random.default_rng(0).normal(0, 0.01, (5, 2000))
    draws = [Draw(0.005 + 1e-5 * seed, seed, noise[seed], 0) for seed in range(5)]
    assert Mean.of(draws).error == pytest.approx(0.01 / np.sqrt(10), rel=0.05)
