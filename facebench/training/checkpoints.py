"""The state of a training that is under way."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from facebench.runs.tensors import load_tensors, save_tensors


def save_checkpoint(path: Path, model: nn.Module, optimizers: list[Optimizer], facts: dict[str, Any]) -> None:
    tensors = model.state_dict()
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{number}.{index}.{k}": v for k, v in state.items() if v is not None}
    save_tensors(path, tensors, facts)


def load_checkpoint(path: Path, model: nn.Module, optimizers: list[Optimizer]) -> dict[str, Any]:
    """Restore the state, and return the facts that were saved with it."""
    tensors, facts = load_tensors(path)
    model.load_state_dict({name: t for name, t in tensors.items() if not name.startswith("optimizer.")})
    for number, optimizer in enumerate(optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            if name.startswith(f"optimizer.{number}."):
                index, key = name.split(".")[2:]
                parameter = parameters[int(index)]
                # Fused optimisers walk memory, so their state must be laid out as its parameter is.
                laid_out = torch.empty_like(parameter).copy_(tensor) if tensor.ndim == 4 else tensor.clone()
                state.setdefault(int(index), {})[key] = laid_out
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return facts
