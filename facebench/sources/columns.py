"""A source's own columns: which names the person, which gives roles, and the rest, which are kept."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.schema import SCHEMA

# The first of these sets that any column belongs to decides.
LABEL_NAMES = (
    {"identity", "identityid", "person", "personid", "subject", "subjectid", "individual", "celebid"},
    {"label", "labels", "labelid", "class", "classid", "cls", "target"},
    {"name", "personname", "classname", "id"},
)
ROLE_COLUMNS = ("role", "split", "partition", "subset", "set")
ROLE_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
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


def choose_label(names: Sequence[str], given: str | None, source: Path) -> str:
    tiers = LABEL_NAMES if given is None else ({plain(given)},)
    found = next((hits for tier in tiers if (hits := [n for n in names if plain(n) in tier])), [])
    if given is not None and given in names:
        return given
    if len(found) == 1:
        return found[0]
    problem = f"has no column '{given}'" if given else "does not make clear which column names the person"
    raise FacebenchError(
        f"{source} {problem}. Give --label-column one of: {', '.join(found or names) or 'it has none'}."
    )


def identities_of(labels: Column) -> Column:
    """Labels as text. 7.0 is 7, as spreadsheets and im2rec write it; -1 and blanks are no one."""
    text = pc.replace_substring_regex(
        pc.utf8_trim_whitespace(labels.cast(pa.string())), r"^(-?\d+)[.,]0+$", r"\1"
    )
    return pc.if_else(pc.is_in(text, pa.array(NO_ONE)), None, text)


def role_in_name(name: str) -> str | None:
    """Of a shard, such as data/validation-00000-of-00002.parquet."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((ROLE_WORDS[word] for word in reversed(words) if word in ROLE_WORDS), None)


def roles_of(names: Column) -> dict[str, Column]:
    """The column `role`, if the names set val or test images apart from others: those must not train."""
    encoded = pa.chunked_array(names).combine_chunks().dictionary_encode()
    roles = [role_in_name(name) for name in encoded.dictionary.to_pylist()]
    if len(set(roles)) < 2 or not {"val", "test"} & set(roles):
        return {}
    return {"role": pa.array(roles, pa.string()).take(encoded.indices)}


def carried(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Extra columns as the manifest holds them: a name that we use ourselves gets `source_` before it."""
    kept: dict[str, Column] = {}
    for name, column in columns.items():
        if plain(name) in ROLE_COLUMNS and pa.types.is_string(column.type) and "role" not in kept:
            kept |= roles_of(column)
        while name in RESERVED or name in kept or name.startswith("_"):
            name = "source_" + name
        kept[name] = column
    return kept
