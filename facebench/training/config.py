"""Everything that decides a training run, and the presets."""

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any

from facebench import backbones, losses
from facebench.errors import FacebenchError, check_choice, check_range, check_types
from facebench.losses.broadface import MAX_QUEUE
from facebench.losses.catalogue import default_sampler
from facebench.losses.creation import Extras
from facebench.losses.reweighting import SCHEMES
from facebench.runtime.files import as_stored
from facebench.runtime.progress import note
from facebench.training.samplers import SAMPLERS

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
    init: str | None = None  # the hash of the weights that the backbone starts from
    accumulate: int = 1  # the parts in which a batch goes through the net
    sampler: str = "instance"
    per_identity: int = 4  # K, for the sampler pk
    reweight: str = "none"
    sample_rate: float = 1.0  # the share of the classes that a step sees
    broadface: int = 0  # the queue's size
    compensate: bool = True
    broadface_warmup: float = 0.1  # the share of the steps before the queue starts to fill

    def __post_init__(self) -> None:
        check_types(self, *(field.name for field in dataclasses.fields(self)))
        check_choice("sampler", self.sampler, SAMPLERS)
        check_choice("re-weighting", self.reweight, ("none", *SCHEMES))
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
        check_range("--accumulate", self.accumulate, 1)
        check_range("--per-identity", self.per_identity, 2, 64)
        check_range("--sample-rate", self.sample_rate, 1e-6, 1)
        check_range("--broadface", self.broadface, 0, MAX_QUEUE)
        check_range("--broadface-warmup", self.broadface_warmup, 0, 1)
        if self.batch_size % self.accumulate:
            raise FacebenchError(
                f"--accumulate splits each batch into equal parts, and {self.accumulate} does not divide "
                f"--batch-size {self.batch_size}. Change one."
            )

    def batch_for(self, images: int) -> int:
        """The batch size for a set of this many images."""
        part = min(self.batch_size, images) // self.accumulate
        if part < (fewest := self.per_identity + 1 if self.sampler == "pk" else 2):
            raise FacebenchError(
                f"The net would see {part} images at a time, and needs {fewest}. Raise --batch-size, "
                f"or lower --accumulate{' or --per-identity' * (self.sampler == 'pk')}."
            )
        return part * self.accumulate

    def extras(self, steps: int) -> Extras:
        warmup = round(self.broadface_warmup * steps)
        return Extras(
            self.reweight, self.sample_rate, self.broadface, self.compensate, warmup, self.accumulate
        )

    def describe_loss(self) -> str:
        parts = {
            "margins from the counts": self.loss_options.get("margins") == "counts",
            f"a BroadFace queue of {self.broadface:,}": self.broadface,
            f"{self.sample_rate:.3g} of the classes a step": self.sample_rate < 1,
            f"{self.reweight} class weights": self.reweight != "none",
            f"the {self.sampler} sampler": self.sampler != "instance",
        }
        return ", ".join([self.loss, *(text for text, applies in parts.items() if applies)])

    def total_steps(self, steps_per_epoch: int) -> int:
        limits = (self.steps, None if self.epochs is None else self.epochs * steps_per_epoch)
        return min(limit for limit in limits if limit is not None)


CPU = TrainConfig(
    preset="cpu",
    backbone="tiny",
    dim=128,
    epochs=20,
    steps=4000,
    batch_size=128,
    optimizer="muon",
    lr=0.01,
    weight_decay=0.2,
    warmup=0.15,
    augment="jitter",
)
PRESETS = {
    "cpu": CPU,
    # Its `preset` stays "cpu", as in the runs and studies that were made with it.
    "cpu-0.5": dataclasses.replace(CPU, backbone="small", dim=256, epochs=30, steps=3000, weight_decay=0.05),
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


def preset_as_of(version: str, name: str) -> str:
    """A run or a study keeps the presets of the facebench that began it, so that its figures stand."""
    return "cpu-0.5" if name == "cpu" and re.match(r"0\.[0-5]\.", version) else name


def configure(preset: str, overrides: dict[str, Any]) -> TrainConfig:
    """The preset with the overrides that are not None, and with every loss option spelt out."""
    if not isinstance(preset, str):
        raise FacebenchError(f"The option preset must be text, not {preset!r}.")
    check_choice("preset", preset, PRESETS)
    for name in overrides:
        check_choice("training option", name, [f.name for f in dataclasses.fields(TrainConfig)])
    given = {name: value for name, value in as_stored(overrides).items() if value is not None}
    if "epochs" in given and "steps" in given:
        raise FacebenchError("Give --epochs or --steps, not both.")
    if "epochs" in given or "steps" in given:
        given = {"epochs": None, "steps": None} | given
    config = dataclasses.replace(PRESETS[preset], **given)
    sampler = given.get("sampler", default_sampler(config.loss))
    needs = {"compensate": "--broadface", "broadface_warmup": "--broadface"} if not config.broadface else {}
    needs |= {"per_identity": "--sampler pk"} if sampler != "pk" else {}
    for name, other in needs.items():
        if getattr(config, name) != (usual := getattr(PRESETS[preset], name)):
            note(f"The option {name} does nothing without {other}.")
            config = dataclasses.replace(config, **{name: usual})
    evened = sampler != "instance" or config.reweight != "none"
    return dataclasses.replace(
        config,
        loss=losses.canonical_name(config.loss),
        loss_options=losses.full_options(config.loss, config.loss_options, evened),
        backbone=backbones.canonical_name(config.backbone),
        sampler=sampler,
    )
