from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.store import Manifest
from facebench.protocols.base import PAIR_METRICS, Part, Protocol
from facebench.protocols.listed import Listed
from facebench.protocols.locating import MissingImagesError, find_file, folded, last_parts, numbered
from facebench.scoring.vectors import lengths_of, pool
from facebench.sources.lists import bad_line, read_lines, refuse_hidden_rows, skip_titles
from facebench.sources.pair_lists import numbered_folds, of_both_kinds


class Ytf(Protocol):
    """YouTube Faces, as insightface scores it: a video is the mean of all its frames' unit vectors."""

    takes = "splits.txt or splits_corrected.txt"
    metrics = PAIR_METRICS
    default_fars = (1e-2, 1e-3)
    default_flip = False

    def read(self) -> list[Path]:
        path = (find_file(self.path, r"splits\.txt") if self.path.is_dir() else None) or self.path
        refuse_hidden_rows(path, lambda fields: len(fields) in (5, 6) and fields[-1] in ("0", "1"))
        lines = read_lines(path)
        lines = skip_titles(lines, lambda fields: any("/" in f or "\\" in f for f in fields[2:4])) or lines
        width = 6 if len(lines[0].fields) == 6 else 5  # the corrected list keeps the first label too
        for line in lines:
            fields = [field.replace("\\", "/") for field in line.fields]
            if (
                len(fields) != width
                or fields[-1] not in ("0", "1")
                or not all(f.count("/") == 1 for f in fields[2:4])
            ):
                raise bad_line(path, line, "split, pair, Name/video, Name/video, and 1 or 0")
        self._lines, self._variant = lines, "corrected labels" if width == 6 else None
        self._same = of_both_kinds(path, np.array([line.fields[-1] == "1" for line in lines]))
        self._folds = numbered_folds(path, lines, [line.fields[0] for line in lines])
        return [path]

    def select(self, manifest: Manifest) -> None:
        names = pa.array([name.replace("\\", "/") for line in self._lines for name in line.fields[2:4]])
        videos, table = folded(names).dictionary_encode(), manifest.table
        keys = table["key"].combine_chunks()
        video_of = (
            pc.index_in(folded(last_parts(keys, 2, skip=1)), videos.dictionary).fill_null(-1).to_numpy()
        )
        kept = table["dropped"].is_null().to_numpy()
        frames, sides = np.flatnonzero((video_of >= 0) & kept), videos.indices.to_numpy()
        self._video_of = video_of[frames]
        if len(missing := np.flatnonzero(~np.isin(sides, self._video_of))):
            raise MissingImagesError(
                f"{self.files[0]}, line {self._lines[missing[0] // 2].number}, names the video "
                f"{names[int(missing[0])]}, but "
                f"{manifest.path} has no frame of it. Pairs are never skipped: "
                "give --on a manifest of all Name/video/FRAME."
            )
        if len(pc.unique(last_parts(keys.take(frames), 3))) < len(frames):
            raise MissingImagesError(f"{manifest.path} holds some frames twice. Give --on one copy of YTF.")
        if dropped := np.count_nonzero((video_of >= 0) & ~kept):
            self.notes += (f"{dropped:,} frames were dropped from the manifest; their videos have the rest.",)

        people = numbered(last_parts(videos.dictionary, 1, skip=1))
        self._take(manifest, frames, people[self._video_of])
        pairs = sides.reshape(-1, 2)
        self._listed = Listed(pairs, self._same, self._folds, people[pairs], self._variant)
        self._group(np.arange(len(frames)), self._video_of)

    def score(self, embeddings: np.ndarray) -> list[Part]:
        videos = pool(embeddings, np.arange(len(embeddings)), self._video_of, 1 / lengths_of(embeddings))
        first_frames = np.unique(self._video_of, return_index=True)[1]
        return [self._listed.score(videos, self.asked, self.groups, first_frames)]
