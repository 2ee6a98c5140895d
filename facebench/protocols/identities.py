from collections.abc import Sequence

import numpy as np

from facebench.errors import FacebenchError
from facebench.manifest.identities import number_identities
from facebench.protocols.base import Protocol, Request
from facebench.protocols.metrics import Figure, rank1_and_tar


class Identities(Protocol):
    """TAR@FAR over all pairs; rank-1 with each image that has a mate as a probe against all others."""

    default_fars = (1e-3, 1e-4, 1e-5, 1e-6)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        manifest = request.manifest
        role = request.role or ("test" if len(manifest.kept("test")) else None)
        rows = manifest.labelled(role)
        if not len(rows):
            raise FacebenchError(
                f"{manifest.path} has no {role or 'kept'} rows. `facebench split` gives rows their roles."
            )
        self.rows = self._without_overlap(rows).sort_by("identity")

    def score(self, vectors: np.ndarray, fars: Sequence[float]) -> list[Figure]:
        return rank1_and_tar(vectors, number_identities(self.rows)[1], fars)
