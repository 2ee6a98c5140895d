"""What `train` finds in a run folder, and what it returns."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facebench.backbones import BACKBONES
from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.runs.run import Run
from facebench.runtime.files import as_stored
from facebench.runtime.plugins import HASH_SCHEME, code_hash, is_plugin, resolve
from facebench.training.config import TrainConfig
from facebench.training.start import Start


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
    exposure: dict[str, Any] | None = None
    validation: dict[str, float | None] | None = None  # after the last step
    skipped: list[str] = dataclasses.field(default_factory=list)  # images that did not decode

    def __fspath__(self) -> str:
        return str(self.run)


def summarise(run: Run, record: dict[str, Any], *, up_to_date: bool) -> Trained:
    return Trained(
        run.folder, record["config"], record["manifest_hash"], **record["outcome"], up_to_date=up_to_date
    )


def exposure(counts: np.ndarray, draws: np.ndarray) -> dict[str, Any]:
    """The mean draws of the smallest and of the largest classes, and how many classes had none."""
    ends = {"smallest": counts.min(), "largest": counts.max()}
    means = {end: {"images": int(n), "draws": float(draws[counts == n].mean())} for end, n in ends.items()}
    return {**means, "never_drawn": int((draws == 0).sum())}


def identify(config: TrainConfig, data: Manifest, start: Start | None) -> dict[str, Any]:
    """The fields of a run's record that say which training it is."""
    return identify_recipe(config, start) | {"manifest_hash": data.content_hash}


def identify_recipe(config: TrainConfig, start: Start | None) -> dict[str, Any]:
    resolve("backbone", config.backbone, BACKBONES)
    return {
        "config": as_stored(dataclasses.asdict(config)),
        "earlier_manifest_hashes": [manifest.content_hash for manifest in start.trained_on] if start else [],
        "training_known": start is None or start.fully_known,
        "code_hashes": {name: code_hash(name) for name in (config.loss, config.backbone) if is_plugin(name)},
    }


def earlier_record(run: Run, training: dict[str, Any]) -> dict[str, Any] | None:
    """The record of this same training in the folder, if any. Refuses a folder that holds anything else."""
    if not run.record_file.exists():
        if any(not path.name.startswith(".") for path in run.folder.glob("*")):
            raise FacebenchError(f"{run.folder} holds other files and is not a run. Choose another -o.")
        return None
    record = run.record()
    if not record["outcome"] and not run.checkpoint_file.exists():  # it failed early: nothing to lose
        return None
    if record["manifest_hash"] != training["manifest_hash"]:
        raise FacebenchError(f"{run.folder} was trained on a different manifest. Choose another -o.")
    wanted, before = training["config"], record["config"]
    if changes := [f"{k} was {before.get(k)}, now {v}" for k, v in wanted.items() if before.get(k) != v]:
        raise FacebenchError(
            f"{run.folder} was trained with other options ({'; '.join(changes)}). "
            "Give the same options to carry on, or choose another -o."
        )
    if record["earlier_manifest_hashes"] != training["earlier_manifest_hashes"]:
        raise FacebenchError(
            f"{run.folder} started from the same weights, but from another run or file. Give the same "
            "--init, or choose another -o."
        )
    for name, known in record.get("code_hashes", {}).items():
        if known and known.startswith(HASH_SCHEME) and training["code_hashes"][name] != known:
            raise FacebenchError(
                f"The code of {name} has changed since {run.folder} was started. "
                "Restore it, or choose another -o."
            )
    return record
