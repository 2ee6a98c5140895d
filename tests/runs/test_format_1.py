"""format_1/ holds a run as facebench 0.2.0 wrote it, part-way and at its end, with its tensors as JSON."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import facebench
from tests.runs.format_1 import tiny

WRITTEN = Path(__file__).parent / "format_1"


def read_tensors(name):
    stored = json.loads((WRITTEN / name).read_text())
    return {key: torch.tensor(value) for key, value in stored["tensors"].items()}, stored["facts"]


def old_run(record, tensors, file):
    tiny.write_images()
    Path("run").mkdir()
    facebench.prepare("faces", "run/manifest.parquet", aligned=True)
    shutil.copy(WRITTEN / record, "run/run.json")
    shutil.copy(WRITTEN / "metrics.jsonl", "run")
    weights, facts = read_tensors(tensors)
    save_file(weights, f"run/{file}", {"facts": json.dumps(facts)})
    return facebench.prepare("faces", "m.parquet", aligned=True)


def test_an_unfinished_run_carries_on_to_the_same_weights():
    manifest = old_run("run-unfinished.json", "checkpoint-step-3.json", "checkpoint.safetensors")
    facebench.train(manifest, "run", **tiny.OPTIONS)
    torch.testing.assert_close(load_file("run/model.safetensors"), read_tensors("model.json")[0])
    assert Path("run/metrics.jsonl").read_text().startswith((WRITTEN / "metrics.jsonl").read_text())


def test_a_finished_run_is_up_to_date_and_can_be_scored():
    manifest = old_run("run-finished.json", "model.json", "model.safetensors")
    assert facebench.train(manifest, "run", **tiny.OPTIONS).up_to_date
    with pytest.raises(facebench.FacebenchError, match="broadface was 0, now 8"):
        facebench.train(manifest, "run", broadface=8, **tiny.OPTIONS)
    scored = facebench.report("run", backbone=tiny.OPTIONS["backbone"], allow_overlap=True)
    assert scored.results[0]["overlap_kept"] == 12
