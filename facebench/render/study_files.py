"""The files that a study writes for its readers."""

from pathlib import Path

from facebench.render.axes import write_figures
from facebench.render.grid import Row
from facebench.render.pages import plot_sections, write_page
from facebench.render.study_plots import plot_study
from facebench.render.study_tables import difference_tables, findings, score_tables, study_legend
from facebench.render.tables import csv_table, latex_tables, latex_text, markdown_tables
from facebench.runtime.files import atomic

PAGE, FIGURES = "study.html", "figures"


def write_study_files(folder: Path, study: Row, training: dict[str, Row]) -> list[str]:
    """Returns their paths within the folder."""
    scores, differences = score_tables(study), difference_tables(study)
    legend, found = study_legend(study), findings(study)
    remarks = [*legend, *found, *study["notes"]]
    texts = {
        "results.csv": csv_table(study["results"]),
        "table.csv": csv_table([row for row in study["summary"] if row["shown"]]),
        "differences.csv": csv_table(study["differences"]),
        "table.md": markdown_tables(scores + differences, remarks),
        "table.tex": latex_tables(scores, remarks, captioned=True),
        "differences.tex": latex_tables(differences, remarks, captioned=True),
        "method.txt": study["method"] + "\n",
        "method.tex": f"\\begin{{sloppypar}}\n{latex_text(study['method'])}\n\\end{{sloppypar}}\n",
    }
    texts = {name: text for name, text in texts.items() if differences or not name.startswith("differences")}
    for name, text in texts.items():
        with atomic(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")

    plots = plot_study(study, training)
    write_page(
        folder / PAGE,
        "study.html",
        overwrite=True,
        has_faces=False,
        tables=scores + differences,
        legend=legend,
        findings=found,
        sections=plot_sections(plots),
        **{name: study[name] for name in ("title", "notes", "method")},
    )
    return [PAGE, *texts, *(f"{FIGURES}/{name}" for name in write_figures(folder / FIGURES, plots))]
