import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from insightface import model_zoo

import facebench
from facebench import FacebenchError
from facebench.embed.opening import ModelOptions, open_model
from facebench.manifest.images import ImageReader
from facebench.manifest.store import read_manifest


class Rescaling(torch.nn.Linear):
    """Starts as a graph that scales its own input does."""

    def __init__(self, dim):
        super().__init__(3, dim)

    def forward(self, x):
        return super().forward(((x - 0.1) * 2).mean((2, 3)))


class Noisy(Rescaling):
    def forward(self, x):
        return (y := super().forward(x)) + torch.rand_like(y)


@pytest.mark.parametrize("backbone", ["tiny", "iresnet18", f"{__name__}:Rescaling"])
def test_insightface_loads_it_and_gets_the_same_embeddings(drawn, backbone):
    run = facebench.train(
        drawn.split, "run", backbone=backbone, dim=8, steps=2, batch_size=4, device="cpu"
    ).run
    facebench.export(run, "model.onnx", backbone=backbone)
    manifest = read_manifest(drawn.split)
    rows = manifest.kept("test")[:5]
    ours = open_model(run, ModelOptions(backbone=backbone, precision="fp32")).embed(
        rows, manifest.folder, flip=False
    )
    bgr = [crop[:, :, ::-1].copy() for crop in ImageReader(rows, manifest.folder).crops(np.arange(5))]
    theirs = model_zoo.get_model("model.onnx", providers=["CPUExecutionProvider"]).get_feat(bgr)
    assert np.linalg.norm(theirs - ours) < 1e-4 * np.linalg.norm(ours - ours.mean(0))
    assert str(Path(torch.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def test_it_scores_as_its_run_does_and_replaces_nothing_unasked(drawn, trained, cli):
    done = subprocess.run(
        [sys.executable, "-m", "facebench", "export", trained, "-o", "model.onnx"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    rows = facebench.report(trained, "model.onnx", protocol="identities", far=0.1).results
    assert [row["value"] for row in rows[3:]] == pytest.approx([row["value"] for row in rows[:3]], abs=0.01)
    assert cli("export", trained, "-o", "model.onnx", "--json").json()["up_to_date"]

    Path("mine.onnx").write_text("mine")
    for source, output, message in [
        (trained, "mine.onnx", "--overwrite"),
        (trained, "folder", "one ONNX file"),
        (drawn.split, "x.onnx", "from a run folder"),
        (drawn.faces, "x.onnx", "not a run"),
    ]:
        assert message in cli("export", source, "-o", output).err
    assert Path("mine.onnx").read_text() == "mine"


def test_a_users_backbone_must_be_named_and_must_convert_faithfully(drawn):
    facebench.train(drawn.split, "run", backbone=f"{__name__}:Noisy", steps=0, device="cpu")
    with pytest.raises(FacebenchError, match="never imports code"):
        facebench.export("run", "model.onnx")
    with pytest.raises(FacebenchError, match="other embeddings"):
        facebench.export("run", "model.onnx", backbone=f"{__name__}:Noisy")
    assert not Path("model.onnx").exists()
