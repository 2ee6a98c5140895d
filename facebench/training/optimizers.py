"""Optimisers and the learning-rate schedule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from facebench.losses import Loss
from facebench.training.config import TrainConfig

# Muon's steps have unit spectral norm, and want a larger rate than the AdamW beside it.
MUON_RATE_RATIO = 3


def build_optimizers(config: TrainConfig, backbone: nn.Module, loss: nn.Module) -> list[Optimizer]:
    optimizers = _optimizers(config, backbone, loss)
    if isinstance(loss, Loss):
        loss.attach(optimizers[0])
    return optimizers


def _optimizers(config: TrainConfig, backbone: nn.Module, loss: nn.Module) -> list[Optimizer]:
    """The first holds the loss's parameters."""
    own = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    parameters = own + [parameter for parameter in loss.parameters() if parameter.requires_grad]
    shared: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    if config.optimizer == "sgd":
        sgd = torch.optim.SGD(parameters, momentum=0.9, fused=True, **shared)
        # Or torch leaves them uninitialised when loss scaling skips the first step.
        for parameter in parameters:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return [sgd]
    if config.optimizer == "adam":
        return [torch.optim.Adam(parameters, fused=True, **shared)]

    # Muon suits the hidden layers; not the one that reads pixels, nor depthwise ones, nor class weights.
    hidden = [p for p in own if config.optimizer == "muon" and p.ndim > 1 and p.shape[1] > 3]
    rest = [p for p in parameters if all(p is not other for other in hidden)]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in rest if p.ndim > 1]},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizers: list[Optimizer] = [torch.optim.AdamW(groups, fused=True, **shared)]
    if hidden:
        optimizers.append(KernelMuon(hidden, config.lr * MUON_RATE_RATIO, config.weight_decay))
    return optimizers


def rate_factor(config: TrainConfig, step: int, total: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    warmup = round(config.warmup * total)
    if step < warmup:
        return (step + 1) / warmup
    return 1.0 if config.schedule == "constant" else (total - step) / (total - warmup)


class KernelMuon(Optimizer):
    """Muon: Nesterov momentum, orthogonalised. torch's own takes no convolution kernels, and works only
    in bfloat16, which many CPUs emulate slowly. This one follows autocast."""

    MOMENTUM = 0.9
    NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
    WIDE = 16

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
                momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - self.MOMENTUM)
                matrix = parameter.grad.lerp(momentum, self.MOMENTUM).flatten(1)
                rate = group["lr"] * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(self._orthogonalise(matrix).reshape(parameter.shape), alpha=rate)

    def _orthogonalise(self, matrix: Tensor) -> Tensor:
        """Five Newton-Schulz steps. Those of a wide matrix are taken on its small Gram matrix, which is
        computed afresh once, as rounding would else grow."""
        rows, columns = matrix.shape
        if rows > columns:
            return self._orthogonalise(matrix.T).T
        a, b, c = self.NEWTON_SCHULZ
        matrix = matrix * matrix.norm().clamp(min=1e-7).reciprocal()
        if torch.is_autocast_enabled(matrix.device.type):
            matrix = matrix.to(torch.get_autocast_dtype(matrix.device.type))
        for steps in (3, 2) if columns >= self.WIDE * rows else (1,) * 5:
            gram, total = matrix @ matrix.T, None
            for left in reversed(range(steps)):
                factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
                factor.diagonal().add_(a)
                total = factor if total is None else factor @ total
                if left:
                    gram = factor @ gram @ factor
            assert total is not None
            matrix = total @ matrix
        return matrix
