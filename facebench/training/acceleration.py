"""Choosing the precision, memory layout and compilation that pay on the machine at hand."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from facebench.runtime.devices import cpu_has_bf16
from facebench.runtime.memory import recycled_memory
from facebench.runtime.progress import note

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Compiling takes up to a minute and saves a tenth to a fifth on a CPU, so it pays from about five minutes
# of work. The figure for CUDA is the same reasoning at a data-centre card's speed, and is unmeasured.
COMPILE_FROM_FLOPS = {"cpu": 1.5e14, "cuda": 5e16}


@dataclass(frozen=True)
class Acceleration:
    device: str
    precision: str
    channels_last: bool
    compiled: bool

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "fp32"
        return torch.autocast(
            torch.device(self.device).type, PRECISIONS[self.precision] if mixed else None, mixed
        )

    def place(self, backbone: nn.Module) -> nn.Module:
        return backbone.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Process-wide settings that pay when every step has the same shapes."""
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with recycled_memory() if self.device == "cpu" else nullcontext():
                yield
        finally:
            torch.backends.cudnn.benchmark = before

    def __str__(self) -> str:
        flags = ["channels-last"] * self.channels_last + ["compiled"] * self.compiled
        return ", ".join([self.device, self.precision, *flags])


def choose_acceleration(
    device: torch.device,
    backbone: nn.Module,
    sample: Tensor,
    images: int,
    precision: str | None,
    compile: bool | None,
) -> Acceleration:
    """`sample` is a batch of input, and `images` the number that the whole run will process."""
    if device.type == "mps":  # what pays there differs from one chip and macOS to the next
        precisions = [precision] if precision else ["fp32", "fp16"]
        options = [Acceleration("mps", p, last, bool(compile)) for p in precisions for last in (False, True)]
        return fastest(options, backbone, sample)
    if compile is None:
        long = training_flops(backbone, sample) * images >= COMPILE_FROM_FLOPS[device.type]
        compile = long and _can_compile(device)
    return Acceleration(str(device), precision or _native_precision(device), True, compile)


def fastest(options: list[Acceleration], backbone: nn.Module, sample: Tensor) -> Acceleration:
    """Time a few passes of each option. One that fails or overflows loses; if all do, the first stands."""

    def seconds(option: Acceleration) -> float:
        try:
            net = option.place(copy.deepcopy(backbone))
            batch = sample.to(option.device).contiguous(memory_format=option.memory_format)
            times = []
            for _ in range(3):
                start = time.perf_counter()
                with option.autocast():
                    output = net(batch)
                output.float().square().mean().backward()
                if not all(p.grad.isfinite().all() for p in net.parameters() if p.grad is not None):
                    return float("inf")
                times.append(time.perf_counter() - start)
            return min(times)
        except RuntimeError:
            return float("inf")

    return min(options, key=seconds)


def _native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    return "bf16" if cpu_has_bf16() else "fp32"


def _can_compile(device: torch.device) -> bool:
    """Tried on a toy, since it takes a compiler, headers and (on CUDA) Triton that all fit together."""
    try:
        torch.compile(lambda x: x * 2 + 1)(torch.ones(8, device=device))
    except Exception as error:
        note(f"torch.compile does not work here ({type(error).__name__}), so training runs without it.")
        return False
    return True


def training_flops(backbone: nn.Module, sample: Tensor) -> float:
    """For one image, forward and backward."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        backbone.eval()(sample[:1])
    backbone.train()
    return 3.0 * counter.get_total_flops()
