import dataclasses
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.identities import components
from facebench.manifest.store import Manifest
from facebench.protocols.base import Part, Protocol
from facebench.protocols.ijb_pack import Pack
from facebench.protocols.locating import MissingImagesError, locate
from facebench.scoring.comparisons import open_set, score_pairs
from facebench.scoring.figure import Items, means_of
from facebench.scoring.identification import Identification
from facebench.scoring.resampling import Units
from facebench.scoring.vectors import lengths_of, pool
from facebench.scoring.verification import Verification, impostors_to_keep

# What weighs an image within its template: its embedding's length, and the detector's score.
POOLINGS = ("length+score", "length", "score", "equal")
OPEN_SET_FARS = (1e-1, 1e-2)
RANKS = (1, 5, 10)
CROPS = {227_630: "IJB-B", 469_375: "IJB-C"}
MAX_LANDMARK_GAP = 0.5  # pixels


class Ijb(Protocol):
    """IJB-B and IJB-C from insightface's pack: 1:1 between templates, and open-set 1:N."""

    takes = "the folder IJBB or IJBC of insightface's pack"
    metrics = (*Protocol.metrics, "rank5", "rank10", "dir")
    default_fars = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
    default_rule = "nearest"

    def read(self) -> list[Path]:
        self._pooling = self.choices.pooling or POOLINGS[0]
        self._pack = pack = Pack(self.path)
        if pack.photos:
            self.own_images = {"source": pack.photos, "format": "unlabelled", "landmarks": pack.landmark_file}
            self.own_image_count = len(pack.names)
        if pack.pairs is None or pack.searches is None:
            self.notes += (
                f"{pack.folder} lacks the files for {'1:1' if pack.pairs is None else '1:N'}, so that is "
                "not scored.",
            )
        return pack.files

    def select(self, manifest: Manifest) -> None:
        pack = self._pack
        rows = locate(pack.names, manifest, lambda _: pack.files[0])
        # Both packs number their crops from 1.jpg, so names alone do not tell them apart.
        if {len(pack.names), len(manifest.table)} == set(CROPS):
            raise MissingImagesError(
                f"{manifest.path} holds {CROPS[len(manifest.table)]}, and {pack.folder} is "
                f"{CROPS[len(pack.names)]}."
            )
        points = manifest.table["landmarks"].take(rows[pack.sampled])
        used = pc.list_flatten(points).to_numpy()
        if (
            used.size == pack.landmarks.size
            and np.median(np.abs(used - pack.landmarks.ravel())) > MAX_LANDMARK_GAP
        ):
            problem = f"{manifest.path} was not aligned by the points in {pack.landmark_file}"
            if self.own_images:
                raise MissingImagesError(f"{problem}.")
            self.notes += (f"{problem}, as the published figures were.",)
        self._images = self._take(manifest, rows, pack.template_of)
        self._group(self._images, pack.template_of)

    def score(self, embeddings: np.ndarray) -> list[Part]:
        pack = self._pack
        weights = (pack.detector_scores if "score" in self._pooling else 1) / pack.media_sizes
        if "length" not in self._pooling:
            weights /= lengths_of(embeddings)[self._images]
        templates = pool(embeddings, self._images, pack.template_of, weights)
        if not np.isfinite(templates).all():
            raise FacebenchError(
                "The embeddings are too large to add up. Check the model and its input scaling."
            )
        shown = np.empty(len(templates), np.int64)
        shown[pack.template_of] = self._images
        parts = [self._one_to_one(templates, shown)] if pack.pairs else []
        parts += [self._one_to_many(templates, shown)] if pack.searches else []
        return [
            dataclasses.replace(part, details=part.details | {"pooling": self._pooling}) for part in parts
        ]

    def _one_to_one(self, templates: np.ndarray, shown: np.ndarray) -> Part:
        assert self._pack.pairs
        (first, second, same), (fars, rule) = self._pack.pairs, (self.asked.fars, self.asked.rule)
        genuine = np.flatnonzero(same)
        items = Items(Units(components(len(templates), first[genuine], second[genuine])), shown, self.groups)
        keep = impostors_to_keep(fars, rule, len(same) - len(genuine))
        pairs = Verification.of_list(items, score_pairs(templates, first, second), same, keep)
        return Part(pairs.figures(fars, rule), [pairs], variant="1:1")

    def _one_to_many(self, templates: np.ndarray, shown: np.ndarray) -> Part:
        assert self._pack.searches
        subjects, probes, galleries = self._pack.searches
        items = Items(Units(subjects), shown, self.groups)
        searches, found = zip(
            *(open_set(templates, items, probes, gallery) for gallery in galleries), strict=True
        )
        mated, places = (
            np.concatenate([one.probes for one in found]),
            np.concatenate([one.ranks for one in found]),
        )
        ranks = Identification(items, mated, places, max(map(len, galleries)))
        fars, rule = self.choices.fars or OPEN_SET_FARS, self.choices.rule or "ijb"
        figures = [
            *ranks.figures(RANKS),
            *ranks.per_identity(),
            *means_of([s.figures(fars, rule, "dir") for s in searches]),
        ]
        return Part(figures, searches, [ranks], "1:N", {"galleries": len(galleries)})
