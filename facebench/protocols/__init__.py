"""Protocols say which images form which templates and comparisons. Search and metrics are shared."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from facebench.errors import FacebenchError, check_choice
from facebench.protocols.base import Choices, Protocol
from facebench.registry import PROTOCOLS
from facebench.runtime.files import PathLike

ProtocolArgument = str | Sequence[str] | Mapping[str, PathLike | None]


def open_protocols(protocol: ProtocolArgument, choices: Choices) -> dict[str, Protocol]:
    """By label: the name, with the file added where a name is given twice."""
    if isinstance(protocol, Mapping):
        protocol = [f"{name}={os.fspath(path)}" if path else name for name, path in protocol.items()]
    texts = [protocol] if isinstance(protocol, str) else protocol
    entries = list(dict.fromkeys(text.partition("=")[::2] for text in texts))
    for name, path in entries:
        check_choice("protocol", name, PROTOCOLS)
        if bool(takes := PROTOCOLS[name].takes) != bool(path):
            form = f"{name}=PATH, with {takes}" if takes else f"{name}, with no file"
            raise FacebenchError(f"Write this protocol as {form}.")
    names = [name for name, _ in entries]
    return {
        name if names.count(name) == 1 else f"{name}={path}": PROTOCOLS[name](
            Path(path).expanduser(), choices
        )
        for name, path in entries
    }
