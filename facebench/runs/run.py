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

    def keep_manifest(self, manifest: Manifest) -> None:
        """Store a copy that knows every image's bytes, so that `report` need not read the training set."""
        table = manifest.table
        unread = pc.and_(table["dropped"].is_null(), table["digest"].is_null()).combine_chunks()
        if unread.true_count:
            found = digests_of(table.filter(unread), manifest.folder)
            if self.checkpoint_file.exists():
                before = self.manifest().table["source_digest"].filter(unread)
                if pc.any(pc.not_equal(before, found)).as_py():
                    raise FacebenchError(
                        f"Images of {manifest.path} have changed since {self.folder} was started. "
                        "Restore them, or choose another -o."
                    )
            photos = table["source_digest"].combine_chunks()
            # Not `digest`, which would change the content hash.
            table = with_columns(table, source_digest=pc.replace_with_mask(photos, unread, found))
        write_manifest(self.manifest_file, rebase(table, manifest.folder, self.folder), manifest.metadata)

    def manifest(self) -> Manifest:
        """The run's own copy of the manifest that it was trained on."""
        manifest = read_manifest(self.manifest_file)
        if manifest.content_hash != self.record()["manifest_hash"]:
            raise FacebenchError(f"{self.manifest_file} has been edited since training. Restore it.")
        return manifest
