"""The `train` command."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from facebench import backbones, losses
from facebench.errors import FacebenchError, check_range
from facebench.manifest.identities import number_identities
from facebench.manifest.images import ImageReader
from facebench.manifest.schema import CROP_SIZE
from facebench.manifest.store import Manifest, read_manifest
from facebench.runtime.devices import pick_device
from facebench.runtime.files import PathLike, as_stored, atomic, exclusive, write_json
from facebench.runtime.progress import note
from facebench.runtime.workers import core_count
from facebench.training.acceleration import choose_acceleration
from facebench.training.batches import Crops
from facebench.training.checkpoints import save_tensors
from facebench.training.config import TrainConfig, configure
from facebench.training.loop import fit
from facebench.training.run import FORMAT_VERSION, Run
from facebench.version import __version__

MAX_DEFAULT_WORKERS = 12


@dataclass(frozen=True)
class Trained:
    run: Path
    config: dict[str, Any]
    manifest_hash: str
    identities: int
    images: int
    steps: int
    final_loss: float | None
    seconds: float
    has_test_rows: bool  # whether `report` can score it without --on
    up_to_date: bool  # nothing needed doing

    def __fspath__(self) -> str:
        return str(self.run)


def train(
    manifest: PathLike,
    output: PathLike | None = None,
    *,
    preset: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    workers: int | None = None,
    **overrides: Any,
) -> Trained:
    """Train into the folder `output`, or carry on there. `overrides` are fields of `TrainConfig`."""
    target = pick_device(device)
    config = configure(preset or ("cpu" if target.type == "cpu" else "arcface"), overrides)
    check_range("--workers", workers, 0)
    data = read_manifest(manifest)
    run = Run(Path(output or f"runs/{data.path.stem}-{config.loss.replace(':', '-')}"))
    if (record := _earlier_record(run, config, data)) and record["outcome"]:
        return _summarise(run, record, up_to_date=True)

    data.require_crops()
    rows = data.training_rows()
    names, labels = number_identities(rows)
    if len(names) < 2:
        raise FacebenchError(f"Training needs two or more identities, and {data.path} has {len(names)}.")
    counts = np.bincount(labels)
    batch_size = min(config.batch_size, len(rows))
    steps = config.total_steps(len(rows) // batch_size)

    with torch.random.fork_rng([target] if target.type == "cuda" else []):
        torch.manual_seed(config.seed)
        backbone = backbones.create(config.backbone, config.dim)  # first, so that it is alike for every loss
        loss = losses.create(config.loss, counts, config.dim, **config.loss_options)
        crops = Crops(ImageReader(rows, data.folder), labels, getattr(backbone, "working_size", CROP_SIZE))
        sample = backbones.to_input(crops[np.arange(batch_size)][0])
        acceleration = choose_acceleration(target, backbone, sample, steps * batch_size, precision, compile)
        note(
            f"Training {config.backbone} with {config.loss} (preset {config.preset}) on {len(rows):,} images "
            f"of {len(names):,} identities: {steps:,} steps of {batch_size}, or "
            f"{steps / (len(rows) // batch_size):.3g} epochs. Using {acceleration}."
        )
        if workers is None:
            workers = 0 if target.type == "cpu" else min(core_count() - 1, MAX_DEFAULT_WORKERS)

        with exclusive(run.folder):
            if (record := _earlier_record(run, config, data)) and record["outcome"]:  # by another process
                return _summarise(run, record, up_to_date=True)
            record = {
                "format_version": FORMAT_VERSION,
                "config": dataclasses.asdict(config),
                "manifest_hash": data.content_hash,
                "acceleration": dataclasses.asdict(acceleration),
                "versions": {"facebench": __version__, "torch": torch.__version__},
                "outcome": None,
            }
            write_json(run.record_file, record)
            run.keep_manifest(data)
            try:
                last = fit(run, config, backbone, loss, crops, acceleration, workers)
            except torch.OutOfMemoryError:
                raise FacebenchError(f"{target} ran out of memory. Lower --batch-size.") from None

            save_tensors(run.model_file, backbone.state_dict())
            state = {name: values.detach().cpu().numpy() for name, values in loss.class_state().items()}
            with atomic(run.classes_file) as draft:
                pq.write_table(pa.table({"identity": names, "images": counts, **state}), draft)
            record["outcome"] = {
                "identities": len(names),
                "images": len(rows),
                "steps": steps,
                "final_loss": last["loss"],
                "seconds": last["seconds"],
                "has_test_rows": len(data.kept("test")) + len(data.kept("val")) > 0,
            }
            write_json(run.record_file, record)
    return _summarise(run, record, up_to_date=False)


def _earlier_record(run: Run, config: TrainConfig, data: Manifest) -> dict[str, Any] | None:
    """The record of this same training in the folder, if any. Refuses a folder that holds anything else."""
    if not run.record_file.exists():
        if any(not path.name.startswith(".") for path in run.folder.glob("*")):
            raise FacebenchError(f"{run.folder} holds other files and is not a run. Choose another -o.")
        return None
    record = run.record()
    if not record["outcome"] and not run.checkpoint_file.exists():  # it failed early: nothing to lose
        return None
    if record["manifest_hash"] != data.content_hash:
        raise FacebenchError(f"{run.folder} was trained on a different manifest. Choose another -o.")
    wanted = as_stored(dataclasses.asdict(config))
    before = record["config"]
    if changes := [f"{k} was {before.get(k)}, now {v}" for k, v in wanted.items() if before.get(k) != v]:
        raise FacebenchError(
            f"{run.folder} was trained with other options ({'; '.join(changes)}). "
            "Give the same options to carry on, or choose another -o."
        )
    return record


def _summarise(run: Run, record: dict[str, Any], *, up_to_date: bool) -> Trained:
    return Trained(
        run.folder, record["config"], record["manifest_hash"], **record["outcome"], up_to_date=up_to_date
    )
