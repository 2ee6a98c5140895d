import dataclasses

import numpy as np
import pyarrow as pa

from facebench.errors import FacebenchError
from facebench.manifest.identities import number_identities
from facebench.manifest.schema import GROUPS
from facebench.manifest.store import Manifest
from facebench.protocols.base import Part, Protocol
from facebench.scoring.comparisons import all_against_all
from facebench.scoring.figure import Items
from facebench.scoring.resampling import Units


class Heldout(Protocol):
    """The `val` rows as probes, against each identity's first training image, which every fraction has."""

    default_fars = (1e-2, 1e-3)
    expects_new_people = False

    def select(self, manifest: Manifest) -> None:
        probes, train = manifest.kept("val"), manifest.training_rows()
        if not len(probes) or not len(train):
            raise FacebenchError(
                f"The protocol heldout needs val and train rows, which {manifest.path} lacks. "
                "Make a split with --val-per-identity 1 or more."
            )
        probes = self._without_overlap(probes, manifest).sort_by("identity")
        train = train.sort_by([("draw", "ascending"), ("key", "ascending")])
        gallery = train.take(np.unique(number_identities(train)[1], return_index=True)[1])
        self.rows = pa.concat_tables([probes, gallery])
        self.people = number_identities(self.rows)[1]
        self._probes = len(probes)
        self._group(np.arange(len(self.rows)))

    def score(self, embeddings: np.ndarray) -> list[Part]:
        images, (fars, rule) = np.arange(len(self.rows)), (self.asked.fars, self.asked.rule)
        items, (probes, gallery) = (
            Items(Units(self.people), images, self.groups),
            np.split(images, [self._probes]),
        )
        pairs, ranks = all_against_all(embeddings, items, probes, gallery, self.asked)
        whole = Part([*ranks.figures(), *pairs.figures(fars, rule), *ranks.per_identity()], [pairs], [ranks])

        items, group_of = (
            dataclasses.replace(items, groups=None),
            self.rows["group"][: self._probes].to_numpy(),
        )
        for group in GROUPS:
            if len(members := probes[group_of == group]):
                pairs, ranks = all_against_all(embeddings, items, members, gallery, self.asked)
                figures = [*ranks.figures(), *pairs.figures(fars, rule)]
                whole.figures.extend(dataclasses.replace(figure, group=group) for figure in figures)
        return [whole]
