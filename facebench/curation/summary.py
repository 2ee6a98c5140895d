"""What a curation did, in counts."""

from collections import Counter
from typing import Any

import numpy as np

from facebench.curation.ledger import Ledger

SMALLEST_MID = 4


def summarise(ledger: Ledger, labels: np.ndarray, thresholds: dict[str, float | None]) -> dict[str, Any]:
    """`labels` are those from before any merge."""
    before, alive = ledger.table["dropped"].is_null().to_numpy(), ledger.alive
    dropped: Counter[str] = Counter()
    listed: Counter[str] = Counter()
    for finding in ledger.findings:
        if finding.action == "drop":
            dropped[finding.kind] += len(finding.rows)
        elif finding.action == "keep" and not finding.decided and alive[finding.rows].any():
            listed[finding.kind] += 1
    return {
        "images": int(before.sum()),
        "kept": int(alive.sum()),
        "identities": len(np.unique(ledger.labels[alive & (labels >= 0)])),
        "dropped": dict(dropped),
        "to_review": dict(listed),
        "merged": len(np.unique(labels[labels != ledger.labels])),
        "groups": _groups(
            *(
                np.bincount(labels[rows & (labels >= 0)], minlength=len(ledger.names))
                for rows in (before, alive)
            )
        ),
        "thresholds": thresholds,
        "notes": ledger.notes,
    }


def _groups(before: np.ndarray, after: np.ndarray) -> dict[str, dict[str, int]]:
    """The head has over twice the mean number of images; the tail under half of it, or at most three."""
    before, after = before[before > 0], after[before > 0]
    mean = before.sum() / max(len(before), 1)
    tail = before < max(mean / 2, SMALLEST_MID)
    head = (before > 2 * mean) & ~tail
    return {
        name: {
            "smallest": int(before[members].min()),
            "largest": int(before[members].max()),
            "identities": int(members.sum()),
            "identities_lost": int((after[members] == 0).sum()),
            "images": int(before[members].sum()),
            "images_lost": int((before - after)[members].sum()),
        }
        for name, members in (("head", head), ("mid", ~head & ~tail), ("tail", tail))
        if members.any()
    }
