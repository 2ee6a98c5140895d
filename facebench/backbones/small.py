"""A small residual net that two CPU cores can train in minutes."""

from torch import Tensor, nn

from facebench.backbones.layers import conv_norm, shrunk

WIDTHS = (32, 64, 128)


class Halving(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *conv_norm(inputs, width, 3, 2), nn.ReLU(inplace=True), *conv_norm(width, width, 3)
        )
        self.shortcut = nn.Sequential(*conv_norm(inputs, width, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


class SmallNet(nn.Module):
    working_size = 56

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *conv_norm(3, WIDTHS[0], 5, 2),
            nn.ReLU(inplace=True),
            *map(Halving, WIDTHS, WIDTHS[1:]),
            nn.Flatten(),
            nn.Linear(WIDTHS[-1] * 7 * 7, dim, bias=False),
            nn.BatchNorm1d(dim),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(shrunk(x, self.working_size))
