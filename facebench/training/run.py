"""The run folder. docs/training.md lists its files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest, read_manifest

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    folder: Path

    def __post_init__(self) -> None:
        if self.folder.is_file():
            raise FacebenchError(f"{self.folder} is a file, and a run is a folder. Choose another -o.")

    @property
    def record_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def manifest_file(self) -> Path:
        return self.folder / "manifest.parquet"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def checkpoint_file(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def model_file(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def classes_file(self) -> Path:
        return self.folder / "classes.parquet"

    def record(self) -> dict[str, Any]:
        """Has `config`, `manifest_hash` and, once training has ended, `outcome`."""
        try:
            record: dict[str, Any] = json.loads(self.record_file.read_text(encoding="utf-8"))
            if record["format_version"] > FORMAT_VERSION:
                raise FacebenchError(
                    f"{self.folder} has run format {record['format_version']}, and this facebench reads up "
                    f"to {FORMAT_VERSION}. Upgrade facebench."
                )
            if not {"config", "manifest_hash", "outcome"} <= record.keys():
                raise KeyError
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise FacebenchError(
                f"{self.folder} is not a run: it has no readable run.json. Make one with `facebench train`."
            ) from None
        return record

    def manifest(self) -> Manifest:
        """The run's own copy of the manifest that it was trained on."""
        manifest = read_manifest(self.manifest_file)
        if manifest.content_hash != self.record()["manifest_hash"]:
            raise FacebenchError(f"{self.manifest_file} has been edited since training. Restore it.")
        return manifest
