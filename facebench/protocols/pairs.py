from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.protocols.base import PAIR_METRICS, Part, Protocol
from facebench.protocols.listed import Listed
from facebench.protocols.locating import last_parts, locate, numbered, without_extension
from facebench.sources.lists import check_list
from facebench.sources.pair_lists import DEFAULT_FOLDS, consecutive_folds, read_pair_list

# Lists have a few wrong labels. Names that agree with fewer than this share are not the people's.
MIN_AGREEMENT = 0.9


class Pairs(Protocol):
    """A list of pairs, or insightface's .bin: accuracy over folds; TAR@FAR, AUC and EER over all pairs."""

    takes = "a list of pairs or a .bin"
    metrics = PAIR_METRICS
    default_fars = (1e-2, 1e-3)

    def read(self) -> list[Path]:
        if check_list(self.path).suffix.lower() == ".bin":
            self.own_images = {"source": self.path, "format": "bin", "aligned": True}
            self.only_own_images = True
        else:
            self._list = read_pair_list(self.path)
        return [self.path]

    def select(self, manifest: Manifest) -> None:
        if self.only_own_images:
            rows, same, people = *self._pairs_of_bin(manifest), None
            folds = consecutive_folds(len(same), DEFAULT_FOLDS)
        else:
            names, lines = [name for pair in self._list.images for name in pair], self._list.line_numbers
            rows = locate(names, manifest, lambda at: f"{self.path}, line {lines[at]},")
            same, folds = self._list.same, self._list.folds
            people = _people(self.path, manifest.table.select(["key", "identity"]).take(rows), same)
        mates = np.where(same, np.arange(len(same)), -1).repeat(2) if people is None else people.ravel()
        self._listed = Listed(self._take(manifest, rows, mates).reshape(-1, 2), same, folds, people)
        self._group(np.arange(len(self.rows)))

    def score(self, embeddings: np.ndarray) -> list[Part]:
        return [self._listed.score(embeddings, self.asked, self.groups)]

    def _pairs_of_bin(self, manifest: Manifest) -> tuple[np.ndarray, np.ndarray]:
        table = manifest.table
        if len(dropped := table.filter(table["dropped"].is_valid())):
            raise FacebenchError(
                f"In {self.path}, the image {dropped['key'][0]} is {dropped['dropped'][0]}. "
                "Pairs are never skipped."
            )
        return np.arange(len(table)), table["same"].to_numpy()[::2]


def _people(path: Path, sides: pa.Table, same: np.ndarray) -> np.ndarray | None:
    """By the manifest, or by files named as Ann_Lee_0001.jpg is, if that agrees with the list."""
    stems = without_extension(last_parts(sides["key"].combine_chunks(), 1))
    for names in (sides["identity"], pc.replace_substring_regex(stems, r"_\d+$", "")):
        if not names.null_count:
            people = numbered(names).reshape(-1, 2)
            agrees = (people[:, 0] == people[:, 1]) == same
            if min(agrees[same].mean(), agrees[~same].mean()) >= MIN_AGREEMENT:
                return people
            if max(agrees[same].mean(), agrees[~same].mean()) <= 1 - MIN_AGREEMENT:
                raise FacebenchError(
                    f"The labels in {path} are the reverse of the images' identities. "
                    "Write 1 for one person, and 0 for two."
                )
    return None
