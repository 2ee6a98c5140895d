"""What `report` needs of any model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError, check_choice
from facebench.manifest.store import Manifest

# Mean and deviation of red, green and blue, on the scale 0 to 255.
PREPROCESSING = {
    "arcface": (np.full(3, 127.5), np.full(3, 127.5)),
    "imagenet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "raw": (np.zeros(3), np.ones(3)),
}


@dataclass(frozen=True)
class ModelOptions:
    device: str | None = None
    preprocess: str | None = None  # this and bgr describe foreign models; runs carry their own
    bgr: bool = False
    backbone: str | None = None  # a user's own backbone that runs may import, or that of a state dict
    precision: str | None = None

    def __post_init__(self) -> None:
        if self.preprocess is not None:
            check_choice("preprocessing", self.preprocess, PREPROCESSING)
        if self.precision is not None:
            check_choice("precision", self.precision, ("fp32", "bf16"))


class Model(ABC):
    trained_on: Sequence[Manifest] = ()  # known only for our own runs; the latest first
    caveats: Sequence[str] = ()  # what a reader of its scores must know
    alignment: str | None = None  # of the crops that it takes; None if it never sees pixels

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def embed(self, rows: pa.Table, folder: Path, flip: bool = True) -> np.ndarray:
        """(len(rows), dim), not normalised. `folder` is what the rows' files are relative to."""

    def finite_embeddings(self, rows: pa.Table, folder: Path, flip: bool = True) -> np.ndarray:
        embeddings = self.embed(rows, folder, flip)
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", embeddings, embeddings, dtype=np.float64)
        if len(broken := np.flatnonzero(~np.isfinite(squares))):
            raise FacebenchError(
                f"{self.path} gives NaN or infinite embeddings for {len(broken):,} images, such as "
                f"{rows['key'][int(broken[0])]}. Check the model and its input scaling."
            )
        return embeddings

    @abstractmethod
    def stamp(self) -> object:
        """Changes when its weights or its file do."""

    @abstractmethod
    def describe(self, flip: bool) -> dict[str, Any]:
        """What a result records about the model, once it has embedded."""
