from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from tests.builders import save_embeddings
from tests.oracles import blufr_threshold, unit


def cells(values):
    column = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        column[row, 0] = value
    return column


def write_config():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(150).repeat(3))
    names = [f"P{label}_{n:04d}.jpg" for n, label in enumerate(labels)]
    tests = [np.sort(rng.permutation(450)[:400]) for _ in range(10)]
    galleries = [test[np.unique(labels[test], return_index=True)[1][:50]] for test in tests]
    probes = [np.setdiff1d(test, gallery) for test, gallery in zip(tests, galleries, strict=True)]
    trials = {"testIndex": tests, "galIndex": galleries, "probIndex": probes}
    indices = {
        name: cells([(one[:, None] + 1).astype(np.uint16) for one in each]) for name, each in trials.items()
    }
    savemat("blufr.mat", {"imageList": cells(names), "labels": labels[:, None] + 1} | indices)
    return [f"{name[:-9]}/{name}" for name in names], labels, zip(*trials.values(), strict=True)


@pytest.fixture
def config():
    return write_config()


def test_blufr(generated, config):
    keys, labels, trials = config
    vectors = generated.make(dict(sorted(zip(keys, labels, strict=True))))
    faces = unit([vectors[key] for key in keys])
    scores, same, tars, dirs = faces @ faces.T, labels[:, None] == labels, [], []
    for test, gallery, probes in trials:
        first, second = (test[side] for side in np.triu_indices(len(test), 1))
        found, mated = scores[first, second], same[first, second]
        tars.append(np.mean(found[mated] >= blufr_threshold(found[~mated], 1e-3)))
        found, mates = scores[np.ix_(probes, gallery)], same[np.ix_(probes, gallery)]
        threshold = blufr_threshold(found[~mates.any(1)].max(1), 1e-2)
        dirs.append(
            np.mean(
                [m[s.argmax()] and s.max() >= threshold for s, m in zip(found, mates, strict=True) if m.any()]
            )
        )
    assert generated.figures("blufr=blufr.mat") == {
        "verification": generated.close({("tar", 1e-3): np.mean(tars) - np.std(tars, ddof=1)}),
        "open set": generated.close({("dir", 1e-2): np.mean(dirs) - np.std(dirs, ddof=1)}),
    }


def test_a_collapsed_model_scores_nothing(generated, config):
    generated.arguments = [save_embeddings("e.parquet", config[0], np.ones((450, 4)))]
    for options in ([], ["--rule", "nearest", "--far", 0.5]):
        assert [row["value"] for row in generated.report("blufr=blufr.mat", *options)["results"]] == [0, 0]


def test_a_groups_trials_are_pooled(generated, config):
    keys, labels, trials = config
    faces = unit(list(generated.make(dict(zip(keys, labels, strict=True))).values()))
    scores, passed = faces @ faces.T, []
    for _, gallery, probes in trials:
        found, mates = scores[np.ix_(probes, gallery)], labels[probes, None] == labels[gallery]
        threshold = blufr_threshold(found[~mates.any(1)].max(1), 1e-2)
        for probe, own, mate in zip(probes, found, mates, strict=True):
            passed += [(labels[probe], mate[own.argmax()] and own.max() >= threshold)] * int(mate.any())
    rows = generated.report("blufr=blufr.mat", "--by", "identity")["results"]
    expected = pd.DataFrame(passed).groupby(0)[1].mean().rename(lambda label: f"identity=P{label}")
    assert {r["group"]: r["value"] for r in rows if r["metric"] == "dir" and r["group"] != "all"} == dict(
        expected
    )


def test_a_damaged_configuration(generated, config):
    generated.make({"a/1.jpg": 0})
    Path("blufr.mat").write_bytes(Path("blufr.mat").read_bytes()[:3000])
    assert "not BLUFR's configuration" in generated.run("blufr=blufr.mat").err
