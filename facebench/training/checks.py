"""Faults in a user's own backbone or loss that would otherwise show only after hours."""

import torch
from torch import Tensor, nn

from facebench.errors import FacebenchError
from facebench.losses import Loss
from facebench.training.config import TrainConfig


@torch.no_grad()
def check_backbone(backbone: nn.Module, images: Tensor, config: TrainConfig) -> None:
    output = backbone.eval()(images)
    backbone.train()
    if (found := tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__) != (
        2,
        config.dim,
    ):
        raise FacebenchError(
            f"The backbone '{config.backbone}' must give (batch, {config.dim}) embeddings, and gives {found} "
            "for two images. Have it follow `dim`, or change --dim."
        )
    _check_state(backbone, config.backbone)


def check_loss(loss: Loss, classes: int, config: TrainConfig) -> None:
    _check_state(loss, config.loss)
    for name, values in loss.class_state().items():
        if not isinstance(values, Tensor) or values.shape != (classes,):
            raise FacebenchError(
                f"class_state() of '{config.loss}' must give tensors of shape (classes,), unlike '{name}'."
            )


def _check_state(module: nn.Module, name: str) -> None:
    for key, value in module.state_dict().items():
        if not isinstance(value, Tensor):
            raise FacebenchError(
                f"A checkpoint holds only tensors, and {key} of '{name}' is a {type(value).__name__}. "
                "Keep that state in a buffer."
            )
