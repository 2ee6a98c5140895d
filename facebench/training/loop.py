"""The training loop."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from facebench.backbones import to_input
from facebench.errors import FacebenchError
from facebench.losses import Loss
from facebench.runtime.progress import note, progress
from facebench.training.acceleration import Acceleration
from facebench.training.batches import Crops, augment, epoch_batches, load
from facebench.training.checkpoints import load_checkpoint, save_checkpoint
from facebench.training.config import TrainConfig
from facebench.training.optimizers import build_optimizers, rate_factor
from facebench.training.run import Run

LOG_EVERY_STEPS = 50
# A checkpoint at each epoch's end, unless epochs are so short that saving would take more than this share.
MAX_CHECKPOINT_SHARE = 0.02
MAX_CHECKPOINT_SECONDS = 600


def fit(
    run: Run,
    config: TrainConfig,
    backbone: nn.Module,
    loss: Loss,
    crops: Crops,
    acceleration: Acceleration,
    workers: int,
) -> dict[str, Any]:
    """Train from the run's checkpoint, if it has one, to the end. Returns the last line of the log."""
    device = torch.device(acceleration.device)
    model = nn.ModuleDict({"backbone": acceleration.place(backbone), "loss": loss.to(device)}).train()
    forward = torch.compile(backbone, dynamic=False) if acceleration.compiled else backbone
    optimizers = build_optimizers(config, backbone, loss)
    scaler = torch.amp.GradScaler(device.type, enabled=acceleration.precision == "fp16")
    batch_size = min(config.batch_size, len(crops.labels))
    per_epoch = len(crops.labels) // batch_size
    total = config.total_steps(per_epoch)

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
    batches = load(
        crops, epoch_batches(len(crops.labels), batch_size, config.seed, first, total), device, workers
    )
    loss_sum = torch.zeros((), device=device)
    logged_at = saved_at = time.monotonic()
    save_seconds = 0.0
    status = ""
    with run.metrics_file.open("ab") as log, progress("Training", total, first) as advance, _stops() as stops:
        log.truncate(min(log_bytes, log.tell()))  # lines past the checkpoint are about to be written again
        advance(0, "compiling" if acceleration.compiled else "")
        for step, (pixels, labels) in enumerate(batches, first + 1):
            # Seeding every step is what lets a resumed run equal an undisturbed one.
            torch.manual_seed(int(np.random.SeedSequence([config.seed, step]).generate_state(1)[0]))
            factor = rate_factor(config, step - 1, total)
            for group, peak in groups:
                group["lr"] = peak * factor

            images = augment(to_input(pixels), config.augment)
            with acceleration.autocast():
                value = loss(forward(images.contiguous(memory_format=acceleration.memory_format)), labels)
            scaler.scale(value).backward()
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
            loss_sum += value.detach()
            advance(1, status)

            now = time.monotonic()
            epoch_ended = step % per_epoch == 0
            patience = save_seconds / MAX_CHECKPOINT_SHARE if epoch_ended else MAX_CHECKPOINT_SECONDS
            save = step == total or bool(stops) or now - saved_at >= patience
            if not (save or epoch_ended or step % LOG_EVERY_STEPS == 0):
                continue

            steps = step - last["step"]
            mean_loss = loss_sum.item() / steps  # the one place where the loop waits for the device
            if not math.isfinite(mean_loss) or (save and not _finite(model)):
                raise _diverged(run, step, saved_step)
            elapsed = time.monotonic() - logged_at
            logged_at += elapsed
            loss_sum.zero_()
            last = {
                "step": step,
                "epoch": round(step / per_epoch, 4),
                "loss": mean_loss,
                "lr": config.lr * factor,
                **{f"mean_{name}": v.mean().item() for name, v in loss.class_state().items()},
                "images_per_second": round(steps * batch_size / elapsed, 1),
                "seconds": round(last["seconds"] + elapsed, 3),
            }
            log.write(json.dumps(last).encode() + b"\n")
            log.flush()
            status = (
                f"epoch {last['epoch']:.1f}, loss {mean_loss:.2f}, {last['images_per_second']:,.0f} img/s"
            )
            if save:
                facts = {"last": last, "log_bytes": log.tell(), "scaler": scaler.state_dict()}
                save_checkpoint(run.checkpoint_file, model, optimizers, facts)
                saved_step, saved_at = step, time.monotonic()
                save_seconds = min(saved_at - logged_at, MAX_CHECKPOINT_SHARE * MAX_CHECKPOINT_SECONDS)
            if stops and save and step < total:
                note(f"Stopped at step {step:,}, with a checkpoint. Give the same command to carry on.")
                break
    return last


def _finite(model: nn.Module) -> bool:
    return all(tensor.isfinite().all() for tensor in model.state_dict().values())


def _diverged(run: Run, step: int, saved_step: int) -> FacebenchError:
    kept = (
        f" The last good checkpoint, of step {saved_step:,}, is kept in {run.folder}." if saved_step else ""
    )
    return FacebenchError(
        f"Training diverged: the loss or the weights were NaN or infinite by step {step:,}.{kept} "
        "Train into a new -o with a lower --lr, or with --precision fp32."
    )


@contextmanager
def _stops() -> Iterator[list[int]]:
    """Hold the first Ctrl-C or SIGTERM back until the block ends, so that it can checkpoint."""
    received: list[int] = []
    held = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in held}
    handlers = {number: h for number, h in handlers.items() if h not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, frame: object) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the caller's own handler returned, but the run is unfinished
