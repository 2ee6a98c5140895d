"""The training loop."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from facebench.backbones import to_input
from facebench.errors import DivergedError
from facebench.losses import Loss
from facebench.runs.run import Run
from facebench.runtime.progress import note, progress
from facebench.training.acceleration import Acceleration
from facebench.training.batches import Crops, augment, load
from facebench.training.checkpoints import load_checkpoint, save_checkpoint
from facebench.training.config import TrainConfig
from facebench.training.logbook import LOG_EVERY_STEPS, Logbook
from facebench.training.optimizers import build_optimizers, rate_factor
from facebench.training.samplers import Sampler
from facebench.training.signals import held_stops
from facebench.training.validation import Validation

# A checkpoint at each epoch's end, unless epochs are so short that saving would take more than this share.
MAX_CHECKPOINT_SHARE = 0.02
MAX_CHECKPOINT_SECONDS = 600


@dataclass(frozen=True)
class Conditions:
    """What may change when a run is carried on."""

    acceleration: Acceleration
    workers: int
    validation: Validation | None
    tensorboard: bool


def fit(
    run: Run,
    config: TrainConfig,
    backbone: nn.Module,
    loss: Loss,
    crops: Crops,
    sampler: Sampler,
    conditions: Conditions,
) -> dict[str, Any]:
    """Train from the run's checkpoint, if it has one, to the end. Returns the last line of the log."""
    acceleration, validation = conditions.acceleration, conditions.validation
    device = torch.device(acceleration.device)
    model = nn.ModuleDict({"backbone": acceleration.place(backbone), "loss": loss.to(device)}).train()
    forward = torch.compile(backbone, dynamic=False) if acceleration.compiled else backbone
    optimizers = build_optimizers(config, backbone, loss)
    scaler = torch.amp.GradScaler(device.type, enabled=acceleration.precision == "fp16")
    per_epoch = sampler.steps_per_epoch
    total = config.total_steps(per_epoch)

    finite_at_first = _finite(model)  # a running minimum, say, starts infinite

    last: dict[str, Any] = {"step": 0, "loss": None, "seconds": 0.0}
    log_bytes = 0
    if run.checkpoint_file.exists():
        facts = load_checkpoint(run.checkpoint_file, model, optimizers)
        last, log_bytes = facts["last"], facts["log_bytes"]
        if facts["scaler"]:
            scaler.load_state_dict(facts["scaler"])
        note(f"Carrying on from step {last['step']:,} of {total:,}.")

    # Only now: loading an optimiser's state replaces its groups.
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    first = saved_step = last["step"]
    batches = load(crops, sampler.batches(first, total), device, conditions.workers)
    loss_sum = torch.zeros((), device=device)
    save_seconds = waited = 0.0
    status = ""
    with (
        Logbook(run, log_bytes, conditions.tensorboard) as log,
        progress("Training", total, first) as advance,
        held_stops() as stops,
    ):
        advance(0, "compiling" if acceleration.compiled else "")
        logged_at = saved_at = time.monotonic()
        for step, (pixels, labels, wait) in enumerate(batches, first + 1):
            # Seeding every step is what lets a resumed run equal an undisturbed one.
            torch.manual_seed(int(np.random.SeedSequence([config.seed, step]).generate_state(1)[0]))
            factor = rate_factor(config, step - 1, total)
            for group, peak in groups:
                group["lr"] = peak * factor

            images = augment(to_input(pixels), config.augment).contiguous(
                memory_format=acceleration.memory_format
            )
            for part, its_labels in zip(
                images.chunk(config.accumulate), labels.chunk(config.accumulate), strict=True
            ):
                with acceleration.autocast():
                    value = loss(forward(part), its_labels) / config.accumulate
                scaler.scale(value).backward()
                loss_sum += value.detach()
            if config.clip:
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(backbone.parameters(), config.clip)
            with acceleration.autocast():  # for Muon's matrix products
                for optimizer in optimizers:
                    scaler.step(optimizer)
            scaler.update()
            model.zero_grad()
            loss.after_step()
            waited += wait
            advance(1, status)

            now = time.monotonic()
            epoch_ended = step % per_epoch == 0
            patience = save_seconds / MAX_CHECKPOINT_SHARE if epoch_ended else MAX_CHECKPOINT_SECONDS
            save = step == total or bool(stops) or now - saved_at >= patience
            validate = validation is not None and (
                step == total or step % (validation.every or per_epoch) == 0
            )
            if not (save or validate or epoch_ended or step % LOG_EVERY_STEPS == 0):
                continue

            steps = step - last["step"]
            mean_loss = loss_sum.item() / steps  # the one place where the loop waits for the device
            if not math.isfinite(mean_loss) or (save and not finite_at_first <= _finite(model)):
                raise _diverged(run, step, saved_step)
            elapsed = time.monotonic() - logged_at
            last = {
                "step": step,
                "epoch": round(step / per_epoch, 4),
                "loss": mean_loss,
                "lr": config.lr * factor,
                **{f"mean_{name}": v.float().mean().item() for name, v in loss.class_state().items()},
                "images_per_second": round(steps * sampler.batch_size / elapsed, 1),
                "data_wait": round(waited / elapsed, 4),
                "seconds": round(last["seconds"] + elapsed, 3),
            }
            if validate and validation:
                last["validation"] = validation.score(backbone, device)
                note(f"Step {step:,}: {_headlines(last['validation'])}")
            log.write(last)
            loss_sum.zero_()
            logged_at, waited = time.monotonic(), 0.0
            status = (
                f"epoch {last['epoch']:.1f}, loss {mean_loss:.2f}, {last['images_per_second']:,.0f} img/s"
            )
            if save:
                facts = {"last": last, "log_bytes": log.size, "scaler": scaler.state_dict()}
                save_checkpoint(run.checkpoint_file, model, optimizers, facts)
                saved_step, saved_at = step, time.monotonic()
                save_seconds = min(saved_at - logged_at, MAX_CHECKPOINT_SHARE * MAX_CHECKPOINT_SECONDS)
            if stops and save and step < total:
                note(f"Stopped at step {step:,}, with a checkpoint. Give the same command to carry on.")
                break
    return last


def _headlines(figures: dict[str, float | None]) -> str:
    shown = {name: value for name, value in figures.items() if "@" not in name and value is not None}
    return ", ".join(f"{name} {value:.2%}" for name, value in shown.items()) or "nothing could be measured"


def _finite(model: nn.Module) -> set[str]:
    return {name for name, tensor in model.state_dict().items() if tensor.isfinite().all()}


def _diverged(run: Run, step: int, saved_step: int) -> DivergedError:
    kept = (
        f" The last good checkpoint, of step {saved_step:,}, is kept in {run.folder}." if saved_step else ""
    )
    return DivergedError(
        f"Training diverged: the loss or the weights were NaN or infinite by step {step:,}.{kept} "
        "Train into a new -o with a lower --lr, or with --precision fp32."
    )
