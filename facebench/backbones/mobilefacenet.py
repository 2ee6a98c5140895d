"""MobileFaceNet (Chen, Liu, Gao and Han, 2018)."""

from torch import Tensor, nn

from facebench.backbones.layers import PReLU, conv_norm

# Expansion, width, repeats, first stride.
STAGES = ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.residual = stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            *conv_norm(inputs, wide, 1),
            PReLU(wide),
            *conv_norm(wide, wide, 3, stride, groups=wide),
            PReLU(wide),
            *conv_norm(wide, outputs, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


class MobileFaceNet(nn.Sequential):
    def __init__(self, dim: int) -> None:
        layers = [*conv_norm(3, 64, 3, 2), PReLU(64), *conv_norm(64, 64, 3, groups=64), PReLU(64)]
        inputs = 64
        for expansion, width, repeats, stride in STAGES:
            for repeat in range(repeats):
                layers.append(Bottleneck(inputs, width, expansion, 1 if repeat else stride))
                inputs = width
        super().__init__(
            *layers,
            *conv_norm(inputs, 512, 1),
            PReLU(512),
            nn.Conv2d(512, 512, 7, groups=512, bias=False),  # learns a weight for each place in the face
            nn.BatchNorm2d(512),
            nn.Flatten(),
            nn.Linear(512, dim, bias=False),
            nn.BatchNorm1d(dim),
        )
