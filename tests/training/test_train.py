import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import facebench
from facebench import FacebenchError, losses
from facebench.training import batches
from tests.builders import save_noise, start_and_wait

QUICK = {"batch_size": 16, "dim": 16, "device": "cpu"}


def log_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def assert_same_weights(first, second):
    a, b = (load_file(Path(run, "checkpoint.safetensors")) for run in (first, second))
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.mark.parametrize("options", [*({"loss": name} for name in losses.LOSSES), {"broadface": 96}], ids=str)
def test_every_loss_learns_to_tell_new_people_apart(drawn, options):
    options = options | {"batch_size": 32, "device": "cpu"}
    runs = [facebench.train(drawn.split, f"run{epochs}", epochs=epochs, **options) for epochs in (0, 10)]
    rows = facebench.report(runs, protocol="identities", far=0.1).results
    untrained, learned = (row["value"] for row in rows if row["metric"] == "tar")
    assert learned > untrained + 0.1


@pytest.mark.parametrize(
    ("stop", "options"),
    [
        (signal.SIGKILL, {}),
        (signal.SIGINT, {"optimizer": "sgd", "clip": 5.0, "loss": "softmax"}),
        (signal.SIGTERM, {"optimizer": "adam", "precision": "fp32"}),
        (signal.SIGKILL, {"broadface": 40, "broadface_warmup": 0, "sample_rate": 0.9, "sampler": "sqrt"}),
        (signal.SIGTERM, {"loss": "curricularface", "broadface": 40, "accumulate": 2, "validate": "heldout"}),
    ],
)
def test_a_stopped_run_carries_on_bit_for_bit(drawn, stop, options):
    options = QUICK | options | {"steps": 120}
    flags = [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]
    process = start_and_wait(
        ["train", drawn.split, "-o", "run", *flags], Path("run/checkpoint.safetensors").exists
    )
    process.send_signal(stop)
    _, err = process.communicate(timeout=60)
    assert process.returncode != 0 and "Traceback" not in err
    assert ("with a checkpoint" in err) == (stop != signal.SIGKILL)
    with pytest.raises(FacebenchError, match="not finished"):
        facebench.report("run")
    with pytest.raises(FacebenchError, match="seed was 0, now 1"):
        facebench.train(drawn.split, "run", seed=1, **options)

    facebench.train(drawn.split, "run", **options)
    facebench.train(drawn.split, "whole", **options)
    assert_same_weights("run", "whole")
    steps = [line["step"] for line in log_of("run")]
    assert steps == sorted(set(steps)) and steps[-1] == 120


def test_the_seed_decides_the_result_and_the_loader_does_not(drawn, monkeypatch):
    state = torch.get_rng_state()
    facebench.train(drawn.split, "cached", steps=12, **QUICK)
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(batches, "MAX_CACHE_BYTES", 0)
    facebench.train(drawn.split, "streamed", steps=12, workers=2, **QUICK)
    assert_same_weights("cached", "streamed")
    facebench.train(drawn.split, "other", steps=12, seed=np.int64(1), **QUICK)
    assert log_of("other")[-1]["loss"] != log_of("cached")[-1]["loss"]


def test_a_finished_run_is_left_alone(drawn):
    facebench.train(drawn.split, "run", steps=2, **QUICK)
    before = {path: path.stat().st_mtime_ns for path in Path("run").iterdir()}
    assert facebench.train(drawn.split, "run", steps=2, **QUICK).up_to_date
    with pytest.raises(FacebenchError, match="different manifest"):
        facebench.train(drawn.manifest, "run", steps=2, **QUICK)
    with pytest.raises(FacebenchError, match="holds other files"):
        facebench.train(drawn.split, ".", steps=2, **QUICK)
    assert {path: path.stat().st_mtime_ns for path in Path("run").iterdir()} == before


def test_only_train_rows_are_trained_on(drawn, trained):
    split = pd.read_parquet(drawn.split)
    classes = pd.read_parquet(trained / "classes.parquet").set_index("identity")
    assert classes.images.to_dict() == split[split.role == "train"].identity.value_counts().to_dict()
    assert classes.margin.corr(classes.images, method="spearman") < -0.5


def test_an_unsplit_manifest_with_numeric_names_and_less_than_a_batch():
    for name, count in {"1": 1, "10": 3, "2": 2}.items():
        for n in range(count):
            save_noise(f"faces/{name}/{n}.png", seed=int(name) * 9 + n)
    Path("faces/2/bad.png").write_text("dropped")
    run = facebench.train(facebench.prepare("faces", aligned=True), epochs=2, device="cpu")
    classes = pd.read_parquet("runs/faces-adacm/classes.parquet")
    assert dict(zip(classes.identity, classes.images, strict=True)) == {"1": 1, "10": 3, "2": 2}
    assert run.steps == 2


@pytest.mark.parametrize("preset", ["paper", "arcface"])
def test_the_large_presets_run(drawn, preset):
    run = facebench.train(drawn.split, "run", preset=preset, backbone="mobilefacenet", steps=2, **QUICK)
    assert run.config["optimizer"] == {"paper": "adam", "arcface": "sgd"}[preset]
    assert log_of("run")[-1]["step"] == 2


def test_fp16_with_loss_scaling_and_clipping(drawn):
    options = QUICK | {"batch_size": 2, "steps": 3, "precision": "fp16", "clip": 5.0}
    assert abs(facebench.train(drawn.split, "run", **options).final_loss) < 200


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(drawn):
    Path("doomed.py").write_text(
        "from facebench.losses.cosface import CosFace\n"
        "class Loss(CosFace):\n"
        "    steps = 0\n"
        "    def after_step(self):\n"
        "        self.steps += 1\n"
        "        if self.steps == 25:\n"
        "            self.scale = float('nan')\n"
    )
    with pytest.raises(FacebenchError, match=r"NaN .* last good checkpoint"):
        facebench.train(drawn.split, "run", loss="doomed:Loss", steps=60, **QUICK)
    assert all(tensor.isfinite().all() for tensor in load_file("run/checkpoint.safetensors").values())
    assert not Path("run/model.safetensors").exists()


def test_a_users_backbone_is_imported_only_when_the_user_names_it(drawn):
    Path("own_net.py").write_text(
        "from torch import nn\n"
        "def Net(dim):\n"
        "    return nn.Sequential(nn.AvgPool2d(14), nn.Flatten(), nn.Linear(192, dim))\n"
    )
    facebench.train(drawn.split, "run", backbone="own_net:Net", steps=2, **QUICK)
    with pytest.raises(FacebenchError, match="never imports code"):
        facebench.report("run")
    assert facebench.report("run", backbone="own_net:Net").results[0]["value"] > 0


def test_a_backbone_that_ignores_dim_is_named(drawn):
    with pytest.raises(
        FacebenchError, match=r"must give \(batch, 16\) embeddings, and gives \(2, 3, 112, 112\)"
    ):
        facebench.train(drawn.split, backbone="torch.nn:Identity", **QUICK)


def test_an_image_that_changed_is_one_message_even_from_a_loader_process(monkeypatch):
    for n in range(20):
        save_noise(f"faces/{n % 2}/{n:02d}.bmp", seed=n)
    manifest = facebench.prepare("faces", aligned=True)
    save_noise("faces/1/19.bmp", seed=99)
    monkeypatch.setattr(batches, "MAX_CACHE_BYTES", 0)
    with pytest.raises(FacebenchError, match=r"^The image 1/19.bmp .* has changed"):
        facebench.train(manifest, batch_size=4, epochs=1, workers=1, device="cpu")
