"""All of LFW, against answers that independent float64 code computed."""

import subprocess
import sys

import pandas as pd
import pytest

import facebench


def test_the_known_answers(shared):
    protocols = {"pairs": shared.lfw / "pairs.txt", "identities": None}
    rows = facebench.report(shared.lfw / "embeddings.parquet", protocol=protocols).results
    rows = [row for row in rows if row["metric"] in ("accuracy", "tar", "rank1")]
    expected = [0.993833, 0.994667, 0.986000, 0.989524, 0.996958, 0.991810, 0.973743, 0.819976]
    assert [round(row["value"], 6) for row in rows] == expected
    assert round(rows[0]["std"], 6) == 0.002794
    assert (rows[3]["probes"], rows[4]["genuine"], rows[4]["impostor"]) == (9164, 242_257, 87_307_271)


def test_the_known_answers_of_blufr(shared, cli):
    done = cli("report", shared.lfw / "embeddings.parquet", "--protocol", f"blufr={shared.lfw}", "--json")
    tar, found = done.json()["results"]
    assert (tar["metric"], tar["far"], round(tar["value"], 6)) == ("tar", 1e-3, 0.992673)
    assert (found["metric"], found["far"], round(found["value"], 6)) == ("dir", 1e-2, 0.954228)
    assert round(tar["genuine"] / tar["trials"]) == 156_915


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_all_pairs_need_less_memory_than_their_matrix(shared):
    script = "import facebench, sys; facebench.report(sys.argv[1]); print(open('/proc/self/status').read())"
    status = subprocess.check_output(
        [sys.executable, "-c", script, shared.lfw / "embeddings.parquet"], text=True
    )
    assert int(status.split("VmHWM:")[1].split()[0]) * 1024 < 13_233**2 * 4


def test_every_image_is_aligned_well_enough_for_the_published_accuracy(shared, lfw_manifest):
    frame = pd.read_parquet(lfw_manifest)
    assert (len(frame), frame.identity.nunique(), frame.dropped.count()) == (13_233, 5749, 0)
    pairs = {"pairs": shared.lfw / "pairs.txt"}
    report = facebench.report(shared.recogniser, on=lfw_manifest, protocol=pairs, preprocess="imagenet")
    assert report.results[0]["value"] >= 0.993 and report.notes == []


def test_split_train_and_report_with_default_options(lfw_manifest):
    splits = [facebench.split(lfw_manifest, uniform_frac=fraction) for fraction in ("1/4", "1/2", "1")]
    assert splits[0].imbalance.gini > splits[1].imbalance.gini > splits[2].imbalance.gini == 0
    assert splits[0].copies_left_out == 4  # two files that each stand under two names
    untrained = facebench.train(splits[0], "untrained", epochs=0, device="cpu")
    run = facebench.train(splits[0], loss="adacm", device="cpu")
    before, after = (facebench.report(model).results[0]["value"] for model in (untrained, run))
    assert after > before + 0.15
