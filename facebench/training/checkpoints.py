"""Weights and training state as safetensors, which hold no code."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from facebench.errors import FacebenchError
from facebench.runtime.files import atomic


def save_tensors(path: Path, tensors: dict[str, Tensor], facts: dict[str, Any] | None = None) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(plain, {"facts": json.dumps(facts or {})}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            facts = json.loads((file.metadata() or {}).get("facts", "{}"))
            return {name: file.get_tensor(name) for name in names}, facts
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise FacebenchError(f"Cannot read {path} ({error}). Restore it, or train into a new -o.") from None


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
