import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from scipy import stats

import facebench

STUDY = """
title = "Tom & <b>Jerry</b>"
source = "$FACES"
losses = ["softmax", { name = "=cos_#1 $x$", loss = "cosface", margin = [0.1, 0.3] }, "adacm"]
baseline = "AdaCM"
fractions = ["1/4", 1]
seeds = [3, 5]

[prepare]
landmarks = "../landmarks.txt"

[split]
per_identity = 5

[train]
steps = 3
batch_size = 16

[tests.heldout]
show = ["rank1", "tail/rank1"]
"""


@pytest.fixture(scope="module")
def done(drawn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    shutil.copy(drawn.landmarks, folder)
    (folder / "plans").mkdir()
    (folder / "plans/study.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FACES", str(drawn.faces))
        patch.setenv("FACEBENCH_CACHE", str(folder / "cache"))
        yield facebench.study(folder / "plans/study.toml", folder / "out", workers=2, device="cpu")


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_cell_equals_split_train_and_report(done, drawn):
    quarter = facebench.split(drawn.manifest, "quarter.parquet", uniform_frac="1/4", per_identity=5, seed=5)
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(threads, facebench.runtime.workers.core_count()) // 2))
    try:
        options = {"steps": 3, "batch_size": 16, "seed": 5, "loss_options": {"margin": 0.3}, "device": "cpu"}
        run = facebench.train(quarter, "run", loss="cosface", **options).run
    finally:
        torch.set_num_threads(threads)
    rows = [r for r in done.results if (r["train.margin"], r["fraction"], r["seed"]) == (0.3, "1/4", 5)]
    assert (done.folder / rows[0]["run"] / "model.safetensors").read_bytes() == (
        run / "model.safetensors"
    ).read_bytes()
    fields = ("protocol", "metric", "far", "group", "value", "low", "high", "test_hash")
    assert [[r[f] for f in fields] for r in rows] == [
        [r[f] for f in fields] for r in facebench.report(run).results
    ]
    assert not (done.folder.parent / "cache/embeddings").exists()


def test_tables_follow_from_the_tidy_results(done):
    frame = done.to_pandas().query("test == 'identities' and metric == 'rank1' and fraction == '1'")
    values = frame.pivot(index="seed", columns="name", values="value")
    assert values.shape == (2, 4) and len(done.differences) == 3 * 2 * 4

    def pick(rows):
        wanted = ("softmax", "identities", "rank1", "1")
        return next(r for r in rows if (r["name"], r["test"], r["metric"], r["fraction"]) == wanted)

    mean, difference = pick(done.summary), pick(done.differences)
    assert mean["value"] == pytest.approx(values["softmax"].mean())
    assert mean["high"] >= min(1, stats.ttest_1samp(values["softmax"], 0).confidence_interval().high) - 1e-9
    assert difference["value"] == pytest.approx((values["softmax"] - values["adacm"]).mean())
    assert "| softmax | " in (table := (done.folder / "table.md").read_text())
    assert f"{100 * mean['value']:.2f} [" in table and f"{100 * difference['value']:+.2f} [" in table
    assert "No detectable difference from adacm: softmax, " in table
    assert json.loads((done.folder / "study.json").read_text())["results"] == done.results


def test_names_stay_text(done):
    page = (done.folder / "study.html").read_text()
    assert "Tom &amp; &lt;b&gt;" in page and "<b>Jerry" not in page and "image/jpeg" not in page
    for name in ("results.csv", "table.csv", "differences.csv"):
        with (done.folder / name).open() as file:
            assert "'=cos_#1 $x$ margin=0.1" in {row["name"] for row in csv.DictReader(file)}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(done):
    inputs = "\n\n".join(rf"\input{{{done.folder}/{name}}}" for name in ("table", "differences", "method"))
    Path("paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{inputs}\end{{document}}")
    made = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, input="")
    assert made.returncode == 0, made.stdout


def test_every_figure_and_the_method_are_there(done, drawn):
    kinds = ("imbalance", "differences", "head-and-tail", "roc", "loss", "margins", "sweep-train-margin")
    assert all(any(name.endswith(f"-{kind}.pdf") for name in done.files) for kind in kinds)
    assert all((done.folder / name).stat().st_size > 100 for name in done.files)
    source_hash = facebench.inspect(drawn.manifest, check="none").content_hash[:12]
    for fact in (source_hash, facebench.__version__, torch.__version__, "seeds 3 and 5", "24 comparisons"):
        assert fact in done.method
    assert "reconstruction" in done.method


def test_a_second_call_does_nothing(done, cli):
    before = stamps(done.folder)
    again = cli("study", done.folder.parent / "plans/study.toml", "-o", done.folder)
    assert again.code == 0 and "is up to date" in again.out and "1/4 uniform" in again.out
    assert stamps(done.folder) == before
    planned = cli(
        "study",
        done.folder.parent / "plans/study.toml",
        "-o",
        done.folder,
        "--dry-run",
        "--set",
        "seeds=[3,4]",
        "--json",
    )
    assert planned.json()["estimate"]["runs"] == 8 and stamps(done.folder) == before


