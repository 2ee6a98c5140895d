"""A folded IResNet in bf16 on a CPU: packed weights, and each block's sum done inside its convolution."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facebench.embed.folded import Affine, Folded, Linear
from facebench.runtime.devices import thread_count
from facebench.runtime.memory import recycle_memory

BATCH = 8


class Bf16Net:
    def __init__(self, net: Folded) -> None:
        recycle_memory()
        # A batch for each core is a fifth quicker than all cores on one batch.
        self.threads = thread_count()
        self._scaling, self._stem, self._slopes = _Affine(net.scaling), _Conv(net.stem), _bf16(net.slopes)
        self._blocks = [
            (
                _Affine(b.before),
                _Conv(b.first),
                _bf16(b.slopes),
                _Conv(b.second),
                b.shortcut and _Conv(b.shortcut),
            )
            for b in net.blocks
        ]
        self._before_head, self._head = (
            _Affine(net.before_head),
            (torch.tensor(net.head.weight), torch.tensor(net.head.bias)),
        )

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From float32 (batch, 3, height, width). The first and the last step are in fp32."""
        x = self._scaling(torch.from_numpy(images)).to(torch.bfloat16, memory_format=torch.channels_last)
        x = functional.prelu(self._stem(x), self._slopes)
        for before, first, slopes, second, shortcut in self._blocks:
            x = second.added_to(functional.prelu(first(before(x)), slopes), shortcut(x) if shortcut else x)
        return functional.linear(self._before_head(x.float()).flatten(1), *self._head).numpy()


def _bf16(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.bfloat16)


class _Affine:
    def __init__(self, affine: Affine) -> None:
        self._scale, self._shift = map(torch.tensor, affine)

    def __call__(self, x: Tensor) -> Tensor:
        # As a batch norm, which takes fp32 factors with bf16 input.
        scale, shift = (part.expand(x.shape[1]).contiguous() for part in (self._scale, self._shift))
        return functional.batch_norm(
            x, torch.zeros_like(scale), torch.ones_like(scale), scale, shift, eps=1e-12
        )


class _Conv:
    def __init__(self, conv: Linear) -> None:
        weight, self._bias = (
            _bf16(conv.weight).contiguous(memory_format=torch.channels_last),
            _bf16(conv.bias),
        )
        self._form = [weight.shape[2] // 2] * 2, [conv.stride] * 2, [1, 1], 1
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(
            weight, *self._form, [BATCH, weight.shape[1], 14, 14]
        )

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(
            x, self._weight, self._bias, *self._form, "none", [], ""
        )

    def added_to(self, x: Tensor, total: Tensor) -> Tensor:
        add: tuple = ("add", None, None, [], None)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            total, x, self._weight, self._bias, *self._form, *add
        )
