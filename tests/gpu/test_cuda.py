"""The CUDA path, against the CPU's. `FACEBENCH_TEST_DEVICE=cpu` runs these tests' own logic without a GPU."""

import copy
import os
from functools import partial
from pathlib import Path

import pytest
import torch

import facebench
from facebench import losses
from facebench.training import batches
from facebench.training.launch import launch
from tests.builders import start_and_wait
from tests.losses.test_sharding import compare

DEVICE = os.environ.get("FACEBENCH_TEST_DEVICE", "cuda")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"),
]
several = pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.device_count() < 2, reason="needs two GPUs")
CASES = [(name, {}) for name in losses.LOSSES]
CASES += [("adacm", {"broadface": 64}), ("circle", {"reweight": "sqrt"})]


def gradients(loss, device, dtype, mixed=None):
    loss = copy.deepcopy(loss).to(device, dtype)
    for step in range(2):
        faces = 4 * torch.randn(32, 64, generator=torch.Generator().manual_seed(step))
        faces = faces.to(device, dtype).requires_grad_()
        loss.zero_grad()
        with torch.autocast(device, mixed, enabled=bool(mixed)):
            value = loss(faces, torch.arange(32, device=device) // 2 * 60)
        value.backward()
        loss.after_step()
    return [
        tensor.detach().cpu().double() for tensor in (value, faces.grad, *(p.grad for p in loss.parameters()))
    ]


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_losses_equal_the_cpus_in_float64(name, options):
    torch.manual_seed(0)
    loss = losses.create(name, torch.arange(1000) % 20 + 1, 64, **options)
    expected = gradients(loss, "cpu", torch.float64)
    for mixed, tolerance in ((None, 1e-3), (torch.float16, 0.1), (torch.bfloat16, 0.2)):
        for found, wanted in zip(gradients(loss, DEVICE, torch.float32, mixed), expected, strict=True):
            assert (found - wanted).norm() <= tolerance * wanted.norm() + 1e-6


def tar(run, **options):
    rows = facebench.report(run, protocol="identities", far=0.1, **options).results
    return next(row["value"] for row in rows if row["metric"] == "tar")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "fp16", "sample_rate": 0.9},
        {"compile": True, "broadface": 64},
        {"workers": 2},
        pytest.param({"devices": 2, "broadface": 64}, marks=several),
        pytest.param({"devices": 2, "precision": "fp16", "sample_rate": 0.9, "compile": True}, marks=several),
    ],
    ids=str,
)
def test_training_learns_and_scores_as_on_the_cpu(drawn, monkeypatch, options):
    if "workers" in options:
        monkeypatch.setattr(batches, "MAX_CACHE_BYTES", 0)
    recipe = {"preset": "cpu", "batch_size": 32, "device": DEVICE}
    untrained = facebench.train(drawn.split, "untrained", epochs=0, **recipe)
    run = facebench.train(drawn.split, "run", epochs=10, **recipe, **options)
    assert tar(run, device=DEVICE) > tar(untrained, device=DEVICE) + 0.1
    assert tar(run, device=DEVICE) == pytest.approx(tar(run, device="cpu"), abs=0.02)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_sharded_losses_equal_one_gpus():
    assert launch(partial(compare, kind="cuda"), 2) == [[], []]


def test_a_checkpoint_carries_on(drawn):
    options = {"preset": "cpu", "batch_size": 32, "epochs": 10, "broadface": 64, "device": DEVICE}
    flags = [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]
    process = start_and_wait(
        ["train", drawn.split, "-o", "run", *flags], Path("run/checkpoint.safetensors").exists
    )
    process.kill()
    process.communicate()
    resumed, whole = (facebench.train(drawn.split, name, **options) for name in ("run", "whole"))
    assert not resumed.up_to_date and resumed.final_loss == pytest.approx(whole.final_loss, abs=3)


def test_a_study_runs_an_iresnet_on_every_gpu(drawn, tmp_path):
    (file := tmp_path / "s.toml").write_text(
        f"source = '{drawn.manifest}'\nlosses = ['arcface']\nfractions = [1]\nseeds = 2\n"
        "tests.heldout = false\nsplit.test_identities = 2\n"
        "[train]\npreset = 'arcface'\nbackbone = 'iresnet18'\nsteps = 1\nbatch_size = 4"
    )
    done = facebench.study(file, "out", device=DEVICE)
    assert [cell["status"] for cell in done.cells] == [
        "done"
    ] * 2 and f"on {DEVICE.upper()} in" in done.method
