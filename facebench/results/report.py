"""The `report` command."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from facebench.embed.model import ModelOptions
from facebench.embed.network import Network
from facebench.embed.opening import open_model
from facebench.errors import FacebenchError
from facebench.protocols import ProtocolArgument, open_protocols
from facebench.render.outputs import Outputs
from facebench.render.results import as_text, print_results
from facebench.results.choices import parse_choices
from facebench.results.curves import training_of
from facebench.results.findings import Findings
from facebench.results.plan import plan_tests
from facebench.results.rows import Row, differences
from facebench.results.scaling import check_scaling
from facebench.runtime.cluster import on_ray
from facebench.runtime.files import PathLike, Paths, listed

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    results: list[Row]  # one row a figure: docs/results.md lists the fields
    notes: list[str] = field(default_factory=list)  # what a reader must know about them
    format_version: int = FORMAT_VERSION
    differences: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)

    def __repr__(self) -> str:
        return as_text(print_results, self.results, self.differences, self.notes)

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
    ray: str | None = None,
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
    choices = parse_choices(
        role=role, allow_overlap=allow_overlap, far=far, rule=rule, by=by, pooling=pooling
    )
    options = ModelOptions(device, preprocess, bgr, backbone, precision)
    # Everything is set up before any embedding, so that a mistake costs no time.
    outputs = Outputs(
        [Path(p) for p in listed(output)],
        Path(html) if html else None,
        Path(figures) if figures else None,
        overwrite,
    )
    protocols = open_protocols(protocol or (), choices)
    opened = {name: open_model(Path(name), options) for name in names}
    plans, notes = plan_tests(opened, listed(on), protocols, choices)
    for name, model in opened.items():
        notes += model.caveats
        if isinstance(model, Network) and model.foreign:
            images = [(t.protocol.rows, t.manifest.folder, t.protocol.people) for t in plans[name].values()]
            notes += check_scaling(model, images, stated=preprocess is not None)

    found = Findings(outputs.has_plots)
    with on_ray(ray):
        for name, model in opened.items():
            for label, test in plans[name].items():
                found.add(name, model, label, test, flip)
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
