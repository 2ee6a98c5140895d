"""Comparing whole identities: with a test's people, and with one another."""

import numpy as np
import pyarrow.compute as pc

from facebench.curation.calibration import Impostors, Thresholds, sampled
from facebench.curation.decisions import SPLIT_IDENTITY
from facebench.curation.faces import Faces
from facebench.curation.labels import Checked
from facebench.curation.ledger import SHOWN, Finding, Ledger, Members
from facebench.errors import FacebenchError
from facebench.manifest.digests import digests_of
from facebench.manifest.identities import components, number_identities
from facebench.manifest.store import Manifest
from facebench.scoring.neighbours import nearest
from facebench.scoring.search import Side

OVERLAP = "in a test set"
# Of identities, that match anyone by chance. The rate for one pair falls as the other side grows.
CHANCE_MATCHES, CHANCE_MERGES = 1e-2, 1e-3
REVIEW_FACTOR = 3
MIN_RECALL = 0.9
TWINS_AN_IDENTITY = 3


class People:
    """Templates: the mean of each group of rows. Groups are numbered from 0 as `numbers` rise."""

    def __init__(self, faces: Faces, rows: np.ndarray, numbers: np.ndarray) -> None:
        _, firsts, groups = np.unique(numbers, return_index=True, return_inverse=True)
        self.rows, self.first_rows = Members(rows, groups), rows[firsts]
        self.centres, self._faces = faces.centres(rows, groups, len(firsts)), faces

    def __len__(self) -> int:
        return len(self.centres)

    def side(self) -> Side:
        return Side(self.centres, np.arange(len(self)))

    def sample(self) -> np.ndarray:
        return np.asarray(self.centres[sampled(len(self))])

    def closest(self, number: int, centre: np.ndarray) -> np.ndarray:
        rows = self.rows[number]
        return np.asarray(rows[np.argsort(-self._faces.of(rows) @ centre, kind="stable")[:SHOWN]])


def people_of_test(test: Manifest) -> np.ndarray:
    """A number for each row: by a .bin's matched pairs and repeated images; or by identity; or its own."""
    table, rows = test.table, np.arange(len(test.table))
    if "same" in table.column_names and "pair" in table.column_names:
        images = digests_of(table, test.folder).dictionary_encode().indices.to_numpy()
        matched = np.flatnonzero(table["same"].to_numpy())
        pairs = table["pair"].to_numpy()[matched]
        _, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
        return np.asarray(components(len(rows), images[matched], images[matched[firsts[places]]])[images])
    labelled = pc.is_valid(table["identity"]).to_numpy()
    rows[labelled] = len(rows) + number_identities(table.select(["identity"]).filter(labelled))[1]
    return rows


def find_overlap(
    ledger: Ledger, faces: Faces, checked: Checked, test: Manifest, theirs: People, thresholds: Thresholds
) -> None:
    rows = np.flatnonzero(ledger.alive & ~ledger.held_out)
    identity = np.where(ledger.labels < 0, len(ledger.names) + np.arange(len(ledger.labels)), ledger.labels)
    ours, whole = (
        People(faces, rows, 2 * identity[rows] + np.isin(rows, checked.second)),
        Members(rows, identity[rows]),
    )
    impostors = Impostors.fit((ours.sample() @ theirs.sample().T).ravel(), max(len(ours), len(theirs)))
    rate = CHANCE_MATCHES / len(theirs)
    limit = thresholds.choose("overlap", impostors.threshold(rate) if impostors else None, test.path.name)
    if limit is None:
        raise FacebenchError(
            f"{ledger.manifest.path} and {test.path} have too few people to calibrate on. "
            "Give --threshold overlap=COSINE."
        )
    if len(checked.genuine) and (recall := float(np.mean(checked.genuine >= limit))) < MIN_RECALL:
        ledger.notes.append(
            f"At this threshold the model knows a person by at most {recall:.0%} of their photos. Someone "
            f"with few photos in {test.path.name} may be left in."
        )
    band = impostors.threshold(rate) - impostors.threshold(REVIEW_FACTOR * rate) if impostors else 0
    found, seen = nearest(ours.side(), theirs.side(), 1, limit - band), set()
    for score, one, other in zip(*found.take(np.argsort(-found.scores, kind="stable")), strict=True):
        if identity[row := ours.first_rows[one]] not in seen:
            seen.add(identity[row])
            subject = ledger.key(row) if ledger.labels[row] < 0 else ledger.name(ledger.labels[row])
            shown = ours.closest(one, theirs.centres[other])
            rows = np.r_[shown, np.setdiff1d(whole[identity[row]], shown)]
            action, beside = "drop" if score >= limit else "keep", theirs.closest(other, ours.centres[one])
            subject = f"{subject} in {test.path.name}"
            ledger.add(
                Finding(OVERLAP, subject, rows, action, float(score), abs(score - limit), beside, test)
            )


def find_split_identities(
    ledger: Ledger, faces: Faces, checked: Checked, wanted: str, thresholds: Thresholds
) -> None:
    """The smaller identity is the one that is merged or dropped; never one with test rows."""
    everyone = np.flatnonzero(ledger.alive & (ledger.labels >= 0))
    rows = np.setdiff1d(everyone, checked.second, assume_unique=True)
    people, whole = People(faces, rows, ledger.labels[rows]), Members(everyone, ledger.labels[everyone])
    sample = people.sample()
    if (
        impostors := Impostors.fit((sample @ sample.T)[np.triu_indices(len(sample), 1)], len(people))
    ) is None:
        return
    # Where the model parts people well, look-alikes are told from one person by how well one person scores.
    low, usual = np.quantile(checked.genuine, [0.05, 0.25]) if len(checked.genuine) else (-1, -1)
    listed = thresholds.choose("same", max(impostors.threshold(CHANCE_MATCHES / len(people)), float(low)))
    sure = max(impostors.threshold(CHANCE_MERGES / len(people)), float(usual))
    sure = (thresholds.choose("merge", sure) or 0) if wanted != "keep" else sure
    found = nearest(people.side(), None, TWINS_AN_IDENTITY, min(listed or 0, sure))

    labels, seen, merges = ledger.labels[people.first_rows], set(), []
    sizes = np.bincount(ledger.labels[everyone], minlength=len(ledger.names))
    held_out = np.bincount(ledger.labels[everyone], ledger.held_out[everyone], len(ledger.names)) > 0
    for score, *pair in zip(*found.take(np.argsort(-found.scores, kind="stable")), strict=True):
        small, large = sorted(pair, key=lambda n: (held_out[labels[n]], sizes[labels[n]], -labels[n]))
        if (small, large) in seen:
            continue
        seen.add((small, large))
        subject = f"{ledger.name(labels[small])} = {ledger.name(labels[large])}"
        action, beside = wanted if score >= sure else "keep", people.closest(large, people.centres[small])
        # Merging would put a training identity among the test's.
        action = "drop" if action == "merge" and held_out[labels[large]] else action
        finding = Finding(
            SPLIT_IDENTITY, subject, whole[labels[small]], action, float(score), abs(score - sure), beside
        )
        ledger.add(finding)
        if finding.action == "merge" and len(finding.rows):
            merges.append((labels[small], labels[large]))
    if merges:
        cluster = components(len(sizes), *np.transpose(merges))
        order = np.lexsort((-sizes, ~held_out, cluster))
        head = order[np.diff(cluster[order], prepend=-1) != 0][cluster]
        moved = everyone[~ledger.held_out[everyone]]
        ledger.labels[moved] = head[ledger.labels[moved]]
