"""Breaking a test down by a manifest's column."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.scoring.figure import Groups

MAX_GROUPS = 1000
MAX_UNBINNED_FLOATS = 12


def group_items(
    table: pa.Table, by: str | None, rows: np.ndarray, item_of_row: np.ndarray | None = None
) -> Groups | None:
    """None if there is no such column. An item whose rows differ is in the last group."""
    spellings = [name for name in table.column_names if name.lower() == by]
    if not spellings:
        return None
    column = table[spellings[-1]].take(rows).combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if (
        pa.types.is_nested(column.type)
        or pa.types.is_fixed_size_binary(column.type)
        or pa.types.is_binary(column.type)
    ):
        raise FacebenchError(f"--by {by}: that column holds lists or bytes. Choose one of text or numbers.")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    values = pc.unique(column).drop_null()
    if pa.types.is_floating(column.type) and len(values) > MAX_UNBINNED_FLOATS:
        names, numbers = _quarters(column.to_numpy(zero_copy_only=False))
    elif len(values) > MAX_GROUPS:
        raise FacebenchError(
            f"--by {by} would make {len(values):,} groups, and the limit is {MAX_GROUPS:,}. "
            "Choose a coarser column."
        )
    else:
        values = values.sort() if len(values) else values
        names = values.cast(pa.string()).to_pylist()
        numbers = pc.index_in(column, values).fill_null(len(names)).to_numpy()
    names = [f"{by}={name}" for name in [*names, "(none)", "(mixed)"]]
    if item_of_row is None:
        return Groups(names, numbers)
    of_item = np.empty(item_of_row.max() + 1, numbers.dtype)
    of_item[item_of_row] = numbers
    of_item[item_of_row[of_item[item_of_row] != numbers]] = len(names) - 1
    return Groups(names, of_item)


def _quarters(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    edges = np.unique(np.nanquantile(values, [0, 0.25, 0.5, 0.75, 1]))
    texts = next(
        texts
        for digits in range(3, 18)
        if len(set(texts := [f"{edge:.{digits}g}" for edge in edges])) == len(edges)
    )
    names = [f"{low} to {high}" for low, high in pairwise(texts)]
    return names, np.where(np.isnan(values), len(names), edges[1:-1].searchsorted(values, "right"))
