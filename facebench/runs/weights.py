"""A backbone's weights from a bare state dict, such as arcface_torch's model.pt."""

from pathlib import Path

import torch
from torch import Tensor, nn

from facebench.errors import FacebenchError
from facebench.runs.tensors import load_tensors

# What DistributedDataParallel and torch.compile put before every name.
WRAPPERS = ("module.", "_orig_mod.")


def read_weights(path: Path) -> dict[str, Tensor]:
    weights = load_tensors(path)[0] if path.suffix.lower() == ".safetensors" else _load_state_dict(path)
    for wrapper in WRAPPERS:
        weights = {key.removeprefix(wrapper): value for key, value in weights.items()}
    return weights


def load_weights(backbone: nn.Module, name: str, weights: dict[str, Tensor], path: Path) -> None:
    ours = backbone.state_dict()
    if not all(value.isfinite().all() for key, value in weights.items() if key.endswith(("weight", "bias"))):
        raise FacebenchError(f"{path} holds NaN or infinite weights. Give another.")
    # Files from before PyTorch counted batches lack only the counts.
    weights = {key: value for key, value in ours.items() if key.endswith("num_batches_tracked")} | weights
    problems = [f"it lacks {key}" for key in ours if key not in weights]
    problems += [f"the backbone has no {key}" for key in weights if key not in ours]
    problems += [
        f"{key} is {tuple(weights[key].shape)}, not {tuple(value.shape)}"
        for key, value in ours.items()
        if key in weights and weights[key].shape != value.shape
    ]
    if problems:
        raise FacebenchError(
            f"{path} does not fit the backbone '{name}': {problems[0]}. "
            "Give the --backbone, and to `train` the --dim, that it was trained with."
        )
    backbone.load_state_dict(weights)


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
