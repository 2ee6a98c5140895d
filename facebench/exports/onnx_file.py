"""A run's backbone as an ONNX file in insightface's convention."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from facebench.backbones import to_input
from facebench.errors import FacebenchError
from facebench.manifest.schema import CROP_SIZE
from facebench.runs.backbone import trained_backbone
from facebench.runs.run import Run
from facebench.runtime.files import atomic, hash_file
from facebench.runtime.onnx_session import open_session
from facebench.version import __version__

OPSET = 18
MAX_ERROR = 1e-3  # of an embedding's length
HASH_KEY = "facebench_model_hash"


def export_onnx(run: Run, path: Path, allowed_backbone: str | None, overwrite: bool) -> bool:
    """Returns whether the file was there already."""
    backbone, weights_hash = trained_backbone(run, allowed_backbone), hash_file(run.model_file)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise FacebenchError(
            f"A run is exported as one ONNX file. Give -o a name like model.onnx, not {path}."
        )
    if path.exists():
        if _metadata(path).get(HASH_KEY) == weights_hash and _agrees(path, backbone):
            return True
        if not overwrite:
            raise FacebenchError(
                f"{path} exists and holds something else. Choose another -o, or add --overwrite."
            )

    model = _convert(backbone)
    for number, node in enumerate(model.graph.node):
        # insightface takes early nodes named Sub… and Mul… to mean that the graph scales its own input.
        node.name = f"node{number}"
        del node.metadata_props[:]  # stack traces, with this machine's paths
    del model.graph.metadata_props[:]
    config = run.record()["config"]
    facts = {"facebench_version": __version__, "backbone": config["backbone"], "loss": config["loss"]}
    onnx.helper.set_model_props(model, facts | {HASH_KEY: weights_hash})
    with atomic(path) as draft:
        onnx.save(model, draft, format="protobuf")
        if not _agrees(draft, backbone):
            raise FacebenchError(
                f"As ONNX, the backbone '{config['backbone']}' gives other embeddings, so nothing was "
                "written. It must not be random, or depend on the batch, in evaluation."
            )
    return False


def _images(count: int) -> torch.Tensor:
    pixels = np.random.default_rng(0).integers(0, 256, (count, CROP_SIZE, CROP_SIZE, 3), np.uint8)
    return to_input(torch.from_numpy(pixels)).contiguous()


def _convert(backbone: nn.Module) -> onnx.ModelProto:
    try:
        with _quiet():
            program = torch.onnx.export(
                backbone,
                (_images(2),),
                input_names=["input"],
                output_names=["embedding"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FacebenchError(f"torch cannot turn this backbone into ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _agrees(path: Path, backbone: nn.Module) -> bool:
    session = open_session(path)
    for images in (_images(1), _images(3)):
        with torch.no_grad():
            expected = backbone(images).numpy()
        (found,) = session.run(None, {"input": images.numpy()})
        if not np.linalg.norm(found - expected) <= MAX_ERROR * np.linalg.norm(expected):
            return False
    return True


def _metadata(path: Path) -> dict[str, str]:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception:  # protobuf's own, for a file that is not ONNX
        return {}
    return {entry.key: entry.value for entry in model.metadata_props}


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of torchvision's absence and of its own deprecations, and may print its passes."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
