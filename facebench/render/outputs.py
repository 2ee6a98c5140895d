"""The files that `report` writes. They are checked before the work, so that none is lost to a bad path."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from facebench.errors import FacebenchError
from facebench.render.grid import Row
from facebench.render.replacing import check_replaceable
from facebench.render.tables import WRITERS
from facebench.runtime.files import atomic

FIGURE_NAME = re.compile(r".+-(roc|cmc|scores|groups|distractors|loss|validation|margins)\.pdf")


@dataclass(frozen=True)
class Outputs:
    tables: Sequence[Path]
    page: Path | None
    figures: Path | None
    overwrite: bool

    def __post_init__(self) -> None:
        for path in self.tables:
            if path.suffix.lower() not in WRITERS:
                raise FacebenchError(
                    f"-o takes a name that ends in {', '.join(WRITERS)}, not {path}. For a page, use --html."
                )
            check_replaceable(path, "table", self.overwrite)
        if self.page:
            check_replaceable(self.page, "page", self.overwrite)
        if self.figures:
            present = [path for path in self.figures.glob("*.pdf") if FIGURE_NAME.fullmatch(path.name)]
            for path in present or [self.figures / "any-roc.pdf"]:
                check_replaceable(path, "figure", self.overwrite)

    @property
    def has_plots(self) -> bool:
        return bool(self.page or self.figures)

    def write(self, report: Row, evidence: list[Row], runs: dict[str, Row]) -> None:
        for path in self.tables:
            with atomic(path) as draft:
                draft.write_text(WRITERS[path.suffix.lower()](report), encoding="utf-8")
        if self.has_plots:
            from facebench.render.axes import write_figures
            from facebench.render.report_page import write_report_page
            from facebench.render.report_plots import plot_report

            plots = plot_report(report, evidence, runs)
            if self.page:
                write_report_page(self.page, report, evidence, plots, self.overwrite)
            if self.figures:
                write_figures(self.figures, plots)
