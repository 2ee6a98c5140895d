"""Varying a batch of crops."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_SHIFT = 1 / 28  # of the crop's side
BRIGHTNESS = 0.35
CONTRAST = 0.2
COLOUR = 0.1


def augment(images: Tensor, kind: str) -> Tensor:
    """`flip` mirrors half the batch; `jitter` also shifts each image, and varies its light and colour."""
    if kind == "none":
        return images
    count, device = len(images), images.device
    mirrored = torch.rand(count, device=device) < 0.5
    if kind == "flip":
        return torch.where(mirrored[:, None, None, None], images.flip(3), images)

    noise = torch.rand(count, 7, device=device) * 2 - 1
    # grid_sample's coordinates run from -1 to 1.
    side = images.shape[-1]
    line = torch.linspace(-1, 1, side, device=device)
    x = line * torch.where(mirrored, -1.0, 1.0)[:, None] + 2 * MAX_SHIFT * noise[:, 0:1]
    y = line + 2 * MAX_SHIFT * noise[:, 1:2]
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1).clamp_(-1, 1)
    images = functional.grid_sample(images, grid, align_corners=True)
    gain = ((1 + BRIGHTNESS * noise[:, 2:3]) * (1 + COLOUR * noise[:, 3:6]))[:, :, None, None]
    contrast = 1 + CONTRAST * noise[:, 6, None, None, None]
    return images.mul_(contrast).add_(1).mul_(gain).sub_(1).clamp_(-1, 1)
