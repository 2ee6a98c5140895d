"""The `train` command."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from facebench import backbones
from facebench.errors import FacebenchError
from facebench.losses import Loss
from facebench.losses.creation import build
from facebench.manifest.identities import number_identities
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import CROP_SIZE
from facebench.manifest.store import Manifest, read_manifest
from facebench.registry import LOSSES
from facebench.runs.run import FORMAT_VERSION, Run
from facebench.runs.tensors import save_tensors
from facebench.runtime.devices import device_for, pick_device
from facebench.runtime.files import PathLike, atomic, exclusive, write_json
from facebench.runtime.plugins import plugin_name
from facebench.runtime.progress import note, silenced
from facebench.runtime.team import Seat, Team, seated
from facebench.runtime.workers import core_count
from facebench.training.acceleration import choose_acceleration
from facebench.training.batches import Crops
from facebench.training.checks import check_backbone, check_loss
from facebench.training.config import TrainConfig, preset_as_of
from facebench.training.config_file import merge_config_file
from facebench.training.faults import explained
from facebench.training.launch import launch
from facebench.training.logbook import final_loss
from facebench.training.loop import Conditions, fit
from facebench.training.options import OPTION_NAMES, Settings, settle
from facebench.training.outcome import Trained, earlier_record, exposure, identify, summarise
from facebench.training.samplers import Sampler
from facebench.training.start import Start
from facebench.training.validation import Validation
from facebench.version import __version__

MAX_DEFAULT_WORKERS = 12
FEW_FOR_BATCH_NORM = 16


def train(
    manifest: PathLike, output: PathLike | None = None, *, config: PathLike | None = None, **options: Any
) -> Trained:
    """Train into the folder `output`, or carry on there. `options` are the fields of `TrainConfig` and
    `Settings`, as in docs/commands.md; they override those of the TOML file `config`."""
    options |= {name: plugin_name(options[name]) for name in {"loss", "backbone"} & options.keys()}
    if isinstance(output, str) and output in LOSSES and "loss" not in options:
        note(f"'{output}' is taken as the run's folder. For the loss, give loss='{output}'.")
    if config is not None:
        options = merge_config_file(Path(config), options, OPTION_NAMES)
    recipe, settings, start = settle(options)
    loss = recipe.loss.replace(":", "-") + "-broadface" * bool(recipe.broadface)
    run = Run(Path(output or f"runs/{Path(manifest).stem}-{loss}"))
    if preset_as_of(run.begun_by(), recipe.preset) != recipe.preset:
        recipe, settings, start = settle(options, run.begun_by())
    seat = None if settings.devices == 1 else Seat.from_torchrun()
    if seat and settings.devices:
        raise FacebenchError("torchrun has started the processes already. Leave out --devices.")
    if not settings.devices or settings.devices == 1:
        return _take_part(manifest, run, (recipe, settings, start), seat)
    for rank in range(settings.devices):
        device_for(settings.device, rank)
    return launch(partial(_member, manifest, run, options), settings.devices)


def _member(manifest: PathLike, run: Run, options: dict[str, Any], seat: Seat) -> Trained:
    return _take_part(manifest, run, settle(options, run.begun_by()), seat)


def _take_part(
    manifest: PathLike, run: Run, settled: tuple[TrainConfig, Settings, Start | None], seat: Seat | None
) -> Trained:
    recipe, settings, start = settled
    data = read_manifest(manifest)
    training = identify(recipe, data, start)
    device = device_for(settings.device, seat.local_rank) if seat else None
    with explained(), seated(seat, device or torch.device("cpu")) as team, silenced(not team.leads):
        if any(other != training for other in team.everyones(training)):
            raise FacebenchError(
                "The processes were given different manifests or options. Give all the same; or, to train "
                "apart in each, add --devices 1."
            )
        if (record := team.from_leader(lambda: earlier_record(run, training))) and record["outcome"]:
            if settings.validates and not record["outcome"].get("validation"):
                note(f"{run.folder} has finished, so nothing is validated. Score it with `facebench report`.")
            return summarise(run, record, up_to_date=True)
        device = device or pick_device(settings.device)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return _train(run, recipe, data, start, settings, device, team)


def _train(
    run: Run,
    config: TrainConfig,
    data: Manifest,
    start: Start | None,
    settings: Settings,
    device: torch.device,
    team: Team,
) -> Trained:
    earlier = start.trained_on if start else []
    data.require_crops()
    rows = data.training_rows()
    names, labels = number_identities(rows)
    if len(names) < 2:
        raise FacebenchError(f"Training needs two or more identities, and {data.path} has {len(names)}.")
    sampler = Sampler(config.sampler, labels, config.batch_for(len(rows)), config.per_identity, config.seed)
    if (own_part := sampler.batch_size // config.accumulate // team.size) < 2:
        raise FacebenchError(
            f"{team.size} processes share each batch, and each needs two images. Raise --batch-size."
        )
    if team.size > 1 and own_part < FEW_FOR_BATCH_NORM:
        note(f"Batch norm will see only {own_part} images at a time, which may cost accuracy.")
    steps = config.total_steps(sampler.steps_per_epoch)
    validation = None
    if settings.validates:
        validation = Validation(
            settings.validate, settings.validate_on, settings.validate_every, [data, *earlier]
        )

    torch.manual_seed(config.seed)
    backbone = backbones.create(config.backbone, config.dim)  # first, so that it is alike for every loss
    loss = build(config.loss, sampler.counts, config.dim, config.loss_options, config.extras(steps))
    if start:
        start.load_into(backbone, config.backbone)
        if not start.fully_known:
            note(f"What {start.path} was trained on is not known, so `report` cannot keep it out of a test.")
    crops = Crops(ImageReader(rows, data.folder), labels, getattr(backbone, "working_size", CROP_SIZE))
    sample = backbones.to_input(crops[np.arange(own_part)][0])
    check_backbone(backbone, sample[:2], config)
    check_loss(loss, len(names), config)
    if isinstance(loss, Loss):
        loss.divide_among(team)
    images = steps * sampler.batch_size // team.size
    acceleration = team.from_leader(
        lambda: choose_acceleration(device, backbone, sample, images, settings.precision, settings.compile)
    )
    note(
        f"Training {config.backbone} with {config.describe_loss()} (preset {config.preset}) on "
        f"{len(rows):,} images of {len(names):,} identities: {steps:,} steps of {sampler.batch_size}, or "
        f"{steps / sampler.steps_per_epoch:.3g} epochs. Using {acceleration}"
        + f", in {team.size} processes" * (team.size > 1)
        + "."
    )
    workers = settings.workers
    if workers is None:
        beside = min(team.size, max(1, torch.cuda.device_count()))  # on this machine
        workers = 0 if device.type == "cpu" else min(core_count() // beside - 1, MAX_DEFAULT_WORKERS)
    conditions = Conditions(
        replace(acceleration, device=str(device)), max(0, workers), validation, settings.tensorboard, team
    )

    def begin(held: ExitStack) -> dict[str, Any]:
        held.enter_context(exclusive(run.folder))
        training = identify(config, data, start)
        if (record := earlier_record(run, training)) and record["outcome"]:  # by another process
            return record
        record = {
            "format_version": FORMAT_VERSION,
            **training,
            "acceleration": asdict(acceleration),
            "processes": list(dict.fromkeys([*(record.get("processes", [1]) if record else []), team.size])),
            "begun_by": run.begun_by(),
            "versions": {"facebench": __version__, "torch": torch.__version__},
            "outcome": None,
        }
        write_json(run.record_file, record)
        run.keep_manifests(data, earlier)
        return record

    def finish(record: dict[str, Any], last: dict[str, Any]) -> dict[str, Any]:
        save_tensors(run.model_file, backbone.state_dict())
        classes = {"identity": names, "images": sampler.counts, "draws": (draws := sampler.draws(steps))}
        classes |= {name: values.detach().cpu().numpy() for name, values in loss.class_state().items()}
        with atomic(run.classes_file) as draft:
            pq.write_table(pa.table(classes), draft)
        record["outcome"] = {
            "identities": len(names),
            "images": len(rows),
            "steps": steps,
            "final_loss": final_loss(run, steps, sampler.steps_per_epoch),
            "seconds": last["seconds"],
            "has_test_rows": len(data.kept("test")) + len(data.kept("val")) > 0,
            "exposure": exposure(sampler.counts, draws),
            "validation": last.get("validation"),
            "skipped": crops.skipped_keys(),
        }
        write_json(run.record_file, record)
        return record

    with ExitStack() as held:
        if (record := team.from_leader(lambda: begin(held)))["outcome"]:
            return summarise(run, record, up_to_date=True)
        with acceleration.tuned():
            last = fit(run, config, backbone, loss, crops, sampler, conditions)
        return summarise(run, team.from_leader(lambda: finish(record, last)), up_to_date=False)
