"""The backbone, images and options of the run in this folder."""

from torch import nn

from tests.builders import save_noise

OPTIONS = {"backbone": "tests.runs.format_1.tiny:net", "dim": 3, "batch_size": 4, "epochs": 3}
OPTIONS |= {"optimizer": "adamw", "augment": "none", "precision": "fp32", "device": "cpu"}


def net(dim):
    return nn.Sequential(nn.AvgPool2d(2, 110), nn.Flatten(), nn.Linear(12, dim))


def write_images():
    for n in range(12):
        save_noise(f"faces/{n % 5}/{n}.bmp", seed=n)
