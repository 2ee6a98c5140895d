"""The page that `report --html` writes, and the same plots as PDF files."""

from pathlib import Path

from facebench.render.axes import Plot
from facebench.render.grid import (
    Row,
    legend,
    short_names,
    test_name,
)
from facebench.render.pages import face_source, plot_sections, write_page
from facebench.render.tables import report_tables

ERROR_HEADINGS = {"rejects": "Lowest genuine scores", "accepts": "Highest impostor scores"}


def write_report_page(
    path: Path, report: Row, evidence: list[Row], plots: list[Plot], overwrite: bool
) -> None:
    names = short_names(report["results"])
    sections = plot_sections(plots)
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
    write_page(
        path,
        "report.html",
        overwrite=overwrite,
        title=", ".join(names.values()),
        has_faces=has_faces,
        tables=report_tables(report),
        legend=legend(report["results"]),
        notes=report["notes"],
        sections=sections,
    )
