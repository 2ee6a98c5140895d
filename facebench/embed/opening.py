"""From a MODEL argument to a model. Each kind is imported only if it is used."""

from dataclasses import dataclass
from pathlib import Path

from facebench.embed.model import Model
from facebench.errors import FacebenchError


@dataclass(frozen=True)
class ModelOptions:
    flip: bool = True
    device: str | None = None
    preprocess: str | None = None  # this and bgr describe ONNX models; runs carry their own
    bgr: bool = False
    backbone: str | None = None  # a user's own backbone that runs may import


def open_model(path: Path, options: ModelOptions) -> Model:
    if path.is_dir():
        from facebench.embed.torch_model import RunModel

        return RunModel(path, options.flip, options.device, options.backbone)
    if path.is_file() and path.suffix.lower() == ".onnx":
        from facebench.embed.onnx_model import OnnxModel

        return OnnxModel(path, options.flip, options.device, options.preprocess, options.bgr)
    if path.is_file() and path.suffix.lower() in (".parquet", ".pq"):
        from facebench.embed.ready import ReadyEmbeddings

        return ReadyEmbeddings(path)
    raise FacebenchError(
        f"{path} {'is not a model' if path.exists() else 'does not exist'}. "
        "Give a run folder, an .onnx file or a .parquet file of embeddings."
    )
