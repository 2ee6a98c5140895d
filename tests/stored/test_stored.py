"""What each version wrote must open, whole. The faces are drawn; write.py made the folders."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import facebench
from tests.stored.write import TRAINING

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name, autouse=True)
def version(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return request.param.name


def cell_files():
    return {path: path.read_bytes() for path in Path("study/cells").rglob("*") if path.is_file()}


def test_the_manifests_are_whole_and_split_as_they_did():
    for name in ("faces.parquet", "quarter.parquet"):
        frame, found = pd.read_parquet(name), facebench.inspect(name, check="all")
        assert found.content_hash == frame.attrs["facebench"]["content_hash"]
        assert found.check.unchanged == len(frame) > 10
    again = facebench.split("faces.parquet", "again.parquet", uniform_frac="1/4", per_identity=2)
    assert again.content_hash == found.content_hash


def test_the_run_is_finished_and_scores_as_it_did():
    assert facebench.train("quarter.parquet", "run", **TRAINING).up_to_date
    stored = json.loads(Path("results.json").read_text())["results"]
    scored = facebench.report("run", backbone=TRAINING["backbone"], far=0.2, device="cpu").results
    for now, then in zip(scored, stored, strict=True):
        assert {name: now[name] for name in then} == pytest.approx(then, abs=1e-5)


@pytest.mark.parametrize("record_lost", [False, True])
def test_the_study_trains_nothing_and_gives_its_tables_again(record_lost):
    stored, cells = json.loads(Path("study/study.json").read_text()), cell_files()
    if record_lost:
        Path("study/study.json").rename("study/.lock")
    study = facebench.study("study.toml", "study", device="cpu")
    assert cell_files() == cells and Path("study/study.html").exists()
    assert (study.results, study.method) == (stored["results"], stored["method"])
    for name in ("summary", "differences"):
        assert getattr(study, name) == [pytest.approx(row) for row in stored[name]]


def test_an_added_loss_is_trained_as_the_others_were(version):
    facebench.study("study.toml", "study", changes={"losses": ["circle"], "seeds": 1}, device="cpu")
    records = [json.loads(path.read_text()) for path in Path("study").glob("cells/*/run/run.json")]
    assert len(records) == 5 and len({record["config"]["weight_decay"] for record in records}) == 1
    assert facebench.study("study.toml", "study", dry_run=True, device="cpu").begun_by == version