def test_only_what_is_new_runs(write_study):
    first = facebench.study(write_study("losses = ['cosface']\nfractions = [1]\nseeds = 1"), "out")
    assert not first.differences and first.summary[0]["low"] is None
    before = stamps(Path("out/cells"))
    top = "losses = [{name = 'same', loss = 'AM-Softmax', scale = 64}, 'circle']\nfractions = ['2/2']"
    top += "\nseeds = 2"
    second = facebench.study(write_study(top, "steps = 4\n[tests.identities]\nfar = 0.01"), "out")
    assert before.items() < stamps(Path("out/cells")).items() and len(list(Path("out/cells").iterdir())) == 4
    assert second.cells[0]["run"] == first.cells[0]["run"] and not second.up_to_date
    assert {row["far"] for row in second.results if row["test"] == "identities"} == {None, 0.01}

    facebench.study(write_study("losses = ['cosface']\nfractions = [1]\nseeds = 1"), "out")
    written = {
        path.relative_to("out").as_posix()
        for path in [*Path("out").glob("[!.]*.*"), *Path("out/figures").iterdir()]
    }
    assert written == {*first.files, "study.json"}


SPY = """
from facebench.losses import CosineLoss


class Spy(CosineLoss):
    def __init__(self, class_counts, dim, tag="", draws=0):
        super().__init__(class_counts, dim, 10)
        self.tag = tag
        __import__("torch").rand(draws)

    def forward(self, embeddings, labels):
        with open(f"{self.tag}.seen", "a") as file:
            print(labels.tolist(), embeddings.sum().item(), file=file)
        return super().forward(embeddings, labels)
"""


def test_losses_of_one_seed_share_their_start_and_batches(write_study):
    Path("spy_loss.py").write_text(SPY)
    top = "losses = [{loss = 'spy_loss:Spy', tag = 'a'}, {loss = 'spy_loss:Spy', tag = 'b', draws = 99}]"
    facebench.study(
        write_study(f"{top}\nfractions = ['1/4']\nseeds = 2", "steps = 4\nlr = 0"), "out", workers=1
    )
    seen = Path("a.seen").read_text().splitlines()
    assert seen == Path("b.seen").read_text().splitlines() and len(set(seen)) == 8


def test_splits_as_tests_share_a_run(write_study, drawn):
    few = facebench.split(drawn.manifest, "few.parquet", identities=8, per_identity=4).manifest
    top = f"train_on = '{few}'\nlosses = ['cosface']\nfractions = ['1/4', 1]\nseeds = 1"
    done = facebench.study(write_study(top), "out")
    assert len({cell["run"] for cell in done.cells}) == 1
    for fraction in ("1/4", "1"):
        images = facebench.split(drawn.manifest, "s.parquet", uniform_frac=fraction, overwrite=True)
        expected = facebench.report(
            f"out/{done.cells[0]['run']}", on=images, role="train", backbone="tiny_study_net:Net"
        )
        rows = [row for row in done.results if row["fraction"] == fraction]
        assert [row["value"] for row in rows] == [row["value"] for row in expected.results]
        assert rows[0]["overlap_left_out"] > 0


def test_shared_axes_are_compared_within_their_setting(write_study):
    top = "losses = ['cosface', 'circle']\nfractions = ['1/4']\nseeds = 1\n[split]\nexponent = [1, 2.5]"
    done = facebench.study(write_study(top, "steps = [0, 2]"), "out")
    pairs = {(row["name"], row["baseline"]) for row in done.differences}
    settings = [f"split.exponent={e} steps={s}" for e in (1, 2.5) for s in (0, 2)]
    assert pairs == {(f"circle {setting}", f"cosface {setting}") for setting in settings}
    assert {row["value"] for row in done.differences if row["train.steps"] == 0} - {None} == {0}
    untrained, trained = (
        load_file(f"out/{cell['run']}/model.safetensors")["3.weight"]
        for cell in (done.cells[0], done.cells[4])
    )
    assert not np.array_equal(untrained, trained)


def test_a_corrected_column_is_scored_again(write_study, drawn):
    facebench.prepare(drawn.manifest, "mine.parquet")
    frame, found = pd.read_parquet("mine.parquet"), []
    file = write_study(
        "losses = ['cosface']\nfractions = [1]\nseeds = 1", "steps = 1\n[tests.identities]\nby = 'side'"
    )
    for sides in (("left", "right"), ("right", "left")):
        frame["side"] = np.where(frame.identity.str[-1].astype(int) % 2, *sides)
        frame.to_parquet("mine.parquet")
        done = facebench.study(file, "out", changes={"source": "mine.parquet"})
        found.append({row["group"]: row["probes"] for row in done.results if row["metric"] == "rank1"})
    assert found[0]["side=left"] == found[1]["side=right"] != found[1]["side=left"]
    assert len(list(Path("out/cells").iterdir())) == 1

    Path("out/study.json").write_text("{")
    assert facebench.study(file, "out", changes={"source": "mine.parquet"}).results == done.results
