"""Everything that decides a training run, and the presets."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from facebench import backbones, losses
from facebench.errors import FacebenchError, check_choice, check_range
from facebench.runtime.files import as_stored

OPTIMIZERS = ("sgd", "adam", "adamw", "muon")
SCHEDULES = ("constant", "linear")
AUGMENTATIONS = ("none", "flip", "jitter")


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    preset: str
    loss: str = "adacm"
    loss_options: dict[str, Any] = field(default_factory=dict)
    backbone: str
    dim: int = 512
    epochs: int | None = None  # training ends at whichever of epochs and steps comes first
    steps: int | None = None
    batch_size: int
    optimizer: str
    lr: float  # the peak learning rate
    weight_decay: float = 0.0
    schedule: str = "linear"  # what follows the warm-up
    warmup: float = 0.0  # the share of the steps over which the rate rises
    clip: float = 0.0  # the largest norm of the backbone's gradient; 0 for no clipping
    augment: str = "flip"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("augmentation", self.augment, AUGMENTATIONS)
        check_range("--dim", self.dim, 2, 8192)
        check_range("--epochs", self.epochs, 0)
        check_range("--steps", self.steps, 0)
        check_range("--batch-size", self.batch_size, 2)
        check_range("--lr", self.lr, 0)
        check_range("--weight-decay", self.weight_decay, 0)
        check_range("--warmup", self.warmup, 0, 1)
        check_range("--clip", self.clip, 0)
        check_range("--seed", self.seed, 0, 2**63 - 1)

    def total_steps(self, steps_per_epoch: int) -> int:
        limits = (self.steps, None if self.epochs is None else self.epochs * steps_per_epoch)
        return min(limit for limit in limits if limit is not None)


PRESETS = {
    "cpu": TrainConfig(
        preset="cpu",
        backbone="small",
        dim=256,
        epochs=30,
        steps=3000,
        batch_size=128,
        optimizer="muon",
        lr=0.01,
        weight_decay=0.05,
        warmup=0.15,
        augment="jitter",
    ),
    "arcface": TrainConfig(
        preset="arcface",
        loss="arcface",
        backbone="iresnet50",
        epochs=20,
        batch_size=128,
        optimizer="sgd",
        lr=0.1,
        weight_decay=5e-4,
        clip=5.0,
    ),
    "paper": TrainConfig(
        preset="paper",
        backbone="iresnet34",
        steps=200_000,
        batch_size=500,
        optimizer="adam",
        lr=0.01,
        schedule="constant",
    ),
}


def configure(preset: str, overrides: dict[str, Any]) -> TrainConfig:
    """The preset with the overrides that are not None, and with every loss option spelt out."""
    check_choice("preset", preset, PRESETS)
    for name in overrides:
        check_choice("training option", name, [f.name for f in dataclasses.fields(TrainConfig)])
    given = {name: value for name, value in as_stored(overrides).items() if value is not None}
    if "epochs" in given and "steps" in given:
        raise FacebenchError("Give --epochs or --steps, not both.")
    if "epochs" in given or "steps" in given:
        given = {"epochs": None, "steps": None} | given
    config = dataclasses.replace(PRESETS[preset], **given)
    return dataclasses.replace(
        config,
        loss=losses.canonical_name(config.loss),
        loss_options=losses.full_options(config.loss, config.loss_options),
        backbone=backbones.canonical_name(config.backbone),
    )
