"""What a study keeps of each training. docs/studies.md lists the files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.results.rows import Measured, Row
from facebench.runtime.files import atomic, write_json

FORMAT_VERSION = 1
FACTS_KEY = b"facebench"


@dataclass(frozen=True)
class Scores:
    measured: list[Measured]
    facts: Row  # notes, curves, and how the run was made


@dataclass(frozen=True)
class CellFolder:
    path: Path

    @property
    def run(self) -> Path:
        return self.path / "run"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def failure_file(self) -> Path:
        return self.path / "failure.json"

    def scores(self, stamp: str) -> Path:
        return self.path / f"scores-{stamp}.parquet"

    def failure(self) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self.failure_file.read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError):
            return None

    def fail(self, reason: str, *, diverged: bool = False) -> None:
        write_json(self.failure_file, {"reason": reason, "diverged": diverged})


def write_scores(path: Path, scores: Scores) -> None:
    table = pa.table(
        {
            "row": [json.dumps(each.row) for each in scores.measured],
            "slack": [each.slack for each in scores.measured],
            "replicates": pa.array([each.replicates for each in scores.measured], pa.list_(pa.float32())),
        },
        metadata={FACTS_KEY: json.dumps(scores.facts | {"format_version": FORMAT_VERSION})},
    )
    with atomic(path) as draft:
        pq.write_table(table, draft, write_page_checksum=True)


def read_scores(path: Path) -> Scores:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        facts = json.loads(table.schema.metadata[FACTS_KEY])
        check_version(path, facts["format_version"])
        replicates = [None if not each.is_valid else np.asarray(each.values) for each in table["replicates"]]
        rows = map(json.loads, table["row"].to_pylist())
        return Scores(list(map(Measured, rows, replicates, table["slack"].to_pylist())), facts)
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        raise FacebenchError(f"{path} is damaged. Delete it, and its run is scored again.") from None


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise FacebenchError(
            f"{path} has study format {version}, and this facebench reads up to {FORMAT_VERSION}. "
            "Upgrade facebench."
        )
