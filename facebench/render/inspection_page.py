"""The page that `inspect --html` writes."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from facebench.render.inspection import facts
from facebench.render.pages import face_source, figure_source, write_page

if TYPE_CHECKING:
    from facebench.inspection.inspect import Inspection

COLOUR = "#2458a6"


def write_inspection_page(
    path: Path,
    result: "Inspection",
    sizes: np.ndarray,
    samples: dict[str, list[tuple[str, int, list[bytes]]]],
    *,
    overwrite: bool,
) -> None:
    """`sizes` are the identities' numbers of images, falling."""
    galleries = {
        heading: [
            (name, count, list(filter(None, map(face_source, images)))) for name, count, images in people
        ]
        for heading, people in samples.items()
    }
    write_page(
        path,
        "inspection.html",
        overwrite=overwrite,
        title=result.manifest.name,
        facts=facts(result),
        notes=result.notes,
        plot=figure_source(_rank_frequency(sizes, "train" in result.roles)) if len(sizes) else None,
        galleries=galleries,
    )


def _rank_frequency(sizes: np.ndarray, of_train_rows: bool) -> Figure:
    # Only the corners of the staircase are drawn: there may be millions of identities.
    starts = np.r_[0, np.flatnonzero(np.diff(sizes)) + 1]
    edges = np.r_[starts, len(sizes)] + 1
    figure = Figure((9, 3.2), layout="constrained")
    linear, logarithmic = figure.subplots(1, 2)
    linear.stairs(sizes[starts], edges, fill=True, color=COLOUR, alpha=0.25, linewidth=0)
    logarithmic.set(xscale="log", yscale="log", ylim=(0.8, 1.5 * sizes[0]))
    for axes, scale in ((linear, ""), (logarithmic, " (log scales)")):
        axes.stairs(sizes[starts], edges, baseline=None, color=COLOUR, linewidth=1.6)
        axes.set(
            xlabel=f"identities, richest first{scale}",
            ylabel="training images" if of_train_rows else "images",
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter(NullFormatter())
    linear.locator_params(integer=True, nbins=5)
    logarithmic.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if sizes[0] < 300 else (1,)))
    return figure
