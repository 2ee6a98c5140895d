"""Protocols say which images form which comparisons. Search and metrics are shared."""

from facebench.protocols.base import Protocol
from facebench.protocols.heldout import Heldout
from facebench.protocols.identities import Identities
from facebench.protocols.pairs import Pairs

PROTOCOLS: dict[str, type[Protocol]] = {"identities": Identities, "heldout": Heldout, "pairs": Pairs}
