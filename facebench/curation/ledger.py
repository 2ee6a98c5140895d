"""The findings, and what they leave of a manifest."""

from dataclasses import dataclass, field
from typing import SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.curation.decisions import Decisions
from facebench.manifest.identities import number_identities
from facebench.manifest.schema import with_columns
from facebench.manifest.store import Manifest

SHOWN = 4  # faces on each side of a finding
NO_ROWS = np.empty(0, np.int64)


@dataclass(slots=True)
class Finding:
    kind: str  # the reason in `dropped`
    subject: str  # a key or identity, which with `kind` names the finding in a file of decisions
    rows: np.ndarray  # that it would drop or relabel
    action: str  # keep, drop or merge
    score: float | None = None
    margin: float = np.inf  # from its threshold: the smaller, the more doubtful
    beside: np.ndarray = field(default_factory=lambda: NO_ROWS)  # rows that it clashes with, the chief first
    test: Manifest | None = None  # whose rows those are, if not ours
    decided: bool = False  # by the user


class Ledger:
    def __init__(self, manifest: Manifest, decisions: Decisions) -> None:
        self.manifest, self.table, self._decisions = manifest, manifest.table, decisions
        self.keys = self.table["key"].combine_chunks()
        self.alive = self.table["dropped"].is_null().to_numpy().copy()
        # A source's own test must stay the test that others use.
        self.held_out = pc.is_in(self.table["role"], pa.array(["val", "test"])).to_numpy()
        self.is_test = pc.equal(self.table["role"], "test").fill_null(False).to_numpy()
        labelled = self.table["identity"].is_valid().to_numpy()
        self.labels = np.full(len(self.table), -1)
        self.names, self.labels[labelled] = number_identities(
            self.table.select(["identity"]).filter(labelled)
        )
        self.findings: list[Finding] = []
        self.notes: list[str] = []

    def key(self, row: SupportsInt) -> str:
        return str(self.keys[int(row)].as_py())

    def name(self, label: SupportsInt) -> str:
        return str(self.names[int(label)].as_py())

    def add(self, finding: Finding, final: bool = False) -> None:
        """A `final` finding holds for any row, and cannot be overruled."""
        if not final:
            finding.rows = finding.rows[self.alive[finding.rows] & ~self.held_out[finding.rows]]
            if decision := self._decisions.take(finding.kind, finding.subject):
                finding.action, finding.decided = decision, True
        if len(finding.rows):
            self.alive[finding.rows] &= finding.action != "drop"
            self.findings.append(finding)

    def clash(self, finding: Finding) -> str | None:
        keys = finding.test.table["key"] if finding.test else self.keys
        return keys[int(finding.beside[0])].as_py() if len(finding.beside) else None

    def result(self) -> pa.Table:
        """Each row tells of the finding that dropped it, or else merged it, or else came first."""
        number = np.full(len(self.table), -1)
        for action in ("keep", "merge", "drop"):
            for place in range(len(self.findings) - 1, -1, -1):
                if self.findings[place].action == action:
                    number[self.findings[place].rows] = place
        places, dropped_before = pa.array(number, mask=number < 0), self.table["dropped"].is_valid()
        columns = {
            "finding": pa.array([finding.kind for finding in self.findings], pa.string()).take(places),
            "finding_score": pa.array([finding.score for finding in self.findings], pa.float32()).take(
                places
            ),
            "clashed_with": pa.array(map(self.clash, self.findings), pa.string()).take(places),
        }
        reasons = pc.if_else(pa.array(self.alive), None, columns["finding"])
        for name in columns.keys() & set(self.table.column_names):  # from an earlier curation
            columns[name] = pc.if_else(
                dropped_before, self.table[name].cast(columns[name].type), columns[name]
            )
        columns["dropped"] = pc.coalesce(self.table["dropped"], reasons)
        identities = self.names.take(pa.array(self.labels, mask=self.labels < 0))
        if pc.any(merged := pc.not_equal(identities, self.table["identity"])).as_py():
            columns["merged_from"] = pc.if_else(merged, self.table["identity"], None)
            if "merged_from" in self.table.column_names:
                columns["merged_from"] = pc.coalesce(self.table["merged_from"], columns["merged_from"])
        return with_columns(self.table, identity=identities, **columns)


class Members:
    """Some rows, looked up by a number that each has; within one number, in the order given."""

    def __init__(self, rows: np.ndarray, numbers: np.ndarray) -> None:
        order = np.argsort(numbers, kind="stable")
        self._rows, self._numbers = rows[order], numbers[order]

    def __getitem__(self, number: int | np.integer) -> np.ndarray:
        return self._rows[self._numbers.searchsorted(number) : self._numbers.searchsorted(number, "right")]
