"""One person under several labels."""

import numpy as np

from facebench.curation.calibration import Impostors, Thresholds
from facebench.curation.decisions import SPLIT_IDENTITY
from facebench.curation.faces import Faces
from facebench.curation.labels import Checked
from facebench.curation.ledger import Finding, Ledger, Members
from facebench.curation.people import CHANCE_MATCHES, People
from facebench.scoring.neighbours import nearest

CHANCE_MERGES = 1e-3
ALIASES_AN_IDENTITY = 3


def find_split_identities(
    ledger: Ledger, faces: Faces, checked: Checked, wanted: str, thresholds: Thresholds
) -> None:
    """The smaller identity is the one that is merged or dropped; never one with test rows."""
    everyone = np.flatnonzero(ledger.alive & (ledger.labels >= 0))
    rows = np.setdiff1d(everyone, checked.second, assume_unique=True)
    people, whole = People(faces, rows, ledger.labels[rows]), Members(everyone, ledger.labels[everyone])
    listed, sure = _calibrate(people, checked)
    listed = thresholds.choose("same", listed)
    sure = thresholds.choose("merge", sure) if wanted != "keep" or "merge" in thresholds.given else sure
    if listed is None and sure is None:
        ledger.notes.append("There are too few identities to calibrate on, so they were not compared.")
        return
    listed, sure = (2 if limit is None else limit for limit in (listed, sure))
    found = nearest(people.side(), None, ALIASES_AN_IDENTITY, min(listed, sure))

    sizes, tests = (
        np.bincount(ledger.labels[everyone], of, len(ledger.names)) for of in (None, ledger.is_test[everyone])
    )
    labels, seen = ledger.labels[people.first_rows], set()
    merges: list[tuple[int, int]] = []
    refused: list[tuple[int, int]] = []

    def rank(label: int) -> tuple[bool, int, int]:
        return bool(tests[label]), sizes[label], -label

    for score, *pair in zip(*found.take(np.argsort(-found.scores, kind="stable")), strict=True):
        one, other = sorted(pair, key=lambda number: rank(labels[number]))
        if (ends := (int(labels[one]), int(labels[other]))) in seen:
            continue
        seen.add(ends)
        subject, beside = (
            " = ".join(map(ledger.name, sorted(ends))),
            people.closest(other, people.centres[one]),
        )
        action = wanted if score >= sure else "keep"
        finding = Finding(
            SPLIT_IDENTITY, subject, whole[ends[0]], action, float(score), abs(score - sure), beside
        )
        ledger.add(finding)
        if finding.action == "merge" and tests[ends[1]] == sizes[ends[1]]:
            finding.action, ledger.alive[finding.rows] = "drop", False  # a merge would train a test person
        elif finding.action == "merge" and len(finding.rows):
            merges.append(ends)
        elif finding.decided:
            refused.append(ends)

    together: dict[int, set[int]] = {}
    for ends in merges:
        joined = set().union(*(together.get(label, {label}) for label in ends))
        if any(joined.issuperset(pair) for pair in refused):
            names = " and ".join(map(ledger.name, ends))
            ledger.notes.append(
                f"{names} were not merged, as that would join identities that you kept apart."
            )
        else:
            together |= dict.fromkeys(joined, joined)
    for label, joined in together.items():
        rows = whole[label]
        ledger.labels[rows[~ledger.is_test[rows]]] = max(joined, key=rank)


def _calibrate(people: People, checked: Checked) -> tuple[float | None, float | None]:
    sample = people.sample()
    if (
        impostors := Impostors.fit((sample @ sample.T)[np.triu_indices(len(sample), 1)], len(people))
    ) is None:
        return None, None
    # Where the model parts people well, look-alikes are told from one person by how well one person scores.
    low, usual = np.quantile(checked.genuine, [0.05, 0.25]).tolist() if len(checked.genuine) else (-1, -1)
    return (
        max(impostors.threshold(CHANCE_MATCHES / len(people)), low),
        max(impostors.threshold(CHANCE_MERGES / len(people)), usual),
    )
