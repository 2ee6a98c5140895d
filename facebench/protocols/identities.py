import numpy as np

from facebench.errors import FacebenchError
from facebench.manifest.identities import number_identities
from facebench.manifest.store import Manifest
from facebench.protocols.base import Part, Protocol
from facebench.scoring.comparisons import all_against_all
from facebench.scoring.figure import Items
from facebench.scoring.resampling import Units


class Identities(Protocol):
    """TAR@FAR over all pairs; rank-1 with each image that has a mate as a probe against all others."""

    default_fars = (1e-3, 1e-4, 1e-5, 1e-6)

    def select(self, manifest: Manifest) -> None:
        role = self.choices.role or ("test" if len(manifest.kept("test")) else None)
        if not len(rows := manifest.labelled(role)):
            raise FacebenchError(
                f"{manifest.path} has no {role or 'kept'} rows. `facebench split` gives rows their roles."
            )
        self.rows = self._without_overlap(rows, manifest).sort_by("identity")
        self.people = number_identities(self.rows)[1]
        self._group(np.arange(len(self.rows)))

    def score(self, embeddings: np.ndarray) -> list[Part]:
        images = np.arange(len(self.rows), dtype=np.int32)
        pairs, ranks = all_against_all(
            embeddings, Items(Units(self.people), images, self.groups), images, None, self.asked
        )
        figures = [*ranks.figures(), *pairs.figures(self.asked.fars, self.asked.rule), *ranks.per_identity()]
        return [Part(figures, [pairs], [ranks])]
