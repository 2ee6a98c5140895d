"""The page that `report --html` writes, and the same plots as PDF files."""

import re
from pathlib import Path

from matplotlib import rc_context

from facebench.render.grid import (
    DIFFERENCES,
    Row,
    differences_grid,
    legend,
    results_grid,
    short_names,
    test_name,
)
from facebench.render.pages import face_source, figure_source, write_page
from facebench.render.report_plots import Plot
from facebench.runtime.files import atomic
from facebench.version import __version__

ERROR_HEADINGS = {"rejects": "Lowest genuine scores", "accepts": "Highest impostor scores"}


def write_report_page(
    path: Path, report: Row, evidence: list[Row], plots: list[Plot], overwrite: bool
) -> None:
    names = short_names(report["results"])
    sections: dict[str, Row] = {}
    for plot in plots:
        section = sections.setdefault(plot.section, {"plots": [], "errors": []})
        section["plots"].append((figure_source(plot.figure), plot.caption))
    has_faces = False
    for row in evidence:
        for kind, errors in row["errors"].items():
            if errors and test_name(row) in sections:
                pairs = [
                    error | {"faces": list(filter(None, map(face_source, error["images"])))}
                    for error in errors
                ]
                has_faces |= any(pair["faces"] for pair in pairs)
                sections[test_name(row)]["errors"].append(
                    (f"{ERROR_HEADINGS[kind]}: {names[row['model']]}", pairs)
                )
    tables = [("", results_grid(report["results"]))]
    if report["differences"]:
        tables.append((DIFFERENCES, differences_grid(report["differences"], report["results"])))
    write_page(
        path,
        "report.html",
        overwrite=overwrite,
        title=", ".join(names.values()),
        has_faces=has_faces,
        tables=tables,
        legend=legend(report["results"]),
        notes=report["notes"],
        sections=sections,
    )


def write_figures(folder: Path, plots: list[Plot]) -> None:
    taken: set[str] = set()
    for plot in plots:
        stem = re.sub(r"[^a-z0-9]+", "-", plot.section.lower().replace(",", "")).strip("-")[-100:]
        while (name := f"{stem}-{plot.kind}.pdf") in taken:
            stem += "-again"
        taken.add(name)
        # Publishers refuse Type 3 fonts. Without a date, equal figures are equal bytes.
        with atomic(folder / name) as draft, rc_context({"pdf.fonttype": 42}):
            plot.figure.savefig(
                draft, format="pdf", metadata={"Creator": f"facebench {__version__}", "CreationDate": None}
            )
