"""The `train` command."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn

from facebench import backbones
from facebench.errors import FacebenchError, check_range, check_types
from facebench.losses.creation import build
from facebench.manifest.identities import number_identities
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import CROP_SIZE
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import ProtocolArgument
from facebench.runs.run import FORMAT_VERSION, Run
from facebench.runs.tensors import save_tensors
from facebench.runtime.devices import pick_device
from facebench.runtime.files import PathLike, atomic, exclusive, write_json
from facebench.runtime.progress import note
from facebench.runtime.workers import core_count
from facebench.training.acceleration import choose_acceleration
from facebench.training.batches import Crops
from facebench.training.config import TrainConfig, configure
from facebench.training.config_file import merge_config_file
from facebench.training.logbook import require_tensorboard
from facebench.training.loop import Conditions, fit
from facebench.training.outcome import Trained, earlier_record, exposure, summarise
from facebench.training.samplers import Sampler
from facebench.training.start import Start, open_start
from facebench.training.validation import Validation
from facebench.version import __version__

MAX_DEFAULT_WORKERS = 12


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that are not part of the recipe."""

    device: str | None = None
    precision: str | None = None
    compile: bool | None = None
    workers: int | None = None
    validate: ProtocolArgument = ()
    validate_on: PathLike | None = None
    validate_every: int | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        check_types(self, "compile", "workers", "validate_every", "tensorboard")
        check_range("--workers", self.workers, 0)
        check_range("--validate-every", self.validate_every, 1)
        if self.tensorboard:
            require_tensorboard()


def train(
    manifest: PathLike, output: PathLike | None = None, *, config: PathLike | None = None, **options: Any
) -> Trained:
    """Train into the folder `output`, or carry on there. `options` are the fields of `TrainConfig` and
    `Settings`, as in docs/commands.md; they override those of the TOML file `config`."""
    names = [field.name for field in dataclasses.fields(Settings)]
    if config is not None:
        known = [field.name for field in dataclasses.fields(TrainConfig)] + names
        options = merge_config_file(Path(config), options, known)
    settings = Settings(**{name: value for name in names if (value := options.pop(name, None)) is not None})
    preset = options.pop("preset", None) or (
        "cpu" if pick_device(settings.device).type == "cpu" else "arcface"
    )
    start = None
    if (init := options.pop("init", None)) is not None:
        start = open_start(Path(init), options.get("backbone"))
        options |= {name: value for name, value in start.options.items() if options.get(name) is None}
    recipe = configure(preset, options)
    data = read_manifest(manifest)
    loss = recipe.loss.replace(":", "-") + "-broadface" * bool(recipe.broadface)
    run = Run(Path(output or f"runs/{data.path.stem}-{loss}"))
    if (record := earlier_record(run, recipe, data)) and record["outcome"]:
        return summarise(run, record, up_to_date=True)

    device = pick_device(settings.device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            return _train(run, recipe, data, start, settings)
        except torch.OutOfMemoryError:
            raise FacebenchError(
                f"{device} ran out of memory. Split each batch with --accumulate, or lower --batch-size."
            ) from None


def _train(run: Run, config: TrainConfig, data: Manifest, start: Start | None, settings: Settings) -> Trained:
    earlier = start.trained_on if start else []
    data.require_crops()
    rows = data.training_rows()
    names, labels = number_identities(rows)
    if len(names) < 2:
        raise FacebenchError(f"Training needs two or more identities, and {data.path} has {len(names)}.")
    sampler = Sampler(config.sampler, labels, config.batch_for(len(rows)), config.per_identity, config.seed)
    steps = config.total_steps(sampler.steps_per_epoch)
    validation = None
    if settings.validate or settings.validate_on or settings.validate_every:
        validation = Validation(
            settings.validate, settings.validate_on, settings.validate_every, [data, *earlier]
        )

    torch.manual_seed(config.seed)
    backbone = backbones.create(config.backbone, config.dim)  # first, so that it is alike for every loss
    loss = build(config.loss, sampler.counts, config.dim, config.loss_options, config.extras(steps))
    if start:
        start.load_into(backbone, config.backbone)
        if not earlier:
            note(f"What {start.path} was trained on is not known, so `report` cannot keep it out of a test.")
    crops = Crops(ImageReader(rows, data.folder), labels, getattr(backbone, "working_size", CROP_SIZE))
    sample = backbones.to_input(crops[np.arange(sampler.batch_size // config.accumulate)][0])
    _check_output(backbone, sample[:2], config)
    device = pick_device(settings.device)
    images = steps * sampler.batch_size
    acceleration = choose_acceleration(device, backbone, sample, images, settings.precision, settings.compile)
    note(
        f"Training {config.backbone} with {config.describe_loss()} (preset {config.preset}) on "
        f"{len(rows):,} images of {len(names):,} identities: {steps:,} steps of {sampler.batch_size}, or "
        f"{steps / sampler.steps_per_epoch:.3g} epochs. Using {acceleration}."
    )
    workers = settings.workers
    if workers is None:
        workers = 0 if device.type == "cpu" else min(core_count() - 1, MAX_DEFAULT_WORKERS)

    with exclusive(run.folder):
        if (record := earlier_record(run, config, data)) and record["outcome"]:  # by another process
            return summarise(run, record, up_to_date=True)
        record = {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(config),
            "manifest_hash": data.content_hash,
            "earlier_manifest_hashes": [manifest.content_hash for manifest in earlier],
            "acceleration": dataclasses.asdict(acceleration),
            "versions": {"facebench": __version__, "torch": torch.__version__},
            "outcome": None,
        }
        write_json(run.record_file, record)
        run.keep_manifests(data, earlier)
        with acceleration.tuned():
            conditions = Conditions(acceleration, workers, validation, settings.tensorboard)
            last = fit(run, config, backbone, loss, crops, sampler, conditions)

        save_tensors(run.model_file, backbone.state_dict())
        classes = {"identity": names, "images": sampler.counts, "draws": (draws := sampler.draws(steps))}
        classes |= {name: values.detach().cpu().numpy() for name, values in loss.class_state().items()}
        with atomic(run.classes_file) as draft:
            pq.write_table(pa.table(classes), draft)
        record["outcome"] = {
            "identities": len(names),
            "images": len(rows),
            "steps": steps,
            "final_loss": last["loss"],
            "seconds": last["seconds"],
            "has_test_rows": len(data.kept("test")) + len(data.kept("val")) > 0,
            "exposure": exposure(sampler.counts, draws),
            "validation": last.get("validation"),
        }
        write_json(run.record_file, record)
    return summarise(run, record, up_to_date=False)


@torch.no_grad()
def _check_output(backbone: nn.Module, images: Tensor, config: TrainConfig) -> None:
    output = backbone.eval()(images)
    backbone.train()
    if (found := tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__) != (
        2,
        config.dim,
    ):
        raise FacebenchError(
            f"The backbone '{config.backbone}' must give (batch, {config.dim}) embeddings, and gives {found} "
            "for two images. Have it follow `dim`, or change --dim."
        )
