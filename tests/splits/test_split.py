import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.splits.allocation import SHAPES, Shape, allocate
from tests.builders import counts_manifest

sources = st.lists(st.integers(1, 12) | st.integers(1, 90), min_size=14, max_size=50)
fractions = st.fractions(0, 1, max_denominator=12)


def split_frame(source, fraction, **options):
    result = facebench.split(source, "out.parquet", uniform_frac=fraction, overwrite=True, **options)
    return result, pd.read_parquet("out.parquet")


def keys_by_person(frame, role):
    return {person: list(rows.key) for person, rows in frame[frame.role == role].groupby("identity")}


@settings(max_examples=40)
@given(sources, fractions, st.integers(0, 99), st.integers(0, 2), st.sampled_from(SHAPES))
def test_the_invariants_across_fractions(counts, extra, seed, val, shape):
    source = counts_manifest("source.parquet", counts)
    owns = {f"p{person}": count for person, count in enumerate(counts)}
    wanted = sorted({Fraction(1, 4), Fraction(1, 2), Fraction(1), extra})
    try:
        splits = {f: split_frame(source, f, seed=seed, val_per_identity=val, shape=shape) for f in wanted}
    except FacebenchError:
        assume(False)
    summary, quarter = splits[Fraction(1, 4)]
    n, k = summary.identities, summary.per_identity
    sizes = {person: len(keys) for person, keys in keys_by_person(quarter, "train").items()}
    groups = {p: "head" if size > k else "mid" if size == k else "tail" for p, size in sizes.items()}
    test = keys_by_person(quarter, "test")
    assert not set(test) & set(sizes)
    assert all(len(keys) == min(owns[person], 20) >= 2 for person, keys in test.items())
    assert min(owns[p] for p in sizes if groups[p] == "head") >= max(
        owns[p] for p in sizes if groups[p] != "head"
    )

    for fraction, (_, frame) in splits.items():
        train = keys_by_person(frame, "train")
        assert frame.key.is_unique and frame.role.notna().all()
        assert set(train) == set(sizes) and len(train) == n
        assert sum(map(len, train.values())) == n * k
        assert sum(len(keys) == k for keys in train.values()) >= round(fraction * n)
        assert keys_by_person(frame, "test") == test
        assert keys_by_person(frame, "val") == keys_by_person(quarter, "val")
        assert (frame.role == "val").sum() == n * val
        assert frame[frame.role != "test"].set_index("identity").group.to_dict() == groups

    for (smaller, (_, first)), (_, (_, second)) in pairwise(splits.items()):
        a, b = keys_by_person(first, "train"), keys_by_person(second, "train")
        assert all(a[p][: len(b[p])] == b[p][: len(a[p])] for p in a)
        assert sum(len(a[p]) == len(b[p]) == k for p in a) >= round(smaller * n)


@settings(max_examples=300)
@given(st.lists(st.integers(0, 300), min_size=2, max_size=80), st.integers(1, 30), fractions, st.data())
def test_allocation_spends_the_budget_within_bounds(spare, k, fraction, data):
    available = np.sort(spare)[::-1] + k
    shape = Shape(data.draw(st.sampled_from(SHAPES)), data.draw(st.floats(0.01, 10)))
    counts = allocate(available, k, fraction, shape)
    assert counts.sum() == k * len(available)
    assert (counts >= 1).all() and (counts <= available).all()


def test_an_uncapped_power_law_is_exact():
    # 1, 1/2, 1/3 and 1/4 of 48 sum to 100.
    assert allocate(np.full(4, 999), 25, Fraction(0), Shape()).tolist() == [48, 24, 16, 12]
    assert allocate(np.full(8, 999), 25, Fraction(1, 2), Shape()).tolist() == [48, 25, 25, 25, 25, 24, 16, 12]
    # Capped at 35, the first leaves 65 for 1/2, 1/3 and 1/4 of 60.
    assert allocate(np.full(4, 35), 25, Fraction(0), Shape()).tolist() == [35, 30, 20, 15]


@settings(max_examples=15)
@given(st.randoms(use_true_random=False))
def test_row_order_does_not_matter_and_the_seed_does(random):
    counts = [30, 20, *[9] * 12, *[3] * 9]
    shuffled = counts_manifest("b.parquet", counts, random.sample(range(sum(counts)), sum(counts)))
    expected = split_frame(counts_manifest("a.parquet", counts), "1/4")[1]
    assert split_frame(shuffled, 0.25)[1].equals(expected)
    assert set(split_frame(shuffled, 0.25, seed=np.int64(1))[1].key) != set(expected.key)


@settings(max_examples=40)
@given(sources, st.integers(2, 60), st.integers(1, 40))
def test_a_refusal_names_requests_that_work(counts, identities, k):
    source = counts_manifest("source.parquet", [5, 5, 5, 5, *counts])
    try:
        requests = [(identities, k)]
        split_frame(source, 1, identities=identities, per_identity=k, test_identities=2)
    except FacebenchError as error:
        requests = re.findall(r"--identities (\d+) --per-identity (\d+)", str(error))
    assert requests
    for n, each in requests:
        result, _ = split_frame(source, 1, identities=int(n), per_identity=int(each), test_identities=2)
        assert result.images["train"] == int(n) * int(each)


def test_a_uniform_source_gets_room_for_a_head_or_a_refusal():
    source = counts_manifest("source.parquet", [14] * 50)
    assert split_frame(source, "1/4")[0].imbalance.ratio >= 4
    with pytest.raises(FacebenchError, match="no imbalance"):
        split_frame(source, "1/4", per_identity=13)


def test_copies_of_an_image_are_used_once_or_not_at_all():
    copies = [("p0/1.jpg", "p0/0.jpg"), ("p1/0.jpg", "p2/0.jpg")]
    source = counts_manifest("source.parquet", [4, 4, 4], same_image=copies)
    _, frame = split_frame(source, 1, per_identity=2, test_identities=0)
    assert len(frame) == 9 and not {"p0/1.jpg", "p1/0.jpg", "p2/0.jpg"} & set(frame.key)


@pytest.mark.parametrize("text", ["25", "-0.1", "1/0", "nan", "half", "", "1e999999999"])
def test_bad_fractions(text):
    with pytest.raises(FacebenchError, match="between 0 and 1"):
        facebench.split("none.parquet", uniform_frac=text)


def test_lineage_repetition_and_refusals(drawn):
    first = facebench.split(drawn.manifest, "s.parquet", uniform_frac="1/2")
    parent, child = (pd.read_parquet(path).attrs["facebench"] for path in (drawn.manifest, "s.parquet"))
    assert child["parent_hash"] == parent["content_hash"] != child["content_hash"] == first.content_hash
    written = Path("s.parquet").stat().st_mtime_ns
    assert facebench.split(drawn.manifest, "s.parquet", uniform_frac=0.5).up_to_date
    for source, output, message in [
        (drawn.manifest, "s.parquet", "other options .uniform_frac"),
        ("s.parquet", "s.parquet", "its own source"),
        ("s.parquet", "t.parquet", "split already"),
    ]:
        with pytest.raises(FacebenchError, match=message):
            facebench.split(source, output)
    assert Path("s.parquet").stat().st_mtime_ns == written


def test_an_output_that_looks_like_an_address(drawn):
    assert facebench.split(drawn.manifest, "exp:1/split.parquet").manifest.is_file()
