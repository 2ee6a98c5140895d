"""Scoring a list of pairs in folds, which `pairs`, `cfp` and `ytf` share."""

from dataclasses import dataclass

import numpy as np

from facebench.protocols.base import Part
from facebench.scoring.comparisons import Asked, score_pairs
from facebench.scoring.contest import Scored
from facebench.scoring.figure import Groups, Items
from facebench.scoring.pair_metrics import auc_and_eer, fold_accuracy
from facebench.scoring.resampling import Units
from facebench.scoring.verification import Verification


@dataclass(frozen=True)
class Listed:
    pairs: np.ndarray  # (pairs, 2) numbers of images or templates
    same: np.ndarray
    folds: np.ndarray
    people: np.ndarray | None  # like `pairs`; without them, intervals resample the folds
    variant: str | None = None

    def score(
        self, embeddings: np.ndarray, asked: Asked, groups: Groups | None, rows: np.ndarray | None = None
    ) -> Part:
        """`groups` and `rows`, the images that show templates, are by the numbers in `pairs`."""
        # Each side of each pair is an item of its own, since an image may be in several folds.
        sides, firsts = self.pairs.ravel(), np.arange(0, self.pairs.size, 2)
        items = Items(
            Units(self.folds.repeat(2), "folds") if self.people is None else Units(self.people.ravel()),
            sides if rows is None else rows[sides],
            groups and Groups(groups.names, groups.of_item[sides]),
        )
        pairs = Scored(score_pairs(embeddings, self.pairs[:, 0], self.pairs[:, 1]).scores, firsts, firsts + 1)
        verification = Verification.of_list(items, pairs, self.same, len(self.same))
        figures = [
            *fold_accuracy(items, pairs, self.same, self.folds),
            *verification.figures(asked.fars, asked.rule),
            *auc_and_eer(items, pairs, self.same),
        ]
        return Part(figures, [verification], variant=self.variant)
