"""The page on which a user looks at the findings and overrules them."""

from pathlib import Path
from typing import Any

import numpy as np

from facebench.curation.decisions import FORMAT_VERSION, Decisions, actions_for
from facebench.curation.exclusions import EXCLUDED
from facebench.curation.ledger import SHOWN, Finding, Ledger
from facebench.manifest.images import ImageReader
from facebench.manifest.store import Manifest
from facebench.render.curation import group_rows, threshold_rows
from facebench.render.pages import face_source, write_page
from facebench.render.replacing import HEAD_BYTES

MAX_SHOWN = 200  # findings of one kind
# Whoever asked to be removed is not shown.
NOT_SHOWN = (EXCLUDED, "unreadable")


def page_is_current(path: Path, inputs: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return inputs.encode() in file.read(HEAD_BYTES)


def write_review(
    path: Path, ledger: Ledger, result: dict[str, Any], decisions: Decisions, inputs: str, overwrite: bool
) -> None:
    readers: dict[Path, ImageReader] = {}

    def faces(manifest: Manifest, rows: np.ndarray) -> list[tuple[str, str | None]]:
        if manifest.path not in readers:
            readers[manifest.path] = ImageReader(manifest.table, manifest.folder)
        sources = map(face_source, readers[manifest.path].read(rows[:SHOWN]))
        return list(
            zip((manifest.table["key"][int(row)].as_py() for row in rows[:SHOWN]), sources, strict=True)
        )

    def shown(finding: Finding) -> dict[str, Any]:
        sides = faces(ledger.manifest, finding.rows), faces(finding.test or ledger.manifest, finding.beside)
        return {"finding": finding, "sides": sides, "clash": ledger.clash(finding)}

    kinds: dict[str, list[Finding]] = {}
    # Those already decided come last, so that each round of review reaches further.
    for finding in sorted(ledger.findings, key=lambda one: (one.decided, one.margin, one.subject)):
        moot = finding.action == "keep" and not ledger.alive[finding.rows].any()
        if finding.kind not in NOT_SHOWN and not moot:
            kinds.setdefault(finding.kind, []).append(finding)
    sections = [
        (kind, len(kinds[kind]), actions_for(kind), [*map(shown, kinds[kind][:MAX_SHOWN])])
        for kind in dict.fromkeys(finding.kind for finding in reversed(ledger.findings))
        if kind in kinds
    ]
    write_page(
        path,
        "curation.html",
        overwrite=overwrite,
        title=f"Review of {ledger.manifest.path.name}",
        inputs=inputs,
        result=result,
        tables=[group_rows(result), threshold_rows(result)],
        sections=sections,
        saved={"format_version": FORMAT_VERSION, "decisions": decisions.entries},
    )
