"""Weights to start a backbone from: a run of ours, or a state dict such as arcface_torch's model.pt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from facebench import backbones
from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.runs.backbone import check_allowed
from facebench.runs.run import Run
from facebench.runs.tensors import load_tensors
from facebench.runtime.files import hash_file

# What DistributedDataParallel and torch.compile put before every name.
WRAPPERS = ("module.", "_orig_mod.")


@dataclass(frozen=True)
class Start:
    path: Path
    weights: dict[str, Tensor]
    options: dict[str, Any]  # the fields of the config that these weights settle
    trained_on: list[Manifest]  # known only for our own runs
    fully_known: bool  # whether those are all that the weights have seen

    def load_into(self, backbone: nn.Module, name: str) -> None:
        ours = backbone.state_dict()
        # Files from before PyTorch counted batches lack only the counts.
        weights = {
            key: value for key, value in ours.items() if key.endswith("num_batches_tracked")
        } | self.weights
        problems = [f"it lacks {key}" for key in ours if key not in weights]
        problems += [f"the backbone has no {key}" for key in weights if key not in ours]
        problems += [
            f"{key} is {tuple(weights[key].shape)}, not {tuple(value.shape)}"
            for key, value in ours.items()
            if key in weights and weights[key].shape != value.shape
        ]
        if not all(
            value.isfinite().all() for key, value in self.weights.items() if key.endswith(("weight", "bias"))
        ):
            raise FacebenchError(f"{self.path} holds NaN or infinite weights. Start from another.")
        if problems:
            raise FacebenchError(
                f"{self.path} does not fit the backbone '{name}': {problems[0]}. "
                "Give the --backbone and --dim that it was trained with."
            )
        backbone.load_state_dict(weights)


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
    weights = load_tensors(path)[0] if path.suffix.lower() == ".safetensors" else _load_state_dict(path)
    for wrapper in WRAPPERS:
        weights = {key.removeprefix(wrapper): value for key, value in weights.items()}
    return Start(path, weights, backbones.recognise(weights) | {"init": hash_file(path)}, [], False)


def _load_state_dict(path: Path) -> dict[str, Tensor]:
    try:
        weights = torch.load(path, "cpu", weights_only=True)
    except OSError:
        raise
    except Exception:  # torch raises many kinds, and its message suggests the unsafe way
        weights = None
    if not isinstance(weights, dict) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in weights.items()
    ):
        raise FacebenchError(
            f"{path} is not a bare state dict, and facebench runs no code from a file. "
            "Save the backbone alone: torch.save(backbone.state_dict(), 'model.pt')."
        )
    return weights
