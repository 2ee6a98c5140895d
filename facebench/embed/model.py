"""What `report` needs of any model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.manifest.store import Manifest


@dataclass(frozen=True)
class ModelOptions:
    device: str | None = None
    preprocess: str | None = None  # this and bgr describe foreign models; runs carry their own
    bgr: bool = False
    backbone: str | None = None  # a user's own backbone that runs may import, or that of a state dict
    precision: str | None = None


class Model(ABC):
    trained_on: Sequence[Manifest] = ()  # known only for our own runs; the latest first
    caveats: Sequence[str] = ()  # what a reader of its scores must know
    alignment: str | None = None  # of the crops that it takes; None if it never sees pixels

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def embed(self, rows: pa.Table, folder: Path, flip: bool = True) -> np.ndarray:
        """(len(rows), dim), not normalised. `folder` is what the rows' files are relative to."""

    @abstractmethod
    def describe(self, flip: bool) -> dict[str, Any]:
        """What a result records about the model, once it has embedded."""
