"""What a protocol states: which images it needs, and how their vectors become figures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.protocols.metrics import Figure

# A boolean column that `report` adds to the manifest: a model under test was trained on this very image.
TRAINED_ON = "_trained_on"


@dataclass(frozen=True)
class Request:
    manifest: Manifest
    file: Path | None = None  # from NAME=PATH
    role: str | None = None
    allow_overlap: bool = False


class Protocol(ABC):
    default_fars: ClassVar[tuple[float, ...]]
    takes_file: ClassVar[bool] = False
    expects_new_people: ClassVar[bool] = True

    rows: pa.Table  # the images to embed
    overlap = 0  # test images that were trained on: left out, or kept by request

    def __init__(self, request: Request) -> None:
        self.request = request

    @abstractmethod
    def score(self, vectors: np.ndarray, fars: Sequence[float]) -> list[Figure]:
        """`vectors` are the unit vectors of `rows`."""

    def _count_overlap(self, rows: pa.Table) -> np.ndarray:
        trained: np.ndarray = rows[TRAINED_ON].to_numpy()
        self.overlap = int(trained.sum())
        return trained

    def _without_overlap(self, rows: pa.Table) -> pa.Table:
        """For our own protocols, which may choose their images."""
        trained = self._count_overlap(rows)
        if self.request.allow_overlap:
            return rows
        if trained.all():
            raise FacebenchError(
                f"All {len(rows):,} images to score in {self.request.manifest.path} were trained on, so they "
                "are no test. Give other images with --on, train on a split, or add --allow-overlap."
            )
        return rows.filter(~trained)

    def _refuse_overlap(self, rows: pa.Table) -> None:
        """For published protocols, whose figures mean nothing with images left out."""
        if self._count_overlap(rows).any() and not self.request.allow_overlap:
            raise FacebenchError(
                f"{self.overlap:,} of the {len(rows):,} images that {self.request.file} names were trained "
                "on, so they are no test. Train on other images, or add --allow-overlap."
            )
