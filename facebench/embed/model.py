"""What `report` needs of any model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.manifest.store import Manifest


class Model(ABC):
    fingerprint = ""  # changes whenever the embeddings could; a model without one is not cached
    trained_on: Sequence[Manifest] = ()  # known only for our own runs; the latest first
    caveats: Sequence[str] = ()  # what a reader of its scores must know
    alignment: str | None = None  # of the crops that it takes; None if it never sees pixels
    flip: bool | None = None  # whether the mirror image's embedding is added; None if unknown

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def embed(self, rows: pa.Table, folder: Path) -> np.ndarray:
        """(len(rows), dim), not normalised. `folder` is what the rows' files are relative to."""

    def describe(self) -> dict[str, Any]:
        """What a result records about the model."""
        return {"model_hash": self.fingerprint, "flip": self.flip}
