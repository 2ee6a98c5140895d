"""Networks from a (batch, 3, 112, 112) RGB crop, scaled to [-1, 1], to a (batch, dim) embedding."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from facebench.backbones.iresnet import IResNet
from facebench.backbones.mobilefacenet import MobileFaceNet
from facebench.backbones.small import SmallNet
from facebench.backbones.tiny import TinyNet
from facebench.runtime.plugins import is_plugin, resolve

IRESNETS = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}
BACKBONES: dict[str, Callable[[int], nn.Module]] = {
    "tiny": TinyNet,
    "small": SmallNet,
    "mobilefacenet": MobileFaceNet,
    **{name: partial(IResNet, depths) for name, depths in IRESNETS.items()},
}


def canonical_name(name: str) -> str:
    return name if is_plugin(name) else name.lower().replace("-", "")


def create(name: str, dim: int) -> nn.Module:
    """A backbone by name, or as `my_module:MyNet`, which is called with `dim`."""
    return resolve("backbone", canonical_name(name), BACKBONES)(dim)


def recognise(weights: dict[str, Tensor]) -> dict[str, str | int]:
    """The `backbone` and `dim` of an IResNet's state dict; nothing for any other."""
    depths = tuple(
        sum(key.startswith(f"layer{stage}.") and key.endswith(".conv1.weight") for key in weights)
        for stage in range(1, 5)
    )
    for name, known in IRESNETS.items():
        if depths == known and "features.bias" in weights:
            return {"backbone": name, "dim": weights["features.bias"].numel()}
    return {}


def to_input(crops: Tensor) -> Tensor:
    """uint8 (batch, height, width, 3) as a backbone's input; channels-last in memory, as it came."""
    return crops.permute(0, 3, 1, 2).float().sub_(127.5).div_(127.5)
