"""Images that do not show their identity: single strangers, and a second person under one label."""

from typing import NamedTuple

import numpy as np

from facebench.curation.calibration import Impostors, Thresholds, safe_floor
from facebench.curation.faces import MATCH_RATE, STRANGER_RATE, Faces
from facebench.curation.ledger import SHOWN, Finding, Ledger, Members

STRANGER, MIXED = "not its identity", "second person"
MAX_GOOD_LOST = 0.002
MIN_CORE = 3  # images that agree, before they may outvote another
OUTVOTED = 4  # a second person with this many times fewer images is just strangers


class Checked(NamedTuple):
    second: np.ndarray  # the rows of identities' second people
    genuine: np.ndarray  # cosines with the rest of their identity, of images that surely show it
    likely: np.ndarray  # and of all that are not surely strangers


def check_labels(ledger: Ledger, faces: Faces, thresholds: Thresholds, drop_mixed: bool) -> Checked:
    rows = np.flatnonzero(ledger.alive & (ledger.labels >= 0))
    if (impostors := faces.impostors) is None or not len(rows):
        ledger.notes.append("There are too few identities to calibrate on, so labels were not checked.")
        return Checked(rows[:0], np.empty(0), np.empty(0))
    labels, ceiling = ledger.labels[rows], impostors.threshold(STRANGER_RATE)
    fit, core = _core(faces, rows, labels, impostors)
    sizes, core_sizes = (np.bincount(labels, weights, len(ledger.names))[labels] for weights in (None, core))
    genuine = fit[sizes > (MIN_CORE if (sizes > MIN_CORE).any() else 1)]
    floor = safe_floor(genuine, impostors.median, ceiling, MAX_GOOD_LOST) if len(genuine) else None
    if (floor := thresholds.choose("stranger", floor)) is None and len(genuine):
        ledger.notes.append(
            "This model scores too many good images as low as strangers, so those are only listed. "
            f"Give a stronger one, or a cosine below {ceiling:.2f} as --threshold stranger=COSINE."
        )
    floor = -2 if floor is None else floor
    doubted = fit < max(ceiling, floor)

    second = np.zeros(len(rows), bool)
    if (outside := doubted & (core_sizes > 0)).any():
        second[outside] = _core(faces, rows[outside], labels[outside], impostors)[1]
    second &= OUTVOTED * np.bincount(labels, second)[labels] > core_sizes
    order = np.argsort(-np.nan_to_num(fit, nan=-2), kind="stable")
    everyone, others = Members(order, labels[order]), Members(np.flatnonzero(second), labels[second])
    for label in np.unique(labels[second]):
        score, action = float(fit[others[label]].mean()), "drop" if drop_mixed else "keep"
        beside = rows[everyone[label][:SHOWN]]
        ledger.add(
            Finding(MIXED, ledger.name(label), rows[others[label]], action, score, ceiling - score, beside)
        )
    for at in np.flatnonzero(doubted & ~second):
        beside = everyone[labels[at]][: SHOWN + 1]
        if sizes[at] == 2 and ledger.key(rows[at]) == min(map(ledger.key, rows[beside])):
            continue  # two images that disagree are one finding
        score, action = float(fit[at]), "drop" if fit[at] < floor and core_sizes[at] >= MIN_CORE else "keep"
        margin, beside = abs(score - max(floor, impostors.median)), rows[beside[beside != at][:SHOWN]]
        ledger.add(Finding(STRANGER, ledger.key(rows[at]), rows[at : at + 1], action, score, margin, beside))
    return Checked(rows[second], genuine[genuine >= ceiling], genuine[genuine >= floor])


def _core(
    faces: Faces, rows: np.ndarray, labels: np.ndarray, impostors: Impostors
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cosine with its identity's main person, and whether it surely is that person.

    The person grows from the most central image, so that two under one label are not averaged. Where too few
    images agree there is no such person, and the cosine is with all the others.
    """
    plain, floor = faces.fit(rows, np.ones(len(rows), bool)), impostors.threshold(STRANGER_RATE)
    order = np.lexsort((-plain, labels))
    members = np.zeros(len(rows), bool)
    members[order[np.diff(labels[order], prepend=-1) != 0]] = True
    for limit in (impostors.threshold(MATCH_RATE), floor):
        members |= faces.fit(rows, members) >= limit
    fit = faces.fit(rows, members)
    sure = fit >= impostors.threshold(MATCH_RATE)
    found = (np.bincount(labels, sure) >= MIN_CORE)[labels]
    return np.where(found & ~np.isnan(fit), fit, plain), sure & found
