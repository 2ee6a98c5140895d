"""Samplers, accumulation, sampled classes, validation and logs, through `train`."""

import json
import os
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import facebench
from facebench import FacebenchError
from facebench.embed.torch_model import TorchModel
from facebench.training import batches
from tests.builders import save_noise
from tests.training.test_train import QUICK, assert_same_weights, log_of


def plain_net(dim):
    """Without batch normalisation, which sees the parts of a batch apart."""
    return torch.nn.Sequential(torch.nn.AvgPool2d(14), torch.nn.Flatten(), torch.nn.Linear(192, dim))


@pytest.mark.parametrize(
    "options", [{"loss": "adacm"}, {"loss": "adaface", "broadface": 24, "reweight": "sqrt"}]
)
def test_accumulation_gives_the_weights_of_whole_batches(drawn, options):
    options = QUICK | options | {"backbone": f"{__name__}:plain_net", "precision": "fp32", "steps": 6}
    for parts in (1, 4):
        facebench.train(drawn.split, f"run{parts}", accumulate=parts, optimizer="sgd", lr=1e-4, **options)
    whole, parted = (load_file(f"run{parts}/checkpoint.safetensors") for parts in (1, 4))
    torch.testing.assert_close(parted, whole, rtol=1e-3, atol=1e-3)
    assert log_of("run4")[-1]["loss"] == pytest.approx(log_of("run1")[-1]["loss"], 1e-4)


@pytest.mark.parametrize("sampler", ["instance", "sqrt", "balanced", "pk"])
def test_the_exposure_that_is_reported_is_what_the_loop_was_given(drawn, cli, monkeypatch, sampler):
    seen, fetch = [], batches.Crops.__getitem__
    monkeypatch.setattr(batches.Crops, "__getitem__", lambda *a: seen.append(fetch(*a)) or seen[-1])
    done = cli("train", drawn.split, "-o", "run", "--sampler", sampler, "--epochs", 2, "--batch-size", 16)
    classes = pd.read_parquet("run/classes.parquet")
    labels = torch.cat([labels for _, labels in seen[1:]])  # the first only sizes the job
    assert classes.draws.tolist() == labels.bincount(minlength=len(classes)).tolist()
    assert len(labels) == 2 * (classes.images.sum() // 16) * 16
    assert f"{classes.draws[classes.images == classes.images.max()].mean():.1f} at size" in " ".join(
        done.out.split()
    )


def test_margins_come_from_the_counts_where_a_sampler_hides_them(drawn):
    facebench.train(drawn.split, "run", sampler="balanced", steps=2, **QUICK)
    classes = pd.read_parquet("run/classes.parquet")
    assert classes.margin.corr(classes.images, method="spearman") == pytest.approx(-1)
    asked = facebench.train(
        drawn.split, sampler="balanced", steps=0, loss_options={"margins": "learned"}, **QUICK
    )
    assert asked.config["loss_options"]["margins"] == "learned"


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "muon"])
def test_the_trainer_leaves_unsampled_classes_alone(drawn, optimizer):
    options = QUICK | {"batch_size": 4, "sample_rate": 0.2, "optimizer": optimizer, "lr": 0.01, "clip": 5}
    for steps in (1, 2):
        facebench.train(drawn.split, f"run{steps}", steps=steps, schedule="constant", warmup=0, **options)
    before, after = (load_file(f"run{steps}/checkpoint.safetensors")["loss.weight"] for steps in (1, 2))
    assert (before != after).any(1).sum() == round(0.2 * len(before))


def test_fp16_with_sampled_classes_and_a_skipped_first_step(drawn):
    options = QUICK | {"backbone": f"{__name__}:plain_net", "batch_size": 4, "precision": "fp16", "lr": 1e-4}
    for steps in (1, 30):
        facebench.train(drawn.split, f"run{steps}", steps=steps, optimizer="sgd", sample_rate=0.5, **options)
    skipped, later = (load_file(f"run{steps}/checkpoint.safetensors") for steps in (1, 30))
    momenta = [name for name in skipped if "momentum" in name]
    assert momenta and not any(skipped[name].any() for name in momenta)
    assert all(later[name].any() for name in momenta)


