"""Several sources as one manifest, in which no two share a key or an identity."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.schema import SCHEMA, repeated, with_columns
from facebench.runtime.progress import note
from facebench.sources.roles import set_apart
from facebench.sources.source import Source


def distinct_names(sources: Sequence[Source]) -> list[str]:
    """Sources that share a name get their own file's, or their folder's before it, or else a number."""
    plain = [source.name for source in sources]
    shared = Counter(plain)
    for longer in ("{path.stem}", "{path.parent.name}-{name}", "{name}-{number}"):
        names = [
            name if shared[name] == 1 else longer.format(name=name, path=source.tree.path.resolve(), number=n)
            for n, (name, source) in enumerate(zip(plain, sources, strict=True), 1)
        ]
        if len(set(names)) == len(names):
            return names
    return [f"{name}-{n}" for n, name in enumerate(plain, 1)]


def _note_shared_people(tables: dict[str, pa.Table]) -> None:
    names = pc.value_counts(
        pa.chunked_array([pc.unique(table["identity"]).drop_null() for table in tables.values()])
    )
    shared = names.field("values").filter(pc.greater(names.field("counts"), 1))
    if len(shared := shared.filter(pc.invert(pc.utf8_is_decimal(shared)))):
        note(
            f"{len(shared):,} names, such as '{shared[0]}', are in more than one source. They stay separate "
            "identities, so a split could put one person on both sides."
        )


def merge(tables: dict[str, pa.Table], roles: Sequence[str | None]) -> pa.Table:
    """`roles` are those that the sources' own names suggest."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    types: dict[str, set[pa.DataType]] = {}
    for field in (
        field for table in tables.values() for field in table.schema if field.name not in SCHEMA.names
    ):
        types.setdefault(field.name, set()).add(field.type)
    _note_shared_people(tables)
    has_roles = set_apart(list(roles)) or any(t["role"].null_count < len(t) for t in tables.values())
    parts = []
    for (name, table), role in zip(tables.items(), roles, strict=True):
        columns = {c: pc.binary_join_element_wise(name, table[c], "/") for c in ("key", "identity")}
        columns["source"] = repeated(pa.scalar(name), len(table))
        if has_roles and "train" not in pc.unique(table["role"]).to_pylist():
            columns["role"] = table["role"].fill_null(role or "train")
        clashing = [c for c in table.column_names if len(types.get(c, ())) > 1]
        table = table.rename_columns({column: f"{name}_{column}" for column in clashing})
        parts.append(with_columns(table, **columns))
    return pa.concat_tables(parts, promote_options="default")
