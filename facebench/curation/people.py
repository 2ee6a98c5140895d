"""People as mean faces, and those that a test has too."""

import numpy as np
import pyarrow.compute as pc

from facebench.curation.calibration import Impostors, Thresholds, sampled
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
CHANCE_MATCHES = 1e-2
REVIEW_FACTOR = 3
MIN_RECALL = 0.9
CLOSE = 0.05  # in cosine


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
    ledger: Ledger,
    faces: Faces,
    checked: Checked,
    test: Manifest,
    name: str,
    theirs: People,
    thresholds: Thresholds,
) -> None:
    rows = np.flatnonzero(ledger.alive & ~ledger.held_out)
    identity = np.where(ledger.labels < 0, len(ledger.names) + np.arange(len(ledger.labels)), ledger.labels)
    ours, whole = (
        People(faces, rows, 2 * identity[rows] + np.isin(rows, checked.second)),
        Members(rows, identity[rows]),
    )
    unlabelled = test.table["identity"].null_count or (ledger.labels[rows] < 0).any()
    impostors = Impostors.fit(
        (ours.sample() @ theirs.sample().T).ravel(), None if unlabelled else max(len(ours), len(theirs))
    )
    rate = CHANCE_MATCHES / len(theirs)
    limit = thresholds.choose("overlap", impostors.threshold(rate) if impostors else None, name)
    if limit is None:
        raise FacebenchError(
            f"{ledger.manifest.path} and {test.path} have too few people to calibrate on. "
            "Give --threshold overlap=COSINE."
        )
    if len(checked.likely) and (recall := float(np.mean(checked.likely >= limit))) < MIN_RECALL:
        ledger.notes.append(
            f"At this threshold the model knows a person by about {recall:.0%} of their photos. Someone "
            f"with few photos in {name} may be left in."
        )
    if not len(checked.likely):
        ledger.notes.append(
            f"With no labels to check the model on, it is not known how many of {name} it misses."
        )
    band = impostors.threshold(rate) - impostors.threshold(REVIEW_FACTOR * rate) if impostors else 0
    found, seen = nearest(ours.side(), theirs.side(), 1, limit - band), set()
    if close := len(
        set(identity[ours.first_rows[found.first[abs(found.scores - limit - CLOSE / 2) <= CLOSE / 2]]])
    ):
        ledger.notes.append(
            f"{close:,} of those dropped for {name} are within {CLOSE} of the threshold, and may be "
            "look-alikes. The review page shows them first."
        )
    for score, one, other in zip(*found.take(np.argsort(-found.scores, kind="stable")), strict=True):
        if identity[row := ours.first_rows[one]] not in seen:
            seen.add(identity[row])
            subject = ledger.key(row) if ledger.labels[row] < 0 else ledger.name(ledger.labels[row])
            shown = ours.closest(one, theirs.centres[other])
            rows = np.r_[shown, np.setdiff1d(whole[identity[row]], shown)]
            action, beside = "drop" if score >= limit else "keep", theirs.closest(other, ours.centres[one])
            subject = f"{subject} in {name}"
            ledger.add(
                Finding(OVERLAP, subject, rows, action, float(score), abs(score - limit), beside, test)
            )
