"""Copies of one picture: the same bytes; or, among the model's nearest neighbours, the same pixels."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from facebench.curation.calibration import Thresholds
from facebench.curation.faces import MATCH_RATE, STRANGER_RATE, Faces
from facebench.curation.ledger import Finding, Ledger, Members
from facebench.curation.pixels import likeness
from facebench.manifest.identities import components
from facebench.manifest.schema import UNALIGNED
from facebench.scoring.contest import Scored, joined
from facebench.scoring.neighbours import nearest_in_cells
from facebench.scoring.search import Side

COPY, CONTESTED = "duplicate", "duplicate under two identities"
# On LFW, re-saved copies correlate by 0.977 or more, and the closest frames of one scene by 0.96.
COPY_CORRELATION, REVIEW_BAND = 0.975, 0.035
NEIGHBOURS = 2
NEIGHBOUR_FLOOR = 0.6  # of the way from a typical cosine to 1


def find_copies(ledger: Ledger, faces: Faces | None, sharpness: np.ndarray, thresholds: Thresholds) -> None:
    rows = np.flatnonzero(ledger.alive)
    images = ledger.table["digest"].take(rows).combine_chunks().dictionary_encode().indices.to_numpy()
    originals = rows[np.unique(images, return_index=True)[1]]
    repeats = np.flatnonzero(originals[images] != rows)
    links, limit = Scored(np.ones(len(repeats)), rows[repeats], originals[images[repeats]]), 1.0
    if faces and ledger.manifest.alignment == UNALIGNED:
        ledger.notes.append("These images are not aligned, so re-saved copies were not looked for.")
    elif faces:
        limit = thresholds.choose("copy", COPY_CORRELATION) or 0
        links = joined([links, _alike(ledger, faces, originals, limit)])

    sure = links.take(links.scores >= limit)
    cluster = components(len(ledger.alive), sure.first, sure.second)
    score, exact = np.zeros((2, len(ledger.alive)))
    exact[rows] = images
    for side in (sure.first, sure.second):
        np.maximum.at(score, side, sure.scores)

    def add(kind: str, row: int, other: int) -> None:
        value = 1.0 if exact[row] == exact[other] else float(min(score[row], score[other], 1))
        ledger.add(
            Finding(kind, ledger.key(row), np.array([row]), "drop", value, value - limit, np.array([other]))
        )

    copies = np.flatnonzero(np.bincount(cluster)[cluster] > 1)
    copies = copies[np.argsort(ledger.keys.take(copies).to_numpy(zero_copy_only=False), kind="stable")]
    copies = copies[np.lexsort((-np.nan_to_num(sharpness[copies]), ~ledger.held_out[copies]))]
    best: dict[tuple[int, int], int] = {}
    for row in copies.tolist():
        if (kept := best.setdefault((cluster[row], ledger.labels[row]), row)) != row:
            add(COPY, row, kept)
    left = np.array([*best.values()], np.int64)
    contested = left[np.bincount(cluster[left])[cluster[left]] > 1]
    for row, other in _losers(ledger, faces, contested, cluster):
        add(CONTESTED, row, other)

    for value, row, other in zip(*links.take(links.scores < limit), strict=True):
        if ledger.alive[row] and ledger.alive[other]:
            row, other = sorted((row, other), key=lambda row: (ledger.held_out[row], sharpness[row]))
            kind = COPY if ledger.labels[row] == ledger.labels[other] else CONTESTED
            ledger.add(
                Finding(
                    kind, ledger.key(row), np.array([row]), "keep", value, limit - value, np.array([other])
                )
            )


def _alike(ledger: Ledger, faces: Faces, rows: np.ndarray, limit: float) -> Scored:
    """Copies' neighbours may all be other copies, so one of each set is searched again among the rest."""
    floor, found = faces.typical_cosine + NEIGHBOUR_FLOOR * (1 - faces.typical_cosine), []
    while True:
        near = nearest_in_cells(
            Side(faces.vectors, faces.place_of[rows]), ledger.labels[rows], NEIGHBOURS, floor
        )
        pairs = np.unique(np.minimum(*near[1:]).astype(np.int64) * len(rows) + np.maximum(*near[1:]))
        first, second = np.divmod(pairs, max(len(rows), 1))
        scores = likeness(ledger.table, ledger.manifest.folder, rows[first], rows[second])
        found.append(Scored(scores, rows[first], rows[second]).take(scores >= limit - REVIEW_BAND))
        cluster = components(len(rows), first[scores >= limit], second[scores >= limit])
        _, places, sizes = np.unique(cluster, return_index=True, return_counts=True)
        if len(rows := rows[places[sizes > 1]]) < 2:
            return joined(found)


def _losers(
    ledger: Ledger, faces: Faces | None, contested: np.ndarray, cluster: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Of pictures under several identities, the rows that must go, each with its chief rival."""
    labels, claims = ledger.labels, np.where(ledger.labels < 0, -2.0, 0)  # 0 where nothing tells
    if faces and faces.impostors and len(contested):
        rows = np.flatnonzero(ledger.alive & (labels >= 0) & np.isin(labels, labels[contested]))
        fit = faces.fit(rows, ~np.isin(rows, contested))
        claims[rows[fit < faces.impostors.threshold(STRANGER_RATE)]] = -1
        matches = fit >= faces.impostors.threshold(MATCH_RATE)
        claims[rows[matches]] = 2 + fit[matches]
    claims[ledger.held_out] = 4
    sizes, rivals = np.bincount(labels + 1, ledger.alive)[labels + 1], Members(contested, cluster[contested])
    contests = [
        sorted(rivals[number].tolist(), key=lambda row: (-claims[row], -sizes[row], labels[row]))
        for number in np.unique(cluster[contested])
    ]
    # Identities that share several pictures are one folder, copied.
    shared = Counter((labels[rows[0]], labels[rows[1]]) for rows in contests)
    for first, second, *others in contests:
        yield from ((row, first) for row in (second, *others))
        undecided = claims[first] == claims[second] == 0 and shared[labels[first], labels[second]] < 2
        if undecided or (claims[first] < 0 and labels[second] >= 0):
            yield first, second
