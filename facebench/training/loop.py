"""The training loop."""

import math
import signal
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from facebench.errors import DivergedError
from facebench.losses import Loss
from facebench.runs.run import Run
from facebench.runtime.progress import note, progress
from facebench.runtime.signals import held_stops
from facebench.runtime.team import Team
from facebench.training.acceleration import Acceleration
from facebench.training.batches import Crops, load
from facebench.training.checkpoints import load_checkpoint, save_checkpoint
from facebench.training.config import TrainConfig
from facebench.training.logbook import LOG_EVERY_STEPS, Logbook
from facebench.training.optimizers import build_optimizers, rate_factor
from facebench.training.samplers import Sampler
from facebench.training.step import Stepper
from facebench.training.validation import Validation

MAX_CHECKPOINT_SECONDS = 600


@dataclass(frozen=True)
class Conditions:
    """What may change when a run is carried on."""

    acceleration: Acceleration
    workers: int
    validation: Validation | None
    tensorboard: bool
    team: Team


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
    acceleration, validation, team = conditions.acceleration, conditions.validation, conditions.team
    device = torch.device(acceleration.device)
    model = nn.ModuleDict({"backbone": acceleration.place(backbone), "loss": loss.to(device)}).train()
    optimizers = build_optimizers(config, backbone, loss)
    scaler = torch.amp.GradScaler(device.type, enabled=acceleration.precision == "fp16")
    per_epoch = sampler.steps_per_epoch
    total = config.total_steps(per_epoch)

    finite_at_first = _finite(model)  # a running minimum, say, starts infinite

    last: dict[str, Any] = {"step": 0, "loss": None, "seconds": 0.0}
    log_bytes = 0
    if team.from_leader(run.checkpoint_file.exists):
        facts = load_checkpoint(run.checkpoint_file, model, optimizers, team)
        last, log_bytes = facts["last"], facts["log_bytes"]
        crops.skip(facts.get("skipped", []))
        if facts["scaler"]:
            scaler.load_state_dict(facts["scaler"])
        note(f"Carrying on from step {last['step']:,} of {total:,}.")

    # Only now: loading an optimiser's state replaces its groups.
    step_on = Stepper(config, backbone, loss, optimizers, scaler, acceleration, team, sampler.batch_size)
    first = saved_step = last["step"]
    own_rows = map(step_on.own_rows, sampler.batches(first, total))
    if (total - first) * sampler.batch_size >= len(crops.labels) * team.size:
        crops.decode_ahead()
    loss_sum = torch.zeros((), device=device)
    waited, status = 0.0, ""
    named: set[int] = set()
    with (
        held_stops() as stops,
        Logbook(run, log_bytes, conditions.tensorboard) if team.leads else nullcontext() as log,
        progress("Training", total, first) as advance,
        closing(load(crops, own_rows, device, conditions.workers)) as batches,
    ):
        advance(0, "compiling" if acceleration.compiled else "")
        logged_at = saved_at = time.monotonic()
        for step, (pixels, labels, wait) in enumerate(batches, first + 1):
            factor = rate_factor(config, step - 1, total)
            step_on(pixels, labels, step, factor, loss_sum)
            waited += wait
            advance(1, status)

            stop, overdue = team.any(bool(stops), time.monotonic() - saved_at >= MAX_CHECKPOINT_SECONDS)
            save = step == total or step % per_epoch == 0 or stop or overdue
            validate = validation is not None and (
                step == total or step % (validation.every or per_epoch) == 0
            )
            if not (save or validate or step % LOG_EVERY_STEPS == 0):
                continue

            steps = step - last["step"]
            mean_loss = loss_sum.item() / steps  # the one place where the loop waits for the device
            if team.any(not math.isfinite(mean_loss) or (save and not finite_at_first <= _finite(model)))[0]:
                raise _diverged(run, step, saved_step)
            crops.skip([row for rows in team.everyones(crops.skipped) for row in rows])
            if fresh := sorted(crops.skipped - named):
                note(f"Skipping images that are not readable crops: {', '.join(crops.reader.keys(fresh))}")
                named.update(fresh)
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
                if (figures := team.from_leader(lambda: validation.score(backbone, device, stops))) is None:
                    save = stop = True
                else:
                    last["validation"] = figures
                    note(f"Step {step:,}: {_headlines(figures)}")
            if log:
                log.write(last)
            loss_sum.zero_()
            logged_at, waited = time.monotonic(), 0.0
            status = (
                f"epoch {last['epoch']:.1f}, loss {mean_loss:.2f}, {last['images_per_second']:,.0f} img/s"
            )
            if save:
                facts = {"last": last, "log_bytes": log and log.size, "scaler": scaler.state_dict()}
                facts["skipped"] = sorted(crops.skipped)
                save_checkpoint(run.checkpoint_file, model, optimizers, facts, team)
                saved_step, saved_at = step, time.monotonic()
            if stop:
                note(f"Stopped at step {step:,}, with a checkpoint. Give the same command to carry on.")
                stops.append(signal.SIGTERM)  # for a process that was not signalled itself
                break
    if validation and total and "validation" not in last:  # the last one gave way to a stop
        last["validation"] = team.from_leader(lambda: validation.score(backbone, device))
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
        "Train into a new -o with a lower --lr, or with --precision fp32; or check your own loss, if any."
    )
