"""Several sources as one manifest, in which no two share a key or an identity."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.schema import SCHEMA, repeated, with_columns
from facebench.sources.source import Source


def distinct_names(sources: Sequence[Source]) -> list[str]:
    """A name that two sources share gets their folders before it, or else a number after it."""
    names = [source.name for source in sources]
    shared = Counter(names)
    names = [
        name if shared[name] == 1 else f"{source.tree.path.resolve().parent.name}-{name}"
        for name, source in zip(names, sources, strict=True)
    ]
    return names if len(set(names)) == len(names) else [f"{name}-{n}" for n, name in enumerate(names, 1)]


def merge(tables: dict[str, pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return next(iter(tables.values()))
    types: dict[str, set[pa.DataType]] = {}
    for field in (
        field for table in tables.values() for field in table.schema if field.name not in SCHEMA.names
    ):
        types.setdefault(field.name, set()).add(field.type)
    has_roles = any(table["role"].null_count < len(table) for table in tables.values())
    parts = []
    for name, table in tables.items():
        columns = {c: pc.binary_join_element_wise(name, table[c], "/") for c in ("key", "identity")}
        columns["source"] = repeated(pa.scalar(name), len(table))
        if has_roles:  # or only the other source's rows would train
            columns["role"] = (
                table["role"].fill_null("train")
                if "train" not in pc.unique(table["role"]).to_pylist()
                else table["role"]
            )
        clashing = [c for c in table.column_names if len(types.get(c, ())) > 1]
        table = table.rename_columns({column: f"{name}_{column}" for column in clashing})
        parts.append(with_columns(table, **columns))
    return pa.concat_tables(parts, promote_options="default")
