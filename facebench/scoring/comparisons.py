"""The ways in which protocols compare their items. Each gives a verification and an identification."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facebench.errors import FacebenchError
from facebench.scoring import verification
from facebench.scoring.contest import DEEPEST_RANK, Contest, Scored
from facebench.scoring.figure import Items
from facebench.scoring.identification import Identification
from facebench.scoring.search import TILE, Side, genuine_pairs, search
from facebench.scoring.vectors import CELLS_AT_ONCE, pair_scores, unit_vectors
from facebench.scoring.verification import Impostors, Verification, impostors_to_keep

SAMPLED_ITEMS = 300  # a side, for the histogram of impostor scores
MISSED = -3.0  # below any threshold


@dataclass(frozen=True)
class Asked:
    fars: Sequence[float]
    rule: str


def all_against_all(
    embeddings: np.ndarray,
    items: Items,
    probes: np.ndarray,
    gallery: np.ndarray | None,
    asked: Asked,
    ranked: bool = True,
    tile: int = TILE,
) -> tuple[Verification, Identification]:
    """Items against a gallery of others; without one, each against all the rest. Units are the identities."""
    labels, mutual = items.units.of_item, gallery is None
    gallery = probes if gallery is None else gallery
    mine = Side(embeddings, probes, labels[probes])
    theirs = None if mutual else Side(embeddings, gallery, labels[gallery])
    pairs_of_item = _strangers(labels, np.zeros_like(labels), probes, gallery, mutual)
    count = int(pairs_of_item.sum()) // 2
    genuine_count = (len(probes) * (len(probes) - 1) // 2 if mutual else len(probes) * len(gallery)) - count
    if genuine_count > verification.MAX_KEPT_SCORES:
        raise FacebenchError(
            f"{genuine_count:,} genuine pairs are more than the {verification.MAX_KEPT_SCORES:,} scores "
            "that may be held. Score a split's test rows."
        )
    keep = impostors_to_keep(asked.fars, asked.rule, count)

    genuine, best = genuine_pairs(mine, theirs), np.full(len(probes), -np.inf)
    for side in (genuine.first, genuine.second)[: ranked * (1 + mutual)]:
        np.maximum.at(best, side, genuine.scores)
    contest = Contest(np.where(best > -np.inf, best, np.inf)[:, None], keep)
    search(mine, theirs, [contest], tile)

    def as_items(pairs: Scored) -> Scored:
        return Scored(pairs.scores, probes[pairs.first], gallery[pairs.second])

    by_group = None
    if groups := items.groups:
        within = _strangers(labels, groups.of_item, probes, gallery, mutual)
        by_group = np.bincount(groups.of_item, within, len(groups.names)).astype(np.int64) // 2
        by_group[-1] += count - by_group.sum()
    sample = sample_scores(mine, theirs or mine)
    highest = as_items(contest.highest.pairs())
    impostors = Impostors(highest, count, pairs_of_item, by_group, sample, contest.highest.ties_left_out)
    trials, ranks = contest.rivals.trials()
    return (
        Verification(items, as_items(genuine), impostors),
        Identification(
            items,
            probes[trials],
            ranks,
            len(gallery) - mutual,
            None if count else "there is only one identity",
        ),
    )


def _strangers(
    labels: np.ndarray, groups: np.ndarray, probes: np.ndarray, gallery: np.ndarray, mutual: bool
) -> np.ndarray:
    """For each item, how many of its own group and of another identity it is compared with."""
    kinds = np.unique(groups.astype(np.int64) * (labels.max() + 1) + labels, return_inverse=True)[1]
    counts = np.zeros(len(labels), np.int64)
    for side, facing in [(probes, gallery), (gallery, probes)][: 2 - mutual]:
        for sign, numbers in ((1, groups), (-1, kinds)):
            counts[side] += sign * np.bincount(numbers[facing], minlength=numbers.max() + 1)[numbers[side]]
    return counts


def sample_scores(probes: Side, candidates: Side) -> np.ndarray:
    """Impostor scores among evenly spaced items."""
    rows, columns = (slice(None, None, len(side) // SAMPLED_ITEMS + 1) for side in (probes, candidates))
    scores = unit_vectors(probes.raw(rows)) @ unit_vectors(candidates.raw(columns)).T
    if probes.labels is None or candidates.labels is None:
        return np.asarray(scores.ravel())
    return np.asarray(scores[probes.labels[rows, None] != candidates.labels[columns]])


def score_pairs(embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> Scored:
    vectors = unit_vectors(embeddings)
    return Scored(pair_scores(vectors, vectors, first, second), first, second)


def open_set(
    embeddings: np.ndarray, items: Items, probes: np.ndarray, gallery: np.ndarray
) -> tuple[Verification, Identification]:
    """A probe with a mate is a genuine trial, which only its mate at rank 1 can pass. Any other probe is an
    impostor trial, with its best score."""
    labels, vectors = items.units.of_item, unit_vectors(embeddings[gallery]).T
    mates, rivals = np.empty((2, len(probes)))
    ranks, nearest = np.empty((2, len(probes)), np.int64)
    height = CELLS_AT_ONCE // 8 // len(gallery) + 1
    for top in range(0, len(probes), height):
        rows = slice(top, top + height)
        scores = unit_vectors(embeddings[probes[rows]]) @ vectors
        same = labels[probes[rows], None] == labels[gallery]
        mates[rows] = scores.max(1, where=same, initial=-np.inf)
        scores[same] = -np.inf
        nearest[rows] = scores.argmax(1)
        rivals[rows] = scores[np.arange(len(scores)), nearest[rows]]
        ranks[rows] = np.count_nonzero(scores >= mates[rows, None], 1) + 1

    mated = mates > -np.inf
    known, strangers = probes[mated], probes[~mated]
    impostors = Impostors(
        Scored(rivals[~mated], strangers, strangers),
        len(strangers),
        np.bincount(strangers, minlength=len(labels)),
        items.count_by_group(strangers, strangers),
        rivals[~mated],
        shown=items.rows[gallery[nearest[~mated]]],
    )
    return (
        Verification(items, Scored(np.where(ranks == 1, mates, MISSED)[mated], known, known), impostors),
        Identification(items, known, np.minimum(ranks[mated], DEEPEST_RANK + 1), len(gallery)),
    )
