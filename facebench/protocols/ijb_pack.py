"""The files of insightface's IJB-B and IJB-C packs, with templates numbered from 0."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.protocols.locating import find_file, find_files
from facebench.runtime.ordering import evenly
from facebench.sources.tables import read_columns

MAX_TEMPLATE_ID = 100_000_000
SAMPLED_LANDMARKS = 200


class Pack:
    def __init__(self, path: Path) -> None:
        if (faces := find_file(path, r".*_face_tid_mid\.txt")) is None:
            raise FacebenchError(f"{path} holds no meta/ijb*_face_tid_mid.txt. Give the folder IJBB or IJBC.")
        self.folder, self.files = faces.parent, [faces]
        self.photos = find_file(self.folder.absolute().parent, "loose_crop", 1)
        self._read_faces(faces)
        self._read_detections()
        self.pairs, self.searches = self._read_pairs(), self._read_searches()
        if not self.pairs and not self.searches:
            raise FacebenchError(
                f"{self.folder} holds neither *_template_pair_label.txt nor *_1N_*.csv. Unpack it again."
            )

    def _find(self, pattern: str) -> Path | None:
        found = find_file(self.folder, pattern, 1)
        self.files += [found] if found else []
        return found

    def _read_faces(self, path: Path) -> None:
        self.names, templates, media = read_columns(
            path, {0: str, 1: int, 2: int}, "an image, its template and its media"
        )
        ids, self.template_of = np.unique(templates.to_numpy(), return_inverse=True)
        if ids[0] < 0 or ids[-1] > MAX_TEMPLATE_ID:
            raise FacebenchError(f"The template ids in {path} must be between 0 and {MAX_TEMPLATE_ID:,}.")
        self._count, self._number_after = len(ids), np.zeros(ids[-1] + 3, np.int32)
        self._number_after[ids + 1] = np.arange(1, len(ids) + 1)
        media = np.unique(media.to_numpy(), return_inverse=True)[1]
        _, places, sizes = np.unique(
            self.template_of * len(media) + media, return_inverse=True, return_counts=True
        )
        self.media_sizes = sizes[places]

    def _read_detections(self) -> None:
        if (path := self._find(r".*_name_5pts_score\.txt")) is None:
            raise FacebenchError(f"{self.folder} holds no *_name_5pts_score.txt. Unpack it again.")
        kinds: dict[int, type] = {0: str} | dict.fromkeys(range(1, 12), float)
        names, *numbers = read_columns(path, kinds, "an image, five points and a score")
        rows = pa.array(np.arange(len(names))) if names.equals(self.names) else pc.index_in(self.names, names)
        if rows.null_count:
            raise FacebenchError(
                f"{self.files[0]} names {self.names.filter(rows.is_null())[0]}, which {path} lacks."
            )
        self.landmark_file, self.detector_scores = path, numbers[10].take(rows).to_numpy()
        self.sampled = evenly(np.arange(len(rows)), SAMPLED_LANDMARKS)
        self.landmarks = np.stack(
            [column.take(rows.take(self.sampled)).to_numpy() for column in numbers[:10]], 1
        )

    def _read_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Each pair's two templates, and whether they show one person."""
        if (path := self._find(r".*_template_pair_label\.txt")) is None:
            return None
        first, second, labels = read_columns(path, {0: int, 1: int, 2: int}, "two templates and 1 or 0")
        if not 0 <= (labels := labels.to_numpy()).min() <= labels.max() <= 1:
            raise FacebenchError(
                f"The labels in {path} must be 1 or 0, not {labels[(labels < 0) | (labels > 1)][0]}."
            )
        return self._templates(first, path), self._templates(second, path), labels == 1

    def _read_searches(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]] | None:
        """Every template's subject, the probes, and the galleries."""
        galleries, probes = (
            find_files(self.folder, r".*_1N_gallery_[GS]\d\.csv", 1),
            self._find(r".*_1N_probe_mixed\.csv"),
        )
        if not galleries or probes is None:
            return None
        if len(galleries) != 2:
            raise FacebenchError(
                f"1:N takes two galleries, and {self.folder} holds {len(galleries)}. Unpack it again."
            )
        self.files += galleries
        subjects, members = np.full(self._count, np.iinfo(np.int64).min), []
        for path in (probes, *galleries):
            ids, people = read_columns(path, {0: int, 1: int}, "a template and its subject")
            templates, people = self._templates(ids, path), people.to_numpy()
            fresh = subjects[templates] == np.iinfo(np.int64).min
            subjects[templates[fresh]] = people[fresh]
            if len(clashes := np.flatnonzero(subjects[templates] != people)):
                raise FacebenchError(f"{path} gives the template {ids[int(clashes[0])]} a second subject.")
            members.append(np.unique(templates))
        return np.unique(subjects, return_inverse=True)[1], members[0], members[1:]

    def _templates(self, ids: pa.Array, path: Path) -> np.ndarray:
        numbers = self._number_after.take(ids.to_numpy() + 1, mode="clip")
        if not numbers.all():
            raise FacebenchError(
                f"{path} names the template {ids[int(numbers.argmin())]}, which has no image in "
                f"{self.files[0]}."
            )
        numbers -= 1
        return numbers
