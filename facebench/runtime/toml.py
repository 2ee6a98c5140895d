"""Options from a TOML file."""

import json
import tomllib
from pathlib import Path
from typing import Any

from facebench.errors import FacebenchError

MAX_BYTES = 1 << 20


def read_toml(path: Path, example_line: str) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise FacebenchError(f"{path} is not a file of at most 1 MiB. Give a TOML file of options.")
    try:
        document = parse_toml(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise FacebenchError(
            f"{path} is not UTF-8 TOML ({error}). Write lines such as {example_line}."
        ) from None
    return with_plain_names(document, str(path))


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(tomllib.loads(text), default=str)))  # no option is a date
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def plain_name(name: str) -> str:
    """`Batch-Size` is `batch_size`."""
    return name.lower().replace("-", "_")


def with_plain_names(table: dict[str, Any], where: str) -> dict[str, Any]:
    options = {plain_name(name): value for name, value in table.items()}
    if len(options) < len(table):
        raise FacebenchError(f"{where} gives an option twice, in two spellings. Keep one.")
    return options
