"""Protocols say which images form which comparisons. Search and metrics are shared."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from facebench.errors import FacebenchError, check_choice
from facebench.protocols.base import Protocol
from facebench.protocols.heldout import Heldout
from facebench.protocols.identities import Identities
from facebench.protocols.pairs import Pairs
from facebench.runtime.files import PathLike

PROTOCOLS: dict[str, type[Protocol]] = {"identities": Identities, "heldout": Heldout, "pairs": Pairs}

ProtocolArgument = str | Sequence[str] | Mapping[str, PathLike | None]


def parse_protocols(protocol: ProtocolArgument) -> dict[str, tuple[str, Path | None]]:
    """Label -> name and file. The label is the name, with the file added where a name is given twice."""
    if isinstance(protocol, Mapping):
        protocol = [f"{name}={os.fspath(path)}" if path else name for name, path in protocol.items()]
    texts = [protocol] if isinstance(protocol, str) else protocol
    entries = list(dict.fromkeys(text.partition("=")[::2] for text in texts))
    for name, path in entries:
        check_choice("protocol", name, PROTOCOLS)
        if PROTOCOLS[name].takes_file != bool(path):
            form = f"{name}=FILE" if PROTOCOLS[name].takes_file else f"{name}, with no file"
            raise FacebenchError(f"Write this protocol as {form}.")
    names = [name for name, _ in entries]
    return {
        name if names.count(name) == 1 else f"{name}={path}": (
            name,
            Path(path).expanduser() if path else None,
        )
        for name, path in entries
    }
