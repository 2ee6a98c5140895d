import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.identities import number_identities
from facebench.manifest.schema import GROUPS
from facebench.protocols.base import Protocol, Request
from facebench.protocols.metrics import Figure, rank1_and_tar


class Heldout(Protocol):
    """The `val` rows as probes, against each identity's first training image, which every fraction has."""

    default_fars = (1e-2, 1e-3)
    expects_new_people = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        probes, train = request.manifest.kept("val"), request.manifest.training_rows()
        if not len(probes) or not len(train):
            raise FacebenchError(
                f"The protocol heldout needs val and train rows, which {request.manifest.path} lacks. "
                "Make a split with --val-per-identity 1 or more."
            )
        probes = self._without_overlap(probes).sort_by("identity")
        train = train.sort_by([("draw", "ascending"), ("key", "ascending")])
        gallery = train.take(np.unique(number_identities(train)[1], return_index=True)[1])
        self.rows = pa.concat_tables([probes, gallery])
        self._probes = len(probes)

    def score(self, vectors: np.ndarray, fars: Sequence[float]) -> list[Figure]:
        labels = number_identities(self.rows)[1]
        gallery = (vectors[self._probes :], labels[self._probes :])
        groups = self.rows["group"][: self._probes].to_numpy()
        members = {"all": np.arange(self._probes)} | {g: np.flatnonzero(groups == g) for g in GROUPS}
        return [
            dataclasses.replace(figure, group=group)
            for group, probes in members.items()
            if len(probes)
            for figure in rank1_and_tar(vectors[probes], labels[probes], fars, gallery)
        ]
