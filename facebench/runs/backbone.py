"""A finished run's backbone, with its last weights."""

import torch
from torch import nn

from facebench import backbones
from facebench.errors import FacebenchError
from facebench.runs.run import Run
from facebench.runs.tensors import load_tensors
from facebench.runtime.plugins import is_plugin


def trained_backbone(run: Run, allowed: str | None) -> nn.Module:
    """`allowed` is a user's own backbone that the user has named."""
    config = run.finished_record()["config"]
    name = config["backbone"]
    check_allowed(run, name, allowed)
    with torch.random.fork_rng([]):
        backbone = backbones.create(name, config["dim"])
    try:
        backbone.load_state_dict(load_tensors(run.model_file)[0])
    except RuntimeError:
        raise FacebenchError(f"The weights in {run.folder} do not fit the backbone '{name}'.") from None
    return backbone.eval()


def check_allowed(run: Run, name: str, allowed: str | None) -> None:
    if is_plugin(name) and name != allowed:
        raise FacebenchError(
            f"{run.folder} uses the backbone '{name}', and facebench never imports code that only a file "
            "names. If you trust that code, name it yourself with --backbone."
        )
