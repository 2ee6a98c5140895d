import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facebench.scoring.contest import Highest, Scored
from facebench.scoring.figure import Items
from facebench.scoring.pair_metrics import auc_and_eer, fold_accuracy
from facebench.scoring.resampling import Units
from facebench.scoring.rules import RULES, Roc, counts_at
from facebench.scoring.verification import Verification, impostors_to_keep
from tests import oracles

SET_1 = ([0.95, 0.8, 0.75, 0.6, 0.45], [0.9, 0.7, 0.5, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1])
TIED = ([0.5] * 4, [0.5] * 4 + [0.1] * 6)
COLLAPSED = ([0.5] * 4, [0.5] * 10)


def by_the_book(genuine, impostors, rule, far):
    """From only as many impostors as a search keeps, less its spare ones."""
    highest = Highest((1 + (rule == "nearest")) * int(far * len(impostors) + 1e-9) + 4)
    for scores in np.array_split(np.asarray(impostors, float), 5):
        highest.add(Scored(scores, scores, scores))
    roc = Roc(np.sort(genuine), np.sort(highest.pairs().scores), len(impostors), highest.ties_left_out)
    accepted, false_accepts = counts_at(roc, RULES[rule](roc, far))
    return accepted / len(genuine), false_accepts / len(impostors)


def listed(genuine, impostors):
    scores = np.r_[genuine, impostors]
    each = np.arange(len(scores))
    return Items(Units(each), each), Scored(scores, each, each), each < len(genuine)


def figure(genuine, impostors, rule, far):
    return Verification.of_list(
        *listed(genuine, impostors), impostors_to_keep([far], rule, len(impostors))
    ).figures([far], rule)[0]


@pytest.mark.parametrize(
    ("scores", "far", "strict", "nearest", "blufr", "interpolated"),
    [
        (SET_1, 0.1, (0.6, 0.1), (0.6, 0.1), (0.2, 0.1), 0.6),
        (SET_1, 0.16, (0.6, 0.1), (0.8, 0.2), (0.6, 0.2), 0.6),
        (SET_1, 0.06, (0.2, 0), (0.6, 0.1), (0.2, 0.1), 0.2),
        (SET_1, 1, (1, 1), (1, 1), (1, 1), 1),
        (TIED, 0.25, (0, 0), (1, 0.4), (1, 0.4), 0.625),
        (COLLAPSED, 0.1, (0, 0), (0, 0), (1, 1), 0.1),
    ],
)
def test_cases_that_tell_the_rules_apart(scores, far, strict, nearest, blufr, interpolated):
    found = [by_the_book(*scores, rule, far) for rule in ("strict", "nearest", "blufr", "interpolated")]
    assert [*found[:3], found[3][0]] == [strict, nearest, blufr, interpolated]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("scores", [TIED, COLLAPSED])
def test_no_reported_figure_gains_from_a_tie(scores, rule):
    found = figure(*scores, rule, 0.25)
    assert found.value == 0
    assert found.details.get("tied", 0) / 4 == by_the_book(*scores, rule, 0.25)[0]


def test_the_allowed_count_is_exact():
    found = figure([0.705], np.arange(100) / 100, "strict", 0.29)  # 0.29 × 100 < 29 in floats
    assert (found.value, found.details["achieved_far"]) == (1, 0.29)


@pytest.mark.parametrize("rule", RULES)
def test_a_far_too_small_for_the_pairs_is_not_measurable(rule):
    found = figure(np.ones(5), np.zeros(3000), rule, 1e-6)
    assert found.value is None and "1,000,000 impostor pairs" in found.details["reason"]


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 9]), st.sampled_from([0.01, 0.03, 0.1, 0.37, 0.9]))
def test_rules_equal_their_definitions_with_and_without_ties(seed, digits, far):
    rng = np.random.default_rng(seed)
    genuine, impostors = (
        rng.normal(mean, 0.15, rng.integers(least, 300)).round(digits) for mean, least in ((0.3, 1), (0, 100))
    )
    scores, same = np.r_[genuine, impostors], np.arange(len(genuine) + len(impostors)) < len(genuine)
    passing = [t for t in {*scores, 9} if np.sum(impostors >= t) <= far * len(impostors) + 1e-9]
    assert by_the_book(genuine, impostors, "strict", far)[0] == max(np.mean(genuine >= t) for t in passing)
    assert by_the_book(genuine, impostors, "nearest", far) == oracles.nearest_tar(scores, same, far)
    threshold = oracles.blufr_threshold(impostors, far + 1e-12)
    assert by_the_book(genuine, impostors, "blufr", far) == (
        np.mean(genuine >= threshold),
        np.mean(impostors >= threshold),
    )
    fars, tars, _ = oracles.roc_curve(same, scores)
    assert by_the_book(genuine, impostors, "interpolated", far)[0] == pytest.approx(
        np.interp(far + 1e-13, fars, tars)
    )


@given(st.integers(0, 10**6), st.integers(20, 70))
def test_fold_accuracy_equals_the_plain_procedure(seed, count):
    rng = np.random.default_rng(seed)
    items, pairs, same = listed(
        rng.normal(0.3, 0.2, count).clip(-1, 1).round(2), rng.normal(0, 0.2, count).round(2)
    )
    folds = rng.permutation(2 * count) % 10
    expected, (found,) = (
        oracles.fold_accuracies(pairs.scores, same, folds),
        fold_accuracy(items, pairs, same, folds),
    )
    assert (found.value, found.details["std"]) == pytest.approx((np.mean(expected), np.std(expected)))


@pytest.mark.parametrize(
    ("scores", "auc", "eer"), [(COLLAPSED, 0, 1), (([0.9, 0.8], [0.1, 0.2]), 1, 0), (SET_1, 0.86, 0.2)]
)
def test_auc_and_eer(scores, auc, eer):
    found = auc_and_eer(*listed(*scores))
    assert [one.value for one in found] == pytest.approx([auc, eer])
    assert all(np.isfinite(one.replicates()).all() for one in found)


@pytest.mark.parametrize("sampled_bias", [0, 5, -5])
def test_a_long_list_is_exact_however_its_sample_misleads(sampled_bias):
    rng = np.random.default_rng(0)
    genuine, impostors = rng.normal(0.4, 0.1, 300), rng.normal(0, 0.1, 290_000)
    impostors[::3] += sampled_bias / 10
    assert figure(genuine, impostors, "strict", 0.4).value == oracles.strict_tar(genuine, impostors, 0.4)
    assert figure(genuine, impostors, "strict", 0.01).value == oracles.strict_tar(genuine, impostors, 0.01)
