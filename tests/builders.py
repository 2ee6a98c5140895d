"""Small inputs for tests: manifests, ONNX graphs and killable commands."""

import hashlib
import io
import subprocess
import sys
import time
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from facebench.manifest.store import write_manifest

LINEAGE = {"command": "test", "options": {}, "inputs": "", "parent_hash": None, "alignment": "arcface-112"}


def counts_manifest(path, counts, order=None, same_image=()):
    """Person i has counts[i] rows, which point at no real bytes. `same_image` pairs keys that are copies."""
    keys = [f"p{person}/{n}.jpg" for person, count in enumerate(counts) for n in range(count)]
    keys = keys if order is None else [keys[i] for i in order]
    original = dict(same_image)
    table = {
        "key": keys,
        "identity": [key.split("/")[0] for key in keys],
        "file": ["none.pack"] * len(keys),
        "offset": [0] * len(keys),
        "length": [1] * len(keys),
        "digest": [hashlib.md5(original.get(key, key).encode()).digest() for key in keys],
    }
    return write_manifest(Path(path), pa.table(table), LINEAGE).path


def crops_of(manifest):
    """Key -> pixels of each kept row, read as any other program would."""
    crops, read = {}, lru_cache(1)(Path.read_bytes)
    for row in pd.read_parquet(manifest).query("dropped.isna()").itertuples():
        data = read(Path(manifest).parent / row.file)[int(row.offset) : int(row.offset + row.length)]
        crops[row.key] = np.array(Image.open(io.BytesIO(data)).convert("RGB"))
    return crops


def save_noise(path, size=(112, 112), seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(path)


def save_embeddings(path, keys, vectors):
    pd.DataFrame({"key": list(keys), "embedding": list(vectors)}).to_parquet(path)
    return path


def _save_graph(path, nodes, weights, input_shape, outputs):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in outputs],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def _head(name, stride, activation):
    cell = [stride] * 2
    return [
        helper.make_node(
            "Conv", ["x", f"{name}w", f"{name}b"], [f"{name}c"], strides=cell, kernel_shape=cell
        ),
        helper.make_node("Transpose", [f"{name}c"], [f"{name}t"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", [f"{name}t", f"{name}s"], [f"{name}r"]),
        helper.make_node(activation, [f"{name}r"], [name]),
    ]


def toy_detector(path, size=("h", "w")):
    """SCRFD's outputs from one convolution each: it sees a face wherever a cell is red."""
    rng = np.random.default_rng(0)
    nodes, weights, outputs = [], {}, []
    biases = {1: [-3.0], 4: [2.0] * 4, 10: [-1, -1, 1, -1, 0, 0, -0.8, 1, 0.8, 1]}
    for width, bias in biases.items():
        for stride in (8, 16, 32):
            name = f"out{width}_{stride}"
            kernel = rng.normal(0, 0.3 / stride, (2 * width, 3, stride, stride))
            if width == 1:
                kernel += np.array([2.0, -1, -1])[:, None, None] / stride**2
            weights |= {
                f"{name}w": kernel.astype(np.float32),
                f"{name}b": np.array(bias * 2, np.float32),
                f"{name}s": np.array([-1, width]),
            }
            nodes += _head(name, stride, "Sigmoid" if width == 1 else "Identity")
            outputs.append((name, [f"n{stride}", width]))
    return _save_graph(path, nodes, weights, [1, 3, *size], outputs)


def toy_yunet(path):
    """YuNet's outputs, which see a face wherever a cell of 32 pixels is red. The input is BGR, 0 to 255."""
    rng = np.random.default_rng(0)
    nodes, weights, outputs = [], {}, []
    for kind, width in {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}.items():
        for stride in (8, 16, 32):
            name = f"{kind}_{stride}"
            kernel = rng.normal(0, 0.003 / stride, (width, 3, stride, stride))
            if width == 1 and stride == 32:
                kernel[0, 2] += 0.03 / stride**2
            weights |= {
                f"{name}w": kernel.astype(np.float32),
                f"{name}b": np.full(width, -4 * (width == 1), np.float32),
                f"{name}s": np.array([1, -1, width]),
            }
            nodes += _head(name, stride, "Sigmoid" if width == 1 else "Identity")
            outputs.append((name, [1, f"n{stride}", width]))
    return _save_graph(path, nodes, weights, [1, 3, "h", "w"], outputs)


def toy_recogniser(path, batch="n", seed=0, side=112, floor=-1e9):
    """A linear map of the pixels, whose matrix is returned. Inputs below `floor` are raised to it."""
    matrix = np.random.default_rng(seed).normal(0, 0.01, (3 * side * side, 16)).astype(np.float32)
    nodes = [
        helper.make_node("Max", ["x", "floor"], ["t"]),
        helper.make_node("Flatten", ["t"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["y"]),
    ]
    _save_graph(
        path,
        nodes,
        {"w": matrix, "floor": np.array(floor, np.float32)},
        [batch, 3, side, side],
        [("y", [batch, 16])],
    )
    return matrix


def start_and_wait(arguments, ready):
    """Start facebench, and return the running process as soon as `ready()` holds."""
    command = [sys.executable, "-m", "facebench", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    deadline = time.monotonic() + 120
    while not ready():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return process
