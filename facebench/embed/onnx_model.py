"""An ONNX recogniser as a model."""

import re
from pathlib import Path

import numpy as np
import onnx

from facebench.embed.folded import Folded, fold_graph
from facebench.embed.model import ModelOptions
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.manifest.schema import CROP_SIZE
from facebench.runtime.files import hash_file
from facebench.runtime.onnx_session import open_session
from facebench.runtime.progress import note
from facebench.runtime.workers import core_count

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class OnnxModel(Network):
    foreign = True

    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(path)
        if not (device := re.fullmatch(r"cpu|mps|auto|cuda(?::(\d+))?", str(options.device or "auto"))):
            raise FacebenchError(f"There is no device '{options.device}'. Choose cpu, cuda, cuda:N or mps.")
        self._session = open_session(path, gpu=None if device[0] == "cpu" else int(device[1] or 0))
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in INPUT_TYPES else []
        wanted = (3, CROP_SIZE, CROP_SIZE)
        if len(shape) != 4 or any(
            isinstance(n, int) and n != m for n, m in zip(shape[1:], wanted, strict=True)
        ):
            raise FacebenchError(
                f"{path} takes {[(i.type, i.shape) for i in inputs]}, and a recogniser must take one float "
                f"input of shape (batch, 3, {CROP_SIZE}, {CROP_SIZE}). Score its ready embeddings instead."
            )
        if len(outputs) > 2:
            raise FacebenchError(f"{path} has {len(outputs)} outputs: a detector? Give a face recogniser.")
        self._input, self._output = inputs[0], outputs[0].name
        self._fixed_batch = shape[0] if isinstance(shape[0], int) and shape[0] > 0 else None
        graph = self._graph()
        self.identity = [*_file_hashes(path, graph), self._session.get_providers()[0]]
        self.preprocess, self.bgr = options.preprocess or _conventional_preprocessing(graph), options.bgr
        self._on_cpu, self.precision = (
            self._session.get_providers()[0] == "CPUExecutionProvider",
            options.precision,
        )
        self.on_gpu = not self._on_cpu
        if self._on_cpu and device[0].startswith("cuda"):
            note(f"{path} runs on the CPU: for CUDA, install onnxruntime-gpu in place of onnxruntime.")
        self.batch_size, self.threads = (8, core_count()) if self._on_cpu else (128, 4)

    def _graph(self) -> onnx.GraphProto:
        return onnx.load(self.path, format="protobuf", load_external_data=False).graph

    def folded(self) -> Folded | None:
        return fold_graph(self._graph()) if self._on_cpu else None

    def forward(self, crops: np.ndarray) -> np.ndarray:
        images = self.scaled(crops).astype(INPUT_TYPES[self._input.type], copy=False)
        size = self._fixed_batch or len(images)
        if len(images) % size:
            images = np.pad(images, ((0, -len(images) % size), (0, 0), (0, 0), (0, 0)))
        outputs = [
            self._session.run([self._output], {self._input.name: batch})[0].reshape(size, -1)
            for batch in np.split(images, len(images) // size)
        ]
        return np.concatenate(outputs, dtype=np.float32)[: len(crops)]


def _file_hashes(path: Path, graph: onnx.GraphProto) -> list[str]:
    """The file's hash, and those of any weights that it keeps in files beside it."""
    beside = {entry.value for t in graph.initializer for entry in t.external_data if entry.key == "location"}
    return [hash_file(file) for file in (path, *(path.parent / name for name in sorted(beside)))]


def _conventional_preprocessing(graph: onnx.GraphProto) -> str:
    """insightface's rule: a graph that starts by subtracting and multiplying scales its own input."""
    names = [node.name for node in graph.node[:8]]
    subtracts = any(name.startswith(("Sub", "_minus")) for name in names)
    multiplies = any(name.startswith(("Mul", "_mul")) for name in names)
    return "raw" if subtracts and multiplies else "arcface"
