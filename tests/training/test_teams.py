import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import facebench
from tests.builders import save_noise, start_and_wait
from tests.processes import assert_no_orphans, working_here

NET = """
from torch import nn


class Net(nn.Sequential):
    def __init__(self, dim):
        super().__init__(nn.AvgPool2d(16), nn.Flatten(), nn.Linear(147, dim))
"""
# With no batch norm and no augmentation, the number of processes changes nothing but rounding.
OPTIONS = {"backbone": "team_net:Net", "dim": 8, "augment": "none", "precision": "fp32", "device": "cpu"}
OPTIONS |= {"batch_size": 14, "optimizer": "sgd", "lr": 1e-5}


@pytest.fixture(autouse=True)
def net():
    Path("team_net.py").write_text(NET)


def flags(options):
    return [str(word) for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]


def assert_alike(run, other):
    found, expected = (load_file(f"{folder}/checkpoint.safetensors") for folder in (run, other))
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-3)


def test_three_processes_train_what_one_does(drawn):
    options = OPTIONS | {
        "steps": 12,
        "accumulate": 2,
        "broadface": 20,
        "validate": "heldout",
    }
    shared = facebench.train(drawn.split, "three", devices=3, **options)
    alone = facebench.train(drawn.split, "one", **options)
    assert_alike("three", "one")
    assert shared.final_loss == pytest.approx(alone.final_loss, 1e-4) and shared.validation
    untrained = facebench.train(drawn.split, "none", **OPTIONS, steps=0).run
    assert not torch.allclose(
        *(load_file(f"{run}/model.safetensors")["2.weight"] for run in ("three", untrained)), atol=2e-5
    )
    torch.testing.assert_close(
        *(load_file(f"{run}/model.safetensors") for run in ("three", "one")), rtol=0, atol=1e-6
    )


def test_a_torchrun_training_carries_on_in_one_process(drawn):
    options = OPTIONS | {"steps": 300, "loss": "cosface"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "facebench", "train", str(drawn.split), *flags(options)]
    process = subprocess.Popen(
        [*command, "-o", "run"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while not Path("run/checkpoint.safetensors").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.terminate()
    said = process.communicate(timeout=60)[1]
    assert said.count("in 2 processes") == said.count("with a checkpoint") == 1
    assert_no_orphans()
    facebench.train(drawn.split, "run", **options)
    facebench.train(drawn.split, "one", **options)
    assert_alike("run", "one")
    steps = [json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps)) and steps[-1] == 300


@pytest.mark.skipif(sys.platform != "linux", reason="finds the processes in /proc")
def test_a_team_outlives_a_death_and_a_stop(drawn):
    options = {"steps": 60, "batch_size": 8, "devices": 2, "device": "cpu", "dim": 8, "optimizer": "adam"}
    options |= {"sample_rate": 0.5, "clip": 5.0}
    arguments = ["train", drawn.split, "-o", "run", *flags(options)]
    process = start_and_wait(arguments, Path("run/checkpoint.safetensors").exists)
    os.kill(max(working_here("loky")), signal.SIGKILL)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "process died" in said and "Traceback" not in said
    assert_no_orphans()

    before = Path("run/checkpoint.safetensors").stat().st_mtime_ns
    process = start_and_wait(
        arguments, lambda: Path("run/checkpoint.safetensors").stat().st_mtime_ns > before
    )
    process.terminate()
    said = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM and "with a checkpoint" in said and "Traceback" not in said
    assert not working_here("loky")
    assert facebench.train(drawn.split, "run", **options | {"devices": 1}).steps == 60


def test_one_processs_bad_image_is_the_one_message(cli):
    for n in range(20):
        save_noise(f"faces/{n % 2}/{n:02d}.bmp", seed=n)
    manifest = facebench.prepare("faces", aligned=True).manifest
    save_noise("faces/1/19.bmp", seed=99)
    failed = cli("train", manifest, "--devices", 2, *flags(OPTIONS | {"batch_size": 4, "epochs": 1}))
    assert failed.code == 2 and "1/19.bmp" in failed.err and "has changed" in failed.err
    assert_no_orphans("loky.backend.popen")
