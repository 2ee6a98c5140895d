"""The state of a training that is under way."""

from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from facebench.losses import Loss
from facebench.runs.tensors import load_tensors, save_tensors
from facebench.runtime.team import Team


def save_checkpoint(
    path: Path, model: nn.ModuleDict, optimizers: list[Optimizer], facts: dict[str, Any], team: Team
) -> None:
    """Shards are put together, so that any number of processes can carry on."""
    tensors = model.state_dict()
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{number}.{index}.{k}": v for k, v in state.items() if v is not None}
    for name in sorted(_sharded(tensors, model, optimizers)):
        tensors[name] = team.collected(tensors[name], len(cast(Loss, model["loss"]).class_counts))
    team.from_leader(lambda: save_tensors(path, tensors, facts))


def load_checkpoint(
    path: Path, model: nn.ModuleDict, optimizers: list[Optimizer], team: Team
) -> dict[str, Any]:
    """Restore the state, and return the facts that were saved with it."""
    tensors, facts = load_tensors(path)
    for name in _sharded(tensors, model, optimizers):
        tensors[name] = tensors[name][team.share(len(tensors[name]))]
    model.load_state_dict({name: t for name, t in tensors.items() if not name.startswith("optimizer.")})
    for number, optimizer in enumerate(optimizers):
        parameters = _parameters(optimizer)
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


def _sharded(tensors: dict[str, Tensor], model: nn.ModuleDict, optimizers: list[Optimizer]) -> list[str]:
    """The names of the class weights of which this process has a share, and of their optimiser's state."""
    if not isinstance(loss := model["loss"], Loss) or not (shares := set(loss.sharded_parameters())):
        return []
    owners = dict(model.named_parameters())
    for number, optimizer in enumerate(optimizers):
        owners |= {f"optimizer.{number}.{index}": p for index, p in enumerate(_parameters(optimizer))}
    return [
        name
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and owners.get(name, owners.get(name.rpartition(".")[0])) in shares
    ]


def _parameters(optimizer: Optimizer) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
