"""Self-contained HTML pages: templates that escape all text, with figures and faces embedded."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from facebench.manifest.images import BadImageError, decode_reduced
from facebench.manifest.schema import CROP_SIZE
from facebench.render.replacing import check_replaceable
from facebench.runtime.files import atomic
from facebench.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from facebench.render.axes import Plot

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("facebench.render"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, *, overwrite: bool, **values: Any) -> None:
    check_replaceable(path, "page", overwrite)
    page = _templates.get_template(template).render(version=__version__, **values)
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")


def plot_sections(plots: list["Plot"]) -> dict[str, dict[str, list[Any]]]:
    sections: dict[str, dict[str, list[Any]]] = {}
    for plot in plots:
        section = sections.setdefault(plot.section, {"plots": [], "errors": []})
        section["plots"].append((figure_source(plot.figure), plot.caption))
    return sections


def figure_source(figure: "Figure") -> str:
    from matplotlib import rc_context

    drawing = io.BytesIO()
    with rc_context({"svg.hashsalt": "facebench"}):  # so that equal figures are equal bytes
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return _data_address("image/svg+xml", drawing.getvalue())


def face_source(data: bytes) -> str | None:
    """Encoded afresh, so that a page never carries a file's own bytes or metadata."""
    try:
        image = decode_reduced(data, CROP_SIZE)[0]
    except BadImageError:
        return None
    image.thumbnail((CROP_SIZE, CROP_SIZE))
    image.info.clear()
    image.save(encoded := io.BytesIO(), "JPEG", quality=88)
    return _data_address("image/jpeg", encoded.getvalue())


def _data_address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
