import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.manifest.hashing import hash_rows
from facebench.manifest.identities import Imbalance
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import conform
from facebench.manifest.store import read_manifest
from tests.builders import counts_manifest, save_noise

texts = st.lists(st.none() | st.text("ab", max_size=2), min_size=1, max_size=4)


@given(texts, texts)
def test_hashes_are_equal_exactly_when_rows_are(first, second):
    plain = conform(pa.table({"key": pa.array(first, pa.string())}))
    pieces = pa.chunked_array([pa.array(["x", key], pa.string())[1:] for key in second])
    assert (hash_rows(plain) == hash_rows(conform(pa.table({"key": pieces})))) == (first == second)


def test_pandas_can_edit_a_manifest_and_the_hash_follows(drawn):
    frame = pd.read_parquet(drawn.split)
    frame.to_parquet("same.parquet")
    assert read_manifest("same.parquet").content_hash == frame.attrs["facebench"]["content_hash"]
    frame[frame.identity != frame.identity[0]].to_parquet("fewer.parquet")
    assert read_manifest("fewer.parquet").content_hash != frame.attrs["facebench"]["content_hash"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda frame: frame.assign(key="x"), "repeats the key"),
        (lambda frame: frame.assign(role="Train"), "role 'Train'"),
        (lambda frame: frame.assign(identity=None), "no identity"),
        (lambda frame: frame.drop(columns="file"), "lost the column file"),
    ],
)
def test_bad_edits_are_named(edit, message):
    edit(pd.read_parquet(counts_manifest("m.parquet", [2, 2]))).to_parquet("m.parquet")
    with pytest.raises(FacebenchError, match=message):
        read_manifest("m.parquet")


def test_a_newer_format_is_refused():
    table = pq.read_table(counts_manifest("m.parquet", [2]))
    newer = {"PANDAS_ATTRS": json.dumps({"facebench": {"format_version": 99}})}
    pq.write_table(table.replace_schema_metadata(newer), "m.parquet")
    with pytest.raises(FacebenchError, match="Upgrade"):
        read_manifest("m.parquet")


@given(st.floats(0, 0.999))
def test_a_cut_manifest_is_a_clear_error(share):
    data = counts_manifest("m.parquet", [3, 2]).read_bytes()
    Path("m.parquet").write_bytes(data[: int(share * len(data))])
    with pytest.raises(FacebenchError, match="not a readable manifest"):
        read_manifest("m.parquet")


def test_a_project_folder_can_be_moved():
    for n in range(12):
        save_noise(f"old/photos/p{n % 6}/{n}.png", seed=n)
    facebench.prepare("old/photos", "old/manifests/all.parquet", aligned=True)
    facebench.split("old/manifests/all.parquet", "old/a/b/split.parquet")
    shutil.rmtree("old/manifests")
    Path("old").rename("new")
    manifest = read_manifest("new/a/b/split.parquet")
    crop = ImageReader(manifest.table, manifest.folder).crops(np.array([0]))[0]
    seed = int(Path(manifest.table["key"][0].as_py()).stem)
    assert np.array_equal(crop, np.random.default_rng(seed).integers(0, 256, (112, 112, 3), np.uint8))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=30))
def test_gini_is_the_mean_absolute_difference(counts):
    differences = sum(abs(a - b) for a in counts for b in counts)
    assert Imbalance.of(np.array(counts)).gini == pytest.approx(differences / (2 * len(counts) * sum(counts)))


def test_format_1_opens_whole_and_splits_as_it_did():
    """The files were written by 0.1.0, from flat grey images."""
    shutil.copytree(Path(__file__).parent / "format_1", "old")
    stored = pd.read_parquet("old/half.parquet")
    old = facebench.inspect("old/half.parquet", check="none")
    assert (old.format_version, old.edited, old.kept) == (1, False, len(stored))
    options = {"uniform_frac": "1/2", "per_identity": 3, "seed": 1}
    assert facebench.split("old/all.parquet", "old/half.parquet", **options).up_to_date
    assert pd.read_parquet(facebench.split("old/all.parquet", "old/new.parquet", **options)).equals(stored)
