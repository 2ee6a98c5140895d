"""Scoring one model on one test, and what is kept of that."""

from facebench.embed.model import Model
from facebench.results.curves import curves_of, evidence_of
from facebench.results.rows import Measured, Row, lopsided, measure
from facebench.results.shelf import Test


class Findings:
    """What is kept of each test. Its embeddings and scores are let go before the next."""

    def __init__(self, for_plots: bool) -> None:
        self._for_plots = for_plots
        self.measured: list[Measured] = []
        self.notes: list[str] = []
        self.curves: list[Row] = []
        self.evidence: list[Row] = []

    def add(self, name: str, model: Model, label: str, test: Test, flip: bool | None) -> None:
        protocol = test.protocol
        flip = protocol.default_flip if flip is None else flip
        embeddings = model.finite_embeddings(protocol.rows, test.manifest.folder, flip)
        provenance = model.describe(flip) | {
            "manifest_hash": test.manifest.content_hash,
            "test_hash": test.hash,
            "overlap_kept" if protocol.choices.allow_overlap else "overlap_left_out": protocol.overlap,
        }
        for part in protocol.score(embeddings):
            labels = {"model": name, "protocol": label, "variant": part.variant}
            self.measured += measure(part, name, label, provenance)
            self.curves.append(labels | curves_of(part))
            if share := lopsided(part):
                self.notes.append(
                    f"{label}: one person has {share:.0%} of the genuine pairs, so TAR's intervals are wide "
                    "and rough."
                )
            if self._for_plots:
                self.evidence.append(labels | evidence_of(part, test))
