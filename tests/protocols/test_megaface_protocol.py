import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import facebench
from facebench.scoring import screening
from tests.builders import save_noise, toy_recogniser
from tests.oracles import strict_tar, unit

LISTS = Path("devkit/templatelists")
FAR = 1e-3


def write_lists(real=None):
    """Returns the probes with their people, each list of distractors, and the noisy ones of all."""
    LISTS.mkdir(parents=True)
    if real:
        for path in (real / "megaface").iterdir():
            shutil.copyfile(path, LISTS / path.name)
    else:
        people = [f"P_{n}" for n in range(12) for _ in range(3 + n)]
        probes = [f"{person}/{person}_{n}.png" for n, person in enumerate(people)]
        (LISTS / "facescrub_features_list.json").write_text(json.dumps({"path": probes, "id": people}))
        (LISTS / "facescrub_noises.txt").write_text(
            "#Cite us\n" + "\n".join(p.split("/")[1] for p in probes[::9])
        )
        for size in (10, 1000):
            paths = [f"{n % 7}/{size + n // 2}@N00/{n}_0.jpg" for n in range(size)]
            (LISTS / f"megaface_features_list.json_{size}_1").write_text(json.dumps({"path": paths}))
    probes = json.loads((LISTS / "facescrub_features_list.json").read_text())
    lists = [
        json.loads((LISTS / f"megaface_features_list.json_{size}_1").read_text())["path"]
        for size in (1000, 10)
    ]
    with (LISTS / "megaface_noises.txt").open("a") as file:  # the real list has none of these few
        file.write("\n" + "\n".join(lists[0][:60]))
    noise = {
        line
        for name in ("facescrub", "megaface")
        for line in (LISTS / f"{name}_noises.txt").read_text().split()
    }
    noisy = {path for path in [*probes["path"], *lists[0]] if path in noise or path.split("/")[1] in noise}
    return dict(zip(probes["path"], probes["id"], strict=True)), lists, noisy


def make(world, probes, lists):
    """The first distractors show the probes' people, as noisy ones do."""
    strangers = {path: path for paths in lists for path in paths}
    return world.make(probes | strangers | dict(zip(lists[0][:40], [*probes.values()][::2], strict=False)))


def brute_force(probes, people, distractors):
    people, scores, among = np.array(people), probes @ distractors.T, probes @ probes.T
    trials = [
        (people[p], 1 + np.sum(scores[p] >= among[p, g]), among[p, g])
        for p in range(len(probes))
        for g in np.flatnonzero(people == people[p])
        if g != p
    ]
    trials = pd.DataFrame(trials, columns=["person", "place", "score"])
    return {
        ("rank1", None): (trials.place == 1).mean(),
        ("rank10", None): (trials.place <= 10).mean(),
        ("rank1_per_identity", None): (trials.place == 1).groupby(trials.person).mean().mean(),
        ("tar", FAR): strict_tar(trials.score, scores.ravel(), FAR),
    }


def test_megaface(world, monkeypatch):
    probes, lists, noisy = write_lists(world.real)
    vectors = {key: unit(vector) for key, vector in make(world, probes, lists).items()}
    clean = {key: person for key, person in probes.items() if key not in noisy}
    rng = np.random.default_rng(0)
    replaced = [
        vectors[key]
        if key in clean
        else unit(
            sum(vectors[k] for k in clean if clean[k] == person)
            + rng.uniform(-0.001, 0.001, len(vectors[key]))
        )
        for key, person in probes.items()
    ]
    expected = {}
    for paths in lists:
        for name, faces, people, distractors in [
            ("raw", [vectors[key] for key in probes], probes, [vectors[path] for path in paths]),
            (
                "noise removed",
                [vectors[key] for key in clean],
                clean,
                [vectors[path] for path in paths if path not in noisy],
            ),
            (
                "as insightface",
                replaced,
                probes,
                [vectors[path] * (np.nan if path in noisy else 1) for path in paths],
            ),
        ]:
            faces, distractors = np.array(faces), np.array(distractors)
            # As insightface does it: one more coordinate, which puts a noisy distractor far from every probe.
            distractors = np.c_[np.nan_to_num(distractors), -100 * np.isnan(distractors[:, 0]) / 1e-9]
            figures = brute_force(np.c_[faces, np.full(len(faces), 1e-9)], list(people.values()), distractors)
            expected[f"{len(paths):,} {name}"] = world.close(figures)
    for int8_from in (np.inf, 0):
        monkeypatch.setattr(screening, "INT8_FROM", int8_from)
        assert world.figures("megaface=devkit", "--far", FAR) == expected
    assert len(world.figures(f"megaface={LISTS}/megaface_features_list.json_10_1")) == 3


def test_a_noise_list_that_matches_nothing_cleans_nothing(generated):
    probes, lists, _ = write_lists()
    make(generated, probes, lists)
    (LISTS / "facescrub_noises.txt").write_text("Nobody_1.png")
    report = generated.report("megaface=devkit")
    assert {row["cleaning"] for row in report["results"]} == {
        "raw",
        "noise removed (distractors only)",
        "as insightface (distractors only)",
    }
    (LISTS / "megaface_noises.txt").write_text("1/1@N01/1_0.jpg")
    report = generated.report("megaface=devkit")
    assert {row["cleaning"] for row in report["results"]} == {"raw"}
    assert "megaface: facescrub_noises.txt matches 0 of the 102 probes." in report["notes"]


def test_other_spellings_of_names_and_a_missing_distractor(generated):
    probes, lists, _ = write_lists()
    make(generated, probes, lists)
    clean, frame = generated.figures("megaface=devkit"), pd.read_parquet("e.parquet")
    frame.assign(key="data/" + frame.key.str.replace("P_", "p ").str.replace(".png", ".JPG")).to_parquet(
        "e.parquet"
    )
    assert generated.figures("megaface=devkit") == clean
    frame[:-1].to_parquet("e.parquet")
    assert f"json_10_1 names {lists[1][-1]}" in generated.run("megaface=devkit").err


@pytest.mark.parametrize(
    "text", ["[1]", '{"path": "a"}', '{"path": [["a"]]}', "[" * 100_000, '{"path": []}'], ids=len
)
def test_a_damaged_list(generated, text):
    make(generated, *write_lists()[:2])
    (LISTS / "megaface_features_list.json_10_1").write_text(text)
    done = generated.run("megaface=devkit")
    assert done.code == 2 and "json_10_1" in done.err


def test_probes_and_distractors_from_two_manifests_or_one_merged():
    probes, lists, _ = write_lists()
    for number, path in enumerate([*(f"facescrub/{p}" for p in probes), *(f"flickr/{p}" for p in lists[1])]):
        save_noise(path, seed=number)
    both = [
        facebench.prepare(name, f"{name}-manifest/m.parquet", aligned=True)
        for name in ("facescrub", "flickr")
    ]
    toy_recogniser("net.onnx")
    protocol = {"megaface": LISTS / "megaface_features_list.json_10_1"}
    apart, merged = (
        facebench.report("net.onnx", on=on, protocol=protocol).to_pandas().value
        for on in (both, facebench.prepare(["facescrub", "flickr"], "merged.parquet", aligned=True))
    )
    assert apart.equals(merged) and 0 < apart[0] < 0.3
