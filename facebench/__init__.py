"""Face-dataset curation and class-imbalance studies. Every command is a function of the same name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from facebench.errors import FacebenchError
from facebench.version import __version__

if TYPE_CHECKING:
    from facebench import losses
    from facebench.align.prepare import prepare
    from facebench.curation.curate import curate
    from facebench.exports.export import export
    from facebench.inspection.inspect import inspect
    from facebench.results.report import report
    from facebench.splits.split import split
    from facebench.studies.study import study
    from facebench.synthetic.demo import demo
    from facebench.training.train import train

__all__ = [
    "FacebenchError",
    "__version__",
    "curate",
    "demo",
    "export",
    "inspect",
    "losses",
    "prepare",
    "report",
    "split",
    "study",
    "train",
]

_PACKAGE_OF = {
    "prepare": "align",
    "inspect": "inspection",
    "export": "exports",
    "curate": "curation",
    "split": "splits",
    "train": "training",
    "report": "results",
    "study": "studies",
    "demo": "synthetic",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that each command pays only for its own imports.
    if name == "losses":
        return import_module("facebench.losses")
    if name in _PACKAGE_OF:
        return getattr(import_module(f"facebench.{_PACKAGE_OF[name]}.{name}"), name)
    raise AttributeError(f"module 'facebench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
