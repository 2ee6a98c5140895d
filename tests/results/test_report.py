import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import facebench
from facebench import FacebenchError
from tests.builders import save_embeddings, save_noise, toy_recogniser


@pytest.fixture
def noisy(drawn):
    """Ready embeddings for every image, and the same as unit vectors by key."""
    frame, rng = pd.read_parquet(drawn.manifest), np.random.default_rng(0)
    vectors = rng.normal(size=(40, 8))[pd.factorize(frame.identity)[0]] + rng.normal(0, 0.6, (len(frame), 8))
    save_embeddings("e.parquet", frame.key, vectors)
    return dict(zip(frame.key, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))


def write_pairs(people):
    lines = [f"{a}\t1\t2\n{a}\t3\t{b}\t4\n" for a, b in zip(people, [*people[1:], people[0]], strict=True)]
    Path("pairs.txt").write_text("".join(lines))


def test_heldout_by_group_equals_brute_force(drawn, noisy):
    frame = pd.read_parquet(drawn.split)
    gallery, val = frame[frame.role == "train"].drop_duplicates("identity"), frame[frame.role == "val"]
    rows = facebench.report("e.parquet", on=drawn.split, protocol="heldout", far=0.05).to_pandas()
    rows = rows[rows.metric != "rank1_per_identity"]
    assert list(rows.group.unique()) == ["all", "head", "mid", "tail"]
    for group, (rank1, tar) in rows.groupby("group").value.agg(list).items():
        probes = val if group == "all" else val[val.group == group]
        scores = np.array([[noisy[p] @ noisy[g] for g in gallery.key] for p in probes.key])
        same = probes.identity.to_numpy()[:, None] == gallery.identity.to_numpy()
        assert rank1 == same[np.arange(len(same)), scores.argmax(1)].mean()
        assert tar == (scores[same] > np.sort(scores[~same])[::-1][(~same).sum() // 20]).mean()


def test_which_rows_identities_scores(drawn, noisy):
    sizes = pd.read_parquet(drawn.split).role.value_counts()

    def scored(**options):
        return facebench.report("e.parquet", **options).results[0]["gallery"] + 1

    assert scored() == scored(on=drawn.manifest) == len(noisy)
    assert (scored(on=drawn.split), scored(on=drawn.split, role="train")) == (sizes["test"], sizes["train"])
    with pytest.raises(FacebenchError, match="no val rows"):
        scored(on=drawn.manifest, role="val")


def test_a_splits_table_with_embeddings_keeps_its_roles(drawn, noisy):
    frame = pd.read_parquet(drawn.split)
    frame.assign(embedding=frame.key.map(noisy)).to_parquet("own.parquet")
    expected = facebench.report("e.parquet", on=drawn.split, protocol=["identities", "heldout"]).to_pandas()
    columns = ["protocol", "group", "metric", "value", "probes"]
    assert facebench.report("own.parquet").to_pandas()[columns].equals(expected[columns])


def test_a_run_is_scored_on_its_split_and_other_models_join_it(trained, noisy):
    toy_recogniser("net.onnx")
    report = facebench.report(trained, "e.parquet", "net.onnx", preprocess="arcface")
    rows = report.to_pandas()
    assert rows.groupby("protocol").model.nunique().to_dict() == {"heldout": 3, "identities": 3}
    assert (rows.groupby("protocol").test_hash.nunique() == 1).all()
    assert {"model", "protocol", "metric", "far", "group", "value", "low", "high"} < set(rows)


def test_fractions_share_a_test_and_seeds_do_not(drawn):
    runs = [
        facebench.train(
            facebench.split(drawn.manifest, f"{n}.parquet", uniform_frac=f, seed=seed), f"run{n}", epochs=0
        )
        for n, (f, seed) in enumerate([("1/4", 0), (1, 0), (1, 1)])
    ]
    assert not any("different images" in note for note in facebench.report(runs[:2]).notes)
    assert "different images" in facebench.report(runs[1:]).notes[0]


def test_images_that_were_trained_on_are_no_test_under_any_name(drawn, trained, noisy):
    trained_images = (pd.read_parquet(drawn.split).role == "train").sum()
    shutil.copytree(drawn.faces, "faces")
    for person in list(Path("faces").iterdir()):
        person.rename(person.with_name("x" + person.name))
    # Other landmarks, so other crops: only the photos are the same.
    lines = [line.split("\t") for line in drawn.landmarks.read_text().splitlines()]
    Path("l.txt").write_text("".join(f"x{k} {float(x) + 1} {' '.join(rest)}\n" for k, x, *rest in lines))
    renamed = facebench.prepare("faces", "renamed.parquet", landmarks="l.txt")

    report = facebench.report(trained, on=renamed)
    assert report.results[0]["overlap_left_out"] == trained_images
    assert report.results[0]["gallery"] + 1 == len(noisy) - trained_images
    assert "were left out" in report.notes[0] and "people" in report.notes[1]
    with pytest.raises(FacebenchError, match="were trained on"):
        facebench.report(trained, role="train")
    assert (
        facebench.report(trained, role="train", allow_overlap=True).results[0]["overlap_kept"]
        == trained_images
    )


def test_a_published_protocol_is_refused_on_trained_images(drawn, trained):
    write_pairs([f"synthetic_{n:04d}" for n in range(40)])
    with pytest.raises(FacebenchError, match="--allow-overlap"):
        facebench.report(trained, on=drawn.manifest, protocol="pairs=pairs.txt")
    report = facebench.report(trained, on=drawn.manifest, protocol={"pairs": "pairs.txt"}, allow_overlap=True)
    assert "flatters" in report.notes[0]


def test_pairs_are_scored_and_never_skipped(drawn, noisy):
    people = [f"synthetic_{n:04d}" for n in range(40)]
    write_pairs(people)
    image = lambda person, n: noisy[f"{person}/{person}_{n:04d}.jpg"]  # noqa: E731
    genuine = np.array([image(p, 1) @ image(p, 2) for p in people])
    impostors = sorted(image(p, 3) @ image(people[(n + 1) % 40], 4) for n, p in enumerate(people))
    _, tar, *_ = facebench.report("e.parquet", protocol="pairs=pairs.txt", far=0.05).results
    assert tar["value"] == (genuine > impostors[-3]).mean()

    frame = pd.read_parquet(drawn.manifest)
    frame.loc[0, "dropped"] = "no face"
    frame.to_parquet("m.parquet")
    with pytest.raises(FacebenchError, match=r"line 1, names .*synthetic_0000_0001.* dropped it \(no face\)"):
        facebench.report("e.parquet", on="m.parquet", protocol="pairs=pairs.txt")
    write_pairs([*people, "nobody"])
    with pytest.raises(FacebenchError, match="nobody_0004"):
        facebench.report("e.parquet", protocol="pairs=pairs.txt")


def test_missing_or_nan_embeddings_are_errors(drawn, noisy):
    keys, vectors = list(noisy), np.array(list(noisy.values()))
    with pytest.raises(FacebenchError, match=keys[0]):
        facebench.report(save_embeddings("e.parquet", keys[1:], vectors[1:]), on=drawn.manifest)
    vectors[5, 0] = np.inf
    with pytest.raises(FacebenchError, match=keys[5]):
        facebench.report(save_embeddings("e.parquet", keys, vectors), on=drawn.manifest)


def test_a_wrong_input_scaling_is_noticed():
    for person in range(20):
        for suffix in ("png", "jpg"):
            save_noise(f"faces/{person}/1.{suffix}", seed=person)
    manifest = facebench.prepare("faces", aligned=True)
    toy_recogniser("net.onnx", floor=3)  # blind to anything but raw pixels
    with pytest.raises(FacebenchError, match="better with --preprocess raw"):
        facebench.report("net.onnx", on=manifest)
    assert "may be too low" in facebench.report("net.onnx", on=manifest, preprocess="imagenet").notes[0]
    assert facebench.report("net.onnx", on=manifest, preprocess="raw").notes == []
