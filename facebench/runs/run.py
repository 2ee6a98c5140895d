"""The run folder. docs/training.md lists its files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.digests import digests_of
from facebench.manifest.schema import with_columns
from facebench.manifest.store import Manifest, read_manifest, rebase, write_manifest
from facebench.version import __version__

FORMAT_VERSION = 2
# How every run of format 1 was trained.
CONFIG_OF_FORMAT_1 = {
    "init": None,
    "accumulate": 1,
    "sampler": "instance",
    "per_identity": 4,
    "reweight": "none",
    "sample_rate": 1.0,
    "broadface": 0,
    "compensate": True,
    "broadface_warmup": 0.1,
}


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

    @property
    def tensorboard_folder(self) -> Path:
        return self.folder / "tensorboard"

    def earlier_manifest_file(self, number: int) -> Path:
        return self.folder / f"manifest-earlier-{number}.parquet"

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
            if record["format_version"] == 1:
                record |= {
                    "config": record["config"] | CONFIG_OF_FORMAT_1,
                    "earlier_manifest_hashes": [],
                    "training_known": True,
                }
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise FacebenchError(
                f"{self.folder} is not a run: it has no readable run.json. Make one with `facebench train`."
            ) from None
        return record

    def begun_by(self) -> str:
        """The version of facebench that started it, or would."""
        if not self.record_file.exists():
            return __version__
        record = self.record()
        return str(record.get("begun_by") or record["versions"]["facebench"])

    def finished_record(self) -> dict[str, Any]:
        if not (record := self.record())["outcome"]:
            raise FacebenchError(
                f"{self.folder} has not finished training. Give its `train` command again first."
            )
        return record

    def keep_manifests(self, manifest: Manifest, earlier: list[Manifest]) -> None:
        """Store copies that know every image's bytes, so that `report` need not read the training sets."""
        for number, other in enumerate(earlier, 1):
            write_manifest(
                self.earlier_manifest_file(number),
                rebase(other.table, other.folder, self.folder),
                other.metadata,
            )
        table = manifest.table
        unread = pc.and_(table["dropped"].is_null(), table["digest"].is_null()).combine_chunks()
        if unread.true_count:
            found = digests_of(table.filter(unread), manifest.folder)
            if self.checkpoint_file.exists():
                before = read_manifest(self.manifest_file).table["source_digest"].filter(unread)
                if pc.any(pc.not_equal(before, found)).as_py():
                    raise FacebenchError(
                        f"Images of {manifest.path} have changed since {self.folder} was started. "
                        "Restore them, or choose another -o."
                    )
            photos = table["source_digest"].combine_chunks()
            # Not `digest`, which would change the content hash.
            table = with_columns(table, source_digest=pc.replace_with_mask(photos, unread, found))
        write_manifest(self.manifest_file, rebase(table, manifest.folder, self.folder), manifest.metadata)

    def manifests(self) -> list[Manifest]:
        """Copies of what it was trained on: its own manifest, then those behind its first weights."""
        record = self.record()
        hashes = {self.manifest_file: record["manifest_hash"]}
        hashes |= {
            self.earlier_manifest_file(n): h for n, h in enumerate(record["earlier_manifest_hashes"], 1)
        }
        manifests = [read_manifest(path) for path in hashes]
        for manifest, (path, expected) in zip(manifests, hashes.items(), strict=True):
            if manifest.content_hash != expected:
                raise FacebenchError(f"{path} has been edited since training. Restore it.")
        return manifests
