"""Weights to start a backbone from: a run of ours, or a state dict such as arcface_torch's model.pt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from facebench import backbones
from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.runs.backbone import check_allowed
from facebench.runs.run import Run
from facebench.runs.tensors import load_tensors
from facebench.runs.weights import load_weights, read_weights
from facebench.runtime.files import hash_file


@dataclass(frozen=True)
class Start:
    path: Path
    weights: dict[str, Tensor]
    options: dict[str, Any]  # the fields of the config that these weights settle
    trained_on: list[Manifest]  # known only for our own runs
    fully_known: bool  # whether those are all that the weights have seen

    def load_into(self, backbone: nn.Module, name: str) -> None:
        load_weights(backbone, name, self.weights, self.path)


def open_start(path: Path, allowed_backbone: str | None) -> Start:
    if not path.exists():
        raise FacebenchError(
            f"{path} does not exist. Give --init a run folder, or a .pt or .safetensors file."
        )
    if path.is_file() and path == (beside := Run(path.parent)).model_file and beside.record_file.exists():
        path = beside.folder  # so that what it was trained on stays known
    if path.is_dir():
        run = Run(path)
        config = run.finished_record()["config"]
        check_allowed(run, config["backbone"], allowed_backbone)
        options = {"backbone": config["backbone"], "dim": config["dim"], "init": hash_file(run.model_file)}
        return Start(
            path, load_tensors(run.model_file)[0], options, run.manifests(), run.record()["training_known"]
        )
    weights = read_weights(path)
    return Start(path, weights, backbones.recognise(weights) | {"init": hash_file(path)}, [], False)
