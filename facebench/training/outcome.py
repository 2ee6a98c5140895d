"""What `train` finds in a run folder, and what it returns."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.runs.run import Run
from facebench.runtime.files import as_stored
from facebench.training.config import TrainConfig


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


def earlier_record(run: Run, config: TrainConfig, data: Manifest) -> dict[str, Any] | None:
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
