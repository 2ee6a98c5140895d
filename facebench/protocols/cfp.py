from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.protocols.base import PAIR_METRICS, Part, Protocol
from facebench.protocols.listed import Listed
from facebench.protocols.locating import find_file, last_parts, locate, numbered
from facebench.sources.tables import read_columns

VARIANTS = ("FP", "FF")  # the poses of a pair's two images: frontal or profile
FOLDS = 10


class Cfp(Protocol):
    """Celebrities in Frontal-Profile: ten folds of frontal-profile pairs, and ten of frontal pairs."""

    takes = "CFP's folder Protocol"
    metrics = PAIR_METRICS
    default_fars = (1e-2, 1e-3)

    def read(self) -> list[Path]:
        lists = {pose: self._need(self.path, f"Pair_list_{pose}.txt", 3) for pose in "FP"}
        split, files = self._need(lists["F"].parent, "Split"), list(lists.values())
        images = {
            pose: read_columns(path, {0: int, 1: str}, "an index and a path") for pose, path in lists.items()
        }
        self._variants: dict[str, tuple[pa.Array, np.ndarray, np.ndarray]] = {}
        for variant in VARIANTS:
            if (folder := find_file(split, variant, 1)) is None:
                self.notes += (f"{split} lacks {variant}, so that is not scored.",)
                continue
            sides: tuple[list[pa.Array], ...] = ([], [])
            same, folds = [], []
            numbers = [int(entry.name) for entry in folder.iterdir() if entry.name.isdecimal()]
            for fold in range(max(FOLDS, *numbers, 0)):
                for kind in ("same", "diff"):
                    files.append(self._need(self._need(folder, f"{fold + 1:02d}"), f"{kind}.txt"))
                    columns = read_columns(files[-1], {0: int, 1: int}, "two indices")
                    for side, indices, pose in zip(sides, columns, variant, strict=True):
                        side.append(_paths(indices, images[pose], files[-1], lists[pose]))
                    same += [kind == "same"] * len(columns[0])
                    folds += [fold] * len(columns[0])
            self._variants[variant] = (
                pa.concat_arrays([*sides[0], *sides[1]]),
                np.array(same),
                np.array(folds),
            )
        if not self._variants:
            raise FacebenchError(f"{split} holds neither FP nor FF. Unpack CFP again.")
        return files

    def select(self, manifest: Manifest) -> None:
        names = pa.concat_arrays([names for names, _, _ in self._variants.values()])
        people = numbered(last_parts(names, 1, skip=2))
        places = self._take(manifest, locate(names, manifest, lambda _: self.path), people)
        self._lists = []
        for variant, (names, same, folds) in self._variants.items():
            pairs, places = places[: len(names)].reshape(2, -1).T, places[len(names) :]
            self._lists.append(Listed(pairs, same, folds, self.people[pairs], variant))
        self._group(np.arange(len(self.rows)))

    def score(self, embeddings: np.ndarray) -> list[Part]:
        return [listed.score(embeddings, self.asked, self.groups) for listed in self._lists]

    def _need(self, folder: Path, name: str, depth: int = 1) -> Path:
        if (found := find_file(folder, name, depth)) is None:
            raise FacebenchError(f"{folder} holds no {name}. Give cfp= {self.takes}, whole.")
        return found


def _paths(indices: pa.Array, listing: list[pa.Array], file: Path, list_file: Path) -> pa.Array:
    """As PERSON/POSE/IMAGE."""
    paths = last_parts(pc.replace_substring(listing[1], "\\", "/"), 3).take(pc.index_in(indices, listing[0]))
    if paths.null_count:
        index = indices.filter(paths.is_null())[0]
        raise FacebenchError(
            f"{file} names image {index}, for which {list_file} has no PERSON/POSE/IMAGE path."
        )
    return paths
