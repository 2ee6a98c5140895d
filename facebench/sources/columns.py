"""A source's own columns: which names the person, which gives roles, and the rest, which are kept."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import SCHEMA
from facebench.sources.roles import ROLE_COLUMNS, roles_of

# The first of these sets that any column belongs to decides.
LABEL_NAMES = (
    {"identity", "identityid", "person", "personid", "subject", "subjectid", "individual", "celebid"},
    {"label", "labels", "labelid", "class", "classid", "cls", "target"},
    {"name", "personname", "classname", "id"},
)
# What spreadsheets and pandas write for a missing value. Taken as a name, it would merge strangers.
NO_ONE = (
    "",
    "-1",
    "nan",
    "NaN",
    "NA",
    "N/A",
    "n/a",
    "<NA>",
    "#N/A",
    "None",
    "null",
    "NULL",
    "#REF!",
    "#VALUE!",
)
RESERVED = {*SCHEMA.names, "box", "source", "record"}

Column: TypeAlias = pa.Array | pa.ChunkedArray


def plain(name: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def choose_label(names: Sequence[str], given: str | None, source: Path, remedy: str = "") -> str:
    tiers = LABEL_NAMES if given is None else ({plain(given)},)
    found = next((hits for tier in tiers if (hits := [n for n in names if plain(n) in tier])), [])
    if given is not None and given in names:
        return given
    if len(found) == 1:
        return found[0]
    problem = f"has no column '{given}'" if given else "does not make clear which column names the person"
    raise FacebenchError(
        f"{source} {problem}. "
        f"Give --label-column one of: {', '.join(found or names) or 'it has none'}.{remedy}"
    )


def identities_of(labels: Column) -> Column:
    """Labels as text. 7.0 is 7, as spreadsheets and im2rec write it; -1 and blanks are no one."""
    text = pc.replace_substring_regex(
        pc.utf8_trim_whitespace(labels.cast(pa.string())), r"^(-?\d+)[.,]0+$", r"\1"
    )
    return pc.if_else(pc.is_in(text, pa.array(NO_ONE)), None, text)


def carried(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Extra columns as the manifest holds them: a name that we use ourselves gets `source_` before it."""
    kept: dict[str, Column] = {}
    for name, column in columns.items():
        if plain(name) in ROLE_COLUMNS and not pa.types.is_nested(column.type) and "role" not in kept:
            kept |= roles_of(column.cast(pa.string()), plain(name))
        while name in RESERVED or name in kept or name.startswith("_"):
            name = "source_" + name
        kept[name] = column
    return kept
