"""The `report` command."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from facebench.embed.model import Model, ModelOptions
from facebench.embed.network import Network
from facebench.embed.opening import open_model
from facebench.errors import FacebenchError, check_choice
from facebench.manifest.schema import ROLES
from facebench.protocols import ProtocolArgument, open_protocols
from facebench.protocols.base import Choices
from facebench.protocols.ijb import POOLINGS
from facebench.render.outputs import Outputs
from facebench.results.curves import curves_of, evidence_of, training_of
from facebench.results.plan import plan_tests
from facebench.results.rows import Measured, Row, differences, lopsided, measure
from facebench.results.scaling import check_scaling
from facebench.results.shelf import Test
from facebench.runtime.files import PathLike, Paths, listed
from facebench.scoring.rules import RULES

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    results: list[Row]  # one row a figure: docs/results.md lists the fields
    notes: list[str] = field(default_factory=list)  # what a reader must know about them
    format_version: int = FORMAT_VERSION
    differences: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.results)


def report(
    *models: Paths,
    on: Paths | None = None,
    role: str | None = None,
    protocol: ProtocolArgument | None = None,
    far: float | Sequence[float] | None = None,
    rule: str | None = None,
    by: str | None = None,
    pooling: str | None = None,
    preprocess: str | None = None,
    bgr: bool = False,
    flip: bool | None = None,
    backbone: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    allow_overlap: bool = False,
    output: Paths | None = None,
    html: PathLike | None = None,
    figures: PathLike | None = None,
    overwrite: bool = False,
) -> Report:
    """Score models side by side. Options are as in docs/commands.md."""
    names = list(dict.fromkeys(os.fspath(model) for entry in models for model in listed(entry)))
    if not names:
        raise FacebenchError("Name at least one model: a run folder, an .onnx file or ready embeddings.")
    for what, value, known in (
        ("role", role, ROLES),
        ("rule", rule, RULES),
        ("pooling", pooling, POOLINGS),
    ):
        if value is not None:
            check_choice(what, value, known)
    options = ModelOptions(device, preprocess, bgr, backbone, precision)
    # Everything is set up before any embedding, so that a mistake costs no time.
    outputs = Outputs(
        [Path(p) for p in listed(output)],
        Path(html) if html else None,
        Path(figures) if figures else None,
        overwrite,
    )
    choices = Choices(role, allow_overlap, _parse_fars(far), rule, by and by.lower(), pooling)
    protocols = open_protocols(protocol or (), choices)
    opened = {name: open_model(Path(name), options) for name in names}
    plans, notes = plan_tests(opened, listed(on), protocols, choices)
    for name, model in opened.items():
        notes += model.caveats
        if isinstance(model, Network) and model.foreign:
            images = [(t.protocol.rows, t.manifest.folder, t.protocol.people) for t in plans[name].values()]
            notes += check_scaling(model, images, stated=preprocess is not None)

    found = _Findings(outputs.has_plots)
    for name, model in opened.items():
        for label, test in plans[name].items():
            found.add(name, model, label, test, test.protocol.default_flip if flip is None else flip)
    rows = [measured.row for measured in found.measured]
    result = Report(
        rows,
        list(dict.fromkeys(notes + found.notes)),
        FORMAT_VERSION,
        differences(found.measured),
        found.curves,
    )
    runs = {
        name: training_of(model.path)
        for name, model in opened.items()
        if model.trained_on and outputs.has_plots
    }
    outputs.write(asdict(result), found.evidence, runs)
    return result


def _parse_fars(far: float | Sequence[float] | None) -> list[float]:
    try:  # through text, or float32's 0.01 would be 0.0099999998
        fars = sorted(
            {float(str(value)) for value in np.atleast_1d([] if far is None else far)}, reverse=True
        )
    except ValueError:
        raise FacebenchError(f"--far must be a number, such as 1e-4, not {far!r}.") from None
    if bad := [value for value in fars if not 0 < value <= 1]:
        raise FacebenchError(f"--far must be a fraction above 0 and at most 1, such as 1e-4, not {bad[0]:g}.")
    return fars


class _Findings:
    """What is kept of each test. Its embeddings and scores are let go before the next."""

    def __init__(self, for_plots: bool) -> None:
        self._for_plots = for_plots
        self.measured: list[Measured] = []
        self.notes: list[str] = []
        self.curves: list[Row] = []
        self.evidence: list[Row] = []

    def add(self, name: str, model: Model, label: str, test: Test, flip: bool) -> None:
        protocol = test.protocol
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