def test_validation_equals_the_report_and_changes_nothing(drawn):
    watched = facebench.train(drawn.split, "watched", steps=7, validate_every=3, tensorboard=True, **QUICK)
    facebench.train(drawn.split, "plain", steps=7, **QUICK)
    assert_same_weights("watched", "plain")
    assert watched.final_loss == pytest.approx(log_of("plain")[-1]["loss"]) and len(log_of("plain")) == 1
    lines = [line for line in log_of("watched") if "validation" in line]
    assert [line["step"] for line in lines] == [3, 6, 7] and lines[-1]["validation"] == watched.validation
    rows = [row for row in facebench.report("watched").results if row["protocol"] == "heldout"]
    assert list(watched.validation.values()) == [row["value"] for row in rows]

    board = EventAccumulator("watched/tensorboard").Reload()
    plotted = {point.step: point.value for point in board.Scalars("validation/heldout/all/rank1")}
    assert plotted == pytest.approx({line["step"]: line["validation"]["heldout/all/rank1"] for line in lines})
    assert [p.value for p in board.Scalars("train/loss")] == pytest.approx(
        [s["loss"] for s in log_of("watched")]
    )


@pytest.fixture
def strangers():
    for n in range(40):
        save_noise(f"others/{n // 2}/{n}.bmp", seed=n)
    manifest = facebench.prepare("others", "others.parquet", aligned=True)
    facebench.export(manifest, "pairs.txt")
    return manifest


def test_validation_on_other_people(drawn, strangers):
    run = facebench.train(
        drawn.split, steps=1, validate=["identities", "pairs=pairs.txt"], validate_on=strangers, **QUICK
    )
    assert {"identities/all/rank1", "pairs/all/accuracy"} <= run.validation.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validate": "pairs=nowhere.txt", "validate_on": "others.parquet"}, "nowhere.txt"),
        ({"validate_on": "nowhere.parquet"}, "nowhere.parquet"),
        ({"validate_on": "others.parquet"}, "Cannot read the image 3/7.bmp"),
        ({"validate": "identities"}, "test rows stay unseen"),
        ({"validate": "lfw"}, "Unknown protocol"),
    ],
)
def test_a_benchmark_that_cannot_be_scored_fails_before_the_first_step(drawn, strangers, options, message):
    Path("others/3/7.bmp").unlink()
    with pytest.raises(FacebenchError, match=message):
        facebench.train(drawn.split, "run", **options, **QUICK)
    assert not Path("run").exists()


def test_a_sibling_split_cannot_show_the_test_rows(drawn):
    sibling = facebench.split(drawn.manifest, "sibling.parquet", uniform_frac=1, per_identity=5)
    with pytest.raises(FacebenchError, match="test rows stay unseen"):
        facebench.train(drawn.split, validate_on=sibling, **QUICK)


def test_the_queue_is_in_the_checkpoint(drawn):
    run = facebench.train(drawn.split, steps=10, broadface=200, broadface_warmup=0.3, **QUICK)
    assert run.run.name == "quarter-adacm-broadface"
    assert load_file(run.run / "checkpoint.safetensors")["loss.embeddings"].any(1).sum() == 7 * 16
    assert json.loads((run.run / "run.json").read_text())["config"]["broadface"] == 200


def test_a_validation_gives_way_to_a_stop_and_the_last_is_made_up(drawn, monkeypatch):
    forward = TorchModel.forward

    def interrupted(self, crops):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        return forward(self, crops)

    options = {"steps": 2, "batch_size": 16, "validate": "heldout", "device": "cpu"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TorchModel, "forward", interrupted)
        facebench.train(drawn.split, "run", **options)
    assert "validation" not in log_of("run")[-1] and Path("run/checkpoint.safetensors").exists()
    resumed, whole = (facebench.train(drawn.split, name, **options) for name in ("run", "whole"))
    assert resumed.validation == whole.validation
