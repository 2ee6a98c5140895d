from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def shrunk(images: Tensor, side: int) -> Tensor:
    """For a net with a `working_size`. The trainer saves time by loading crops at that size already."""
    return functional.avg_pool2d(images, images.shape[-1] // side) if images.shape[-1] > side else images


class PReLU(nn.PReLU):
    """torch's own backward pass is not vectorised on a CPU, where it takes a sixth of an uncompiled step."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.requires_grad and not torch.compiler.is_compiling():
            return _VectorisedPReLU.apply(x, self.weight)
        return super().forward(x)


class _VectorisedPReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(x, slopes)
        return functional.prelu(x, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = ctx.saved_tensors
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        negative = gradient - positive
        positive.addcmul_(negative, slopes.to(x.dtype)[:, None, None])
        return positive, negative.mul_(x).sum((0, 2, 3))
