import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from facebench import FacebenchError, backbones
from facebench.embed import network
from facebench.embed.model import ModelOptions
from facebench.embed.opening import open_model
from facebench.manifest.store import read_manifest
from tests.builders import crops_of, save_embeddings, toy_detector, toy_recogniser


@pytest.fixture(scope="module")
def sample(drawn):
    manifest = read_manifest(drawn.manifest)
    rows, crops = manifest.table.slice(0, 21), crops_of(drawn.manifest)
    return rows, manifest.folder, np.array([crops[key] for key in rows["key"].to_pylist()])


SCALINGS = {
    None: lambda x: (x - 127.5) / 127.5,
    "imagenet": lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "raw": lambda x: x * 1.0,
}


@pytest.mark.parametrize("batch", ["n", 1, 5])
def test_onnx_inputs_and_that_no_option_meets_anothers_cache(sample, batch):
    rows, folder, crops = sample
    for seed, preprocess, bgr, flip in [
        (0, None, False, True),
        (1, None, False, True),
        (1, None, False, False),
        (1, None, True, False),
        (1, "imagenet", True, False),
        (1, "raw", True, False),
    ]:
        matrix = toy_recogniser("net.onnx", batch, seed)
        images = SCALINGS[preprocess](crops)[..., :: -1 if bgr else 1].transpose(0, 3, 1, 2)
        expected = (images + flip * images[..., ::-1]).reshape(21, -1) @ matrix
        model = open_model(Path("net.onnx"), ModelOptions(preprocess=preprocess, bgr=bgr))
        assert np.allclose(model.embed(rows, folder, flip), expected, atol=1e-4 * np.abs(expected).max())


def test_a_run_embeds_as_its_weights_do(sample, trained):
    rows, folder, crops = sample
    net = backbones.create("tiny", 128).eval()
    net.load_state_dict(load_file(trained / "model.safetensors"))
    images = torch.tensor(crops).permute(0, 3, 1, 2) / 127.5 - 1
    expected = (net(images) + net(images.flip(3))).detach().numpy()
    assert np.allclose(
        open_model(trained, ModelOptions(device="cpu")).embed(rows, folder), expected, atol=1e-3
    )


def test_only_images_that_the_cache_lacks_are_embedded(sample, monkeypatch):
    rows, folder, _ = sample
    monkeypatch.setattr(network, "SHARD_IMAGES", 5)
    toy_recogniser("net.onnx")
    model, counts = open_model(Path("net.onnx"), ModelOptions()), []
    forward = model.forward
    model.forward = lambda crops: counts.append(len(crops)) or forward(crops)
    first = model.embed(rows.slice(0, 10), folder)
    again = model.embed(rows.take([20, 9, 3, 20]), folder)
    assert sum(counts) == 2 * 11
    assert np.array_equal(again[1:3], first[[9, 3]]) and np.array_equal(again[0], again[3])

    for shard in Path(".cache").rglob("*.parquet"):
        data = shard.read_bytes()
        shard.write_bytes(data[:250] + b"rot" + data[253:])
    assert np.array_equal(model.embed(rows.slice(0, 10), folder), first)
    assert sum(counts) == 2 * 21


def test_an_interrupted_embedding_carries_on(sample, monkeypatch):
    rows, folder, crops = sample
    monkeypatch.setattr(network, "SHARD_IMAGES", 5)
    matrix, model, counts = toy_recogniser("net.onnx"), open_model(Path("net.onnx"), ModelOptions()), []
    forward = model.forward

    def interrupted(crops):
        counts.append(len(crops))
        if len(counts) == 4:
            raise KeyboardInterrupt
        return forward(crops)

    model.forward = interrupted
    with pytest.raises(KeyboardInterrupt):
        model.embed(rows, folder, flip=False)
    expected = SCALINGS[None](crops).transpose(0, 3, 1, 2).reshape(21, -1) @ matrix
    assert np.allclose(model.embed(rows, folder, flip=False), expected, atol=1e-3)
    assert counts[4:] == [5, 1]


def test_a_cache_that_cannot_be_written_stops_nothing(sample, capsys):
    Path(".cache").write_text("a file in the way")
    toy_recogniser("net.onnx")
    assert open_model(Path("net.onnx"), ModelOptions()).embed(*sample[:2]).shape == (21, 16)
    assert "not being cached" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("m.onnx", lambda path: toy_recogniser(path, side=96), "112, 112"),
        ("m.onnx", toy_detector, "a detector"),
        ("m.parquet", lambda path: save_embeddings(path, "aa", np.eye(2)), "repeated keys"),
        ("m.parquet", lambda path: save_embeddings(path, "ab", [[1.0], [1.0, 2.0]]), "one length"),
        ("m.parquet", lambda path: save_embeddings(path, "ab", ["[1]", "[2]"]), "Cannot read"),
        ("m.pt", Path.touch, "not a bare state dict"),
        ("m.pt", lambda path: torch.save({"w": torch.ones(3)}, path), "--backbone"),
        ("m.txt", Path.touch, "not a model"),
        ("bufalo_l", str, "does not exist"),
        ("folder", Path.mkdir, "not a run"),
    ],
)
def test_what_is_not_a_model(name, make, message):
    make(Path(name))
    with pytest.raises(FacebenchError, match=message):
        open_model(Path(name), ModelOptions())


def test_a_packs_recogniser_takes_the_declared_input_however_it_is_named(drawn):
    toy_recogniser("pack/net.onnx")
    tasks = {"recognition": {"file": "net.onnx", "preprocessing": "embedded"}}
    document = {"manifest_version": 2, "model_id": "pack", "license": "MODEL.LICENSE", "tasks": tasks}
    Path("pack/manifest.json").write_text(json.dumps(document))
    assert [open_model(Path(name), ModelOptions()).preprocess for name in ("pack", "pack/net.onnx")] == [
        "raw"
    ] * 2
    with pytest.raises(FacebenchError, match="no device 'banana'"):
        open_model(Path("pack/net.onnx"), ModelOptions("banana"))
