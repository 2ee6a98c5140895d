import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import facebench
from facebench import FacebenchError


def arcface_torch_weights(dim):
    """An IResNet-18's state dict, from the names and shapes that arcface_torch documents."""
    shapes = {
        "conv1.weight": (64, 3, 3, 3),
        "prelu.weight": (64,),
        "fc.weight": (dim, 25088),
        "fc.bias": (dim,),
    }
    norms, inputs = {"bn1": 64, "bn2": 512, "features": dim}, 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        shapes[f"layer{stage}.0.downsample.0.weight"] = (width, inputs, 1, 1)
        norms[f"layer{stage}.0.downsample.1"] = width
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            shapes[f"{block}.conv1.weight"], shapes[f"{block}.prelu.weight"] = (width, inputs, 3, 3), (width,)
            shapes[f"{block}.conv2.weight"] = (width, width, 3, 3)
            norms |= {f"{block}.bn1": inputs, f"{block}.bn2": width, f"{block}.bn3": width}
            inputs = width
    for name, width in norms.items():
        shapes |= {f"{name}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}
    return {name: torch.rand(shape) / 100 for name, shape in shapes.items()}


@pytest.mark.parametrize("prefix", ["", "module."])
def test_arcface_torchs_file_settles_the_backbone(drawn, prefix):
    weights = arcface_torch_weights(8)
    torch.save({prefix + name: value for name, value in weights.items()}, "model.pt")
    run = facebench.train(drawn.split, "run", init="model.pt", steps=0, device="cpu")
    assert (run.config["backbone"], run.config["dim"]) == ("iresnet18", 8)
    stored = load_file("run/model.safetensors")
    assert all(torch.equal(stored[name], value) for name, value in weights.items())
    with pytest.raises(FacebenchError, match=r"fc.weight is \(8, 25088\), not \(9, 25088\)"):
        facebench.train(drawn.split, "other", init="model.pt", dim=9, device="cpu")


@pytest.mark.parametrize("inside", ["", "model.safetensors"])
def test_what_the_first_weights_were_trained_on_stays_out_of_the_test(drawn, trained, inside):
    other = facebench.split(drawn.manifest, "other.parquet", per_identity=5, seed=5)
    facebench.train(other, "second", init=trained / inside, steps=0, device="cpu")
    torch.testing.assert_close(
        load_file("second/model.safetensors"), load_file(trained / "model.safetensors")
    )
    facebench.train(other, "third", init="second", steps=1, device="cpu")

    first, later = pd.read_parquet(drawn.split), pd.read_parquet(other)
    leaked = set(first.key[first.role == "train"]) & set(later.key[later.role == "test"])
    for run in ("second", "third"):
        assert facebench.report(run, protocol="identities").results[0]["overlap_left_out"] == len(leaked) > 0
    with pytest.raises(FacebenchError, match="init was"):
        facebench.train(other, "second", steps=0, device="cpu")


def test_a_report_says_when_the_first_weights_past_is_unknown(drawn, trained):
    shutil.copy(trained / "model.safetensors", "w.safetensors")
    facebench.train(drawn.split, "second", init="w.safetensors", steps=0, device="cpu")
    facebench.train(drawn.split, "third", init="second", steps=0, device="cpu")
    notes = facebench.report("second", "third", trained).notes
    assert [note.split()[0] for note in notes if "not known" in note] == ["second", "third"]
    with pytest.raises(FacebenchError, match="Give the same --init"):
        facebench.train(drawn.split, "second", init=trained, steps=0, device="cpu")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [{"weight": Payload()}, {"state_dict": {}}, [1]])
def test_only_tensors_are_loaded(drawn, content):
    torch.save(content, "model.pt")
    with pytest.raises(FacebenchError, match="not a bare state dict"):
        facebench.train(drawn.split, init="model.pt")
    assert not Path("ran").exists()
