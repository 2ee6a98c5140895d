"""An output replaces an earlier one of ours, and anything else only on request."""

import re
from pathlib import Path

from facebench.errors import FacebenchError

HEAD_BYTES = 512
TABLE_MARK = "Made by facebench"
MARKS = {
    "page": rb'<meta name="generator" content="facebench',
    "table": rb'\A(?:(?:%|<!--) Made by facebench|model,protocol,variant,|\{\s*"results": \[\s*\{\s*"model")',
    "figure": rb"/Creator \(facebench",
}


def check_replaceable(path: Path, kind: str, overwrite: bool) -> None:
    if path.is_dir():
        raise FacebenchError(f"{path} is a folder. Name a file for the {kind}.")
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise FacebenchError(f"{blocker} is a file, so {path} cannot be written. Choose another place.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if not re.search(MARKS[kind], file.read(-1 if kind == "figure" else HEAD_BYTES)):
                raise FacebenchError(
                    f"{path} exists and is not a facebench {kind}. Choose another, or add --overwrite."
                )
