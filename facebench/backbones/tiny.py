"""The quickest net: fixed whitening filters on the middle of the face, then two learned convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from facebench.backbones.layers import conv_norm, shrunk

FACE = (..., slice(4, 52), slice(8, 48))  # of the working size
WIDTHS = (32, 96, 128)
PATCH = 5
# For grey and two colour contrasts, the frequencies (down, across) of their cosine waves.
WAVES = {
    (1, 1, 1): sorted(((u, v) for u in range(4) for v in range(4)), key=lambda f: f[0] ** 2 + f[1] ** 2)[:12],
    (1, 0, -1): [(0, 0), (0, 1), (1, 0)],
    (1, -2, 1): [(0, 0)],
}
CONTRAST_FLOOR = 0.3


class Whitening(nn.Module):
    """Cosine waves are near the principal components of any photo's patches, so they need not be learned."""

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        waves = torch.cos(torch.pi * torch.outer(torch.arange(PATCH), torch.arange(PATCH) + 0.5) / PATCH)
        filters = [
            torch.tensor(colour)[:, None, None] * torch.outer(waves[down], waves[across])
            for colour, frequencies in WAVES.items()
            for down, across in frequencies
        ]
        self.register_buffer("filters", torch.stack([each / each.norm() for each in filters]))
        self.norm = nn.BatchNorm2d(len(filters), affine=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(functional.conv2d(x, self.filters, stride=2, padding=PATCH // 2))
        x = x * (x.square().mean(1, keepdim=True) + CONTRAST_FLOOR).rsqrt()  # evens out the lighting
        return torch.cat([x, -x], 1).relu_()


class TinyNet(nn.Module):
    working_size = 56

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Whitening(),
            *conv_norm(WIDTHS[0], WIDTHS[1], 3, 2),
            nn.ReLU(inplace=True),
            *conv_norm(WIDTHS[1], WIDTHS[2], 3, 2),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(WIDTHS[2] * 6 * 5, dim, bias=False),
            nn.BatchNorm1d(dim),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(shrunk(x, self.working_size)[FACE].contiguous(memory_format=torch.channels_last))
