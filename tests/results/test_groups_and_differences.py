import numpy as np
import pandas as pd
import pytest

import facebench
from facebench import FacebenchError
from tests.builders import save_embeddings
from tests.oracles import unit

SIZES = [60, *[2, 3, 4, 5] * 15]


@pytest.fixture
def faces():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(len(SIZES)), SIZES)
    frame = pd.DataFrame({"key": [f"p{p}/{n}.jpg" for n, p in enumerate(person)], "person": person})
    frame["Site"] = np.array(["north", "south", None])[person % 3]
    frame["blur"] = rng.random(len(frame))
    centres, noise = rng.normal(size=(len(SIZES), 8))[person], rng.normal(size=(len(frame), 8))
    for name, spread in (("fair", 0.7), ("good", 0.6), ("same", 0.7)):
        frame.assign(embedding=list(centres + spread * noise)).to_parquet(f"{name}.parquet")
    vectors = unit(centres + 0.7 * noise)
    scores = vectors @ vectors.T
    np.fill_diagonal(scores, -2)
    return frame.assign(hit=person[scores.argmax(1)] == person), scores


def test_groups_share_one_threshold_and_equal_brute_force(faces):
    frame, scores = faces
    rows = facebench.report("fair.parquet", by="site", far=0.01).to_pandas().set_index(["metric", "group"])
    first, second = np.triu_indices(len(frame), 1)
    person, site = frame.person.to_numpy(), frame.Site.fillna("(none)").to_numpy()
    same, scores = person[first] == person[second], scores[first, second]
    accepted = scores > np.sort(scores[~same])[::-1][(~same).sum() // 100]
    for name in ("north", "south", "(none)"):
        own, within = frame[site == name], (site[first] == name) & (site[second] == name)
        assert rows.value["rank1", f"site={name}"] == own.hit.mean()
        assert rows.value["rank1_per_identity", f"site={name}"] == pytest.approx(
            own.groupby("person").hit.mean().mean()
        )
        assert rows.value["tar", f"site={name}"] == accepted[within & same].mean()
        assert rows.achieved_far["tar", f"site={name}"] == accepted[within & ~same].mean()


def test_one_large_identity_cannot_hide_the_rest(faces):
    rows = facebench.report("fair.parquet").to_pandas().set_index("metric").value
    assert rows["rank1_per_identity"] == pytest.approx(faces[0].groupby("person").hit.mean().mean())
    assert rows["rank1"] == faces[0].hit.mean() > rows["rank1_per_identity"] + 0.05


def test_a_measure_is_cut_into_quarters(faces):
    frame = faces[0]
    rows = facebench.report("fair.parquet", by="blur", far=0.01).to_pandas().query("group != 'all'")
    expected = frame.groupby(pd.qcut(frame.blur, 4), observed=True).hit.mean()
    assert list(rows[rows.metric == "rank1"].value) == list(expected)
    assert "blur=(mixed)" in set(rows[rows.metric == "tar"].group)


def test_columns_that_make_no_groups(faces):
    with pytest.raises(FacebenchError, match="sight"):
        facebench.report("fair.parquet", by="sight")
    save_embeddings("many.parquet", [f"{n // 2}/{n}" for n in range(1002)], np.ones((1002, 2)))
    with pytest.raises(FacebenchError, match="1,002 groups"):
        facebench.report("many.parquet", by="key")


def test_a_paired_difference_is_sharper_than_its_two_figures(faces):
    for name in ("fair.parquet", "good.parquet", "same.parquet"):
        pd.read_parquet(name).query("person > 0").to_parquet(name)
    report = facebench.report("fair.parquet", "good.parquet", "same.parquet", far=0.01)
    rows = report.to_pandas().query("metric == 'tar'").set_index("model")
    good, same = (row for row in report.differences if row["metric"] == "tar")
    assert (good["model"], good["baseline"]) == ("good.parquet", "fair.parquet")
    assert good["value"] == rows.value["good.parquet"] - rows.value["fair.parquet"]
    assert rows.low["good.parquet"] < rows.high["fair.parquet"] and 0 < good["low"] < good["value"]
    assert same["low"] < same["value"] == 0 < same["high"] < 0.01


def test_the_order_of_a_files_rows_changes_nothing(faces):
    before = facebench.report("fair.parquet", "good.parquet", far=np.float32(0.01))
    pd.read_parquet("good.parquet").sample(frac=1, random_state=0).to_parquet("good.parquet")
    assert facebench.report("fair.parquet", "good.parquet", far=0.01).differences == before.differences != []


def test_models_on_different_images_get_no_difference(faces):
    pd.read_parquet("good.parquet")[1:].to_parquet("fewer.parquet")
    report = facebench.report("fair.parquet", "fewer.parquet")
    assert report.differences == [] and any("different images" in note for note in report.notes)


def test_curves_equal_brute_force(faces):
    frame, scores = faces
    (curves,) = facebench.report("fair.parquet", far=0.1).curves
    same = frame.person.to_numpy()[:, None] == frame.person.to_numpy()
    ranks = ((scores >= np.where(same, scores, -2).max(1, keepdims=True)) & ~same).sum(1) + 1
    assert curves["cmc"]["rate"] == [(ranks <= rank).mean() for rank in range(1, 101)]
    upper = np.triu(np.ones_like(same), 1)
    impostors = np.sort(scores[upper & ~same])[::-1]
    assert {1e-4, 0.1} < set(curves["roc"]["far"])
    for far, rate in zip(*curves["roc"].values(), strict=True):
        assert rate == (scores[upper & same] > impostors[int(far * len(impostors) + 1e-9)]).mean()
