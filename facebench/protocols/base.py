"""What a protocol states: which images it needs, and how their embeddings become figures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.protocols.groups import group_items
from facebench.scoring.comparisons import Asked
from facebench.scoring.figure import Figure, Groups
from facebench.scoring.identification import Identification
from facebench.scoring.verification import Verification

# A boolean column that `report` adds to the manifest: a model under test was trained on this very image.
TRAINED_ON = "_trained_on"
PAIR_METRICS = ("accuracy", "tar", "auc", "eer")


@dataclass(frozen=True)
class Choices:
    """The user's. Where one is None or empty, each protocol has its own."""

    role: str | None = None
    allow_overlap: bool = False
    fars: Sequence[float] = ()
    rule: str | None = None
    by: str | None = None
    pooling: str | None = None


@dataclass(frozen=True)
class Part:
    """A protocol's figures, or those of one of its variants, with the scores that plots are drawn from."""

    figures: list[Figure]
    verifications: Sequence[Verification] = ()  # one for each trial or gallery
    identifications: Sequence[Identification] = ()
    variant: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


class Protocol(ABC):
    takes: ClassVar[str] = ""  # what PATH is, in NAME=PATH
    default_fars: ClassVar[tuple[float, ...]]
    metrics: ClassVar[tuple[str, ...]] = ("rank1", "rank1_per_identity", "tar")
    default_rule: ClassVar[str] = "strict"
    default_flip: ClassVar[bool] = True
    expects_new_people: ClassVar[bool] = True

    # These are set by `select`.
    rows: pa.Table  # the images to embed
    people: np.ndarray  # for each of them a number that only images of one person share, or -1
    groups: Groups | None = None
    overlap = 0  # test images that were trained on: left out, or kept by request

    # Options of `prepare` for images that come with the protocol's files, and whether no others will do.
    own_images: dict[str, Any] | None = None
    only_own_images = False
    own_image_count = 12_000  # or about that, as in most .bin files

    def __init__(self, path: Path, choices: Choices) -> None:
        self.path, self.choices = path, choices
        self.asked = Asked(choices.fars or self.default_fars, choices.rule or self.default_rule)
        self.notes: tuple[str, ...] = ()
        self.files = self.read()

    def read(self) -> list[Path]:
        """Reads the protocol's files, and names them."""
        return []

    @abstractmethod
    def select(self, manifest: Manifest) -> None:
        """Finds the images. It may be called on several shallow copies, so it changes nothing in place."""

    @abstractmethod
    def score(self, embeddings: np.ndarray) -> list[Part]:
        """`embeddings` are those of `rows`, not normalised."""

    def _group(self, rows: np.ndarray, item_of_row: np.ndarray | None = None) -> None:
        """Each item is one of these places in `rows`; or all of them that `item_of_row` gives it."""
        self.groups = group_items(self.rows, self.choices.by, rows, item_of_row)

    def _without_overlap(self, rows: pa.Table, manifest: Manifest) -> pa.Table:
        """For our own protocols, which may choose their images."""
        trained = rows[TRAINED_ON].to_numpy()
        self.overlap = int(trained.sum())
        if self.choices.allow_overlap:
            return rows
        if trained.all():
            raise FacebenchError(
                f"All {len(rows):,} images to score in {manifest.path} were trained on, so they "
                "are no test. Score other images, train on a split, or give `report` --allow-overlap."
            )
        return rows.filter(~trained)

    def _take(self, manifest: Manifest, named: np.ndarray, people: np.ndarray) -> np.ndarray:
        """For published protocols, whose figures mean nothing with images left out. Sets `rows` to the
        `named` ones, once each, and returns their places there."""
        used = np.zeros(len(manifest.table), bool)
        used[named] = True
        self.rows = manifest.table if used.all() else manifest.table.filter(used)
        self.overlap = int(self.rows[TRAINED_ON].to_numpy().sum())
        if self.overlap and not self.choices.allow_overlap:
            raise FacebenchError(
                f"{self.overlap:,} of the {len(self.rows):,} images that {self.path} names were trained "
                "on, so they are no test. Train on other images, or give `report` --allow-overlap."
            )
        places = (np.cumsum(used) - 1)[named]
        self.people = np.empty(len(self.rows), np.int64)
        self.people[places] = people
        return np.asarray(places)
