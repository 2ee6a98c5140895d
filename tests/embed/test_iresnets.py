"""IResNets in each form that users have them, in fp32 and in bf16."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import facebench
from facebench import FacebenchError, backbones
from facebench.embed.model import ModelOptions
from facebench.embed.opening import open_model
from facebench.manifest.store import read_manifest
from facebench.runtime.devices import cpu_has_bf16
from tests.builders import crops_of, toy_detector, toy_recogniser
from tests.oracles import unit

needs_bf16 = pytest.mark.skipif(not cpu_has_bf16(), reason="this CPU has no bf16")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class OwnScaling(torch.nn.Module):
    """As the models converted from mxnet, which take raw pixels."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, pixels):
        return self.net((pixels - 127.5) * (1 / 127.5))


@pytest.fixture(scope="module")
def iresnet(drawn, tmp_path_factory):
    folder, manifest = tmp_path_factory.mktemp("iresnet"), read_manifest(drawn.manifest)
    rows, crops = manifest.table.take(np.arange(11) * 30), crops_of(drawn.manifest)
    pixels = torch.tensor(np.array([crops[key] for key in rows["key"].to_pylist()])).permute(0, 3, 1, 2)
    images = pixels / 127.5 - 1
    torch.manual_seed(0)
    net = backbones.create("iresnet18", 32).requires_grad_(False)
    for layer in net.modules():  # so that no layer is near the identity, and skipping one would show
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d):
            layer.momentum = 1
            layer.weight.uniform_(0.3, 1), layer.bias.normal_(0, 0.2)
        if isinstance(layer, torch.nn.PReLU):
            layer.weight.uniform_(0.1, 0.6)
    net.train()(images)
    net.eval()
    torch.save({f"module.{name}": value for name, value in net.state_dict().items()}, folder / "model.pt")
    for name, module, fold in (("folded", net, True), ("raw", OwnScaling(net).eval(), False)):
        torch.onnx.export(
            module,
            images[:1],
            folder / f"{name}.onnx",
            dynamo=False,
            do_constant_folding=fold,
            input_names=["x"],
            dynamic_axes={"x": {0: "n"}},
        )
    return folder, rows, manifest.folder, unit(net(images))


def embedded(path, iresnet, rows=slice(None), **options):
    model = open_model(Path(path), ModelOptions(device="cpu", **options))
    return unit(model.embed(iresnet[1][rows], iresnet[2], flip=False)), model.describe(False)


@pytest.mark.parametrize("file", ["model.pt", "folded.onnx", "raw.onnx"])
def test_each_form_embeds_as_torch_does(iresnet, file):
    options = {"preprocess": "raw"} if file == "raw.onnx" else {}
    quick, about_quick = embedded(iresnet[0] / file, iresnet, **options)
    exact, about_exact = embedded(iresnet[0] / file, iresnet, precision="fp32", **options)
    assert np.abs(exact - iresnet[3]).max() < 1e-4 and about_exact["precision"] == "fp32"
    assert (quick * iresnet[3]).sum(1).min() > 0.999
    assert about_quick["precision"] == ("bf16" if cpu_has_bf16() else "fp32")


@needs_bf16
def test_an_embedding_does_not_depend_on_its_batch(iresnet):
    together = embedded(iresnet[0] / "model.pt", iresnet)[0]
    for part in (slice(2, 5), slice(3, 11)):
        shutil.rmtree(".cache")
        apart, about = embedded(iresnet[0] / "model.pt", iresnet, part)
        assert about["precision"] == "bf16" and np.abs(apart - together[part]).max() < 1e-5


@needs_bf16
def test_a_graph_that_only_looks_like_an_iresnet_runs_as_it_is(iresnet):
    model = onnx.load(iresnet[0] / "folded.onnx")
    conv = [node for node in model.graph.node if node.op_type == "Conv"][-2]
    next(a for a in conv.attribute if a.name == "pads").ints[:] = [2, 2, 0, 0]
    onnx.save(model, "shifted.onnx")
    found, about = embedded("shifted.onnx", iresnet)
    shutil.rmtree(".cache")
    assert about["precision"] == "fp32"
    assert np.array_equal(found, embedded("shifted.onnx", iresnet, precision="fp32")[0])


def test_changed_weights_under_the_same_name_meet_no_stale_cache(iresnet):
    weights = torch.load(iresnet[0] / "model.pt")
    torch.save(weights, "model.pt")
    before, stat = embedded("model.pt", iresnet)[0], Path("model.pt").stat()
    for name in ("weight", "bias"):
        weights[f"module.features.{name}"] *= -1
    torch.save(weights, "model.pt")
    assert Path("model.pt").stat().st_size == stat.st_size
    assert np.allclose(embedded("model.pt", iresnet)[0], -before, atol=1e-6)


def test_a_pack_by_name_or_folder_gives_its_recogniser(drawn, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    pack = tmp_path / ".insightface/models/buffalo_l"
    toy_detector(pack / "det.onnx")
    toy_recogniser(pack / "genderage.onnx", side=96)
    toy_recogniser(pack / "w600k.onnx")
    rows = facebench.report("buffalo_l", pack, pack / "w600k.onnx", on=drawn.split, preprocess="arcface")
    rank1 = rows.to_pandas().query("metric == 'rank1'")
    assert len(rank1) == 3 and rank1.value.nunique() == rank1.model_hash.nunique() == 1
    toy_recogniser(pack / "second.onnx", seed=1)
    with pytest.raises(FacebenchError, match=r"second\.onnx, w600k\.onnx"):
        facebench.report("buffalo_l", on=drawn.split)
