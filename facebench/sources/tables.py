"""Typed columns of a text list, which may have millions of lines."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from facebench.errors import FacebenchError
from facebench.sources.lists import bad_line, check_list, read_blocks

TYPES = {int: pa.int32(), float: pa.float64(), str: pa.string()}
FORMS = {int: r"^-?\d{1,9}(\.0*)?$", float: r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?$", str: "."}


def read_columns(path: Path, kinds: Mapping[int, type], expected: str) -> list[pa.Array]:
    """The columns at these places, as int, float or str. Leading lines with no such number are titles."""
    with suppress(pa.ArrowException):
        return _read_tidy(check_list(path), kinds)
    columns: list[list[pa.Array]] = []
    for block in read_blocks(path):
        cells = [block.column(place) for place in kinds]
        fits = np.array(
            [
                pc.match_substring_regex(cell, FORMS[kind]).fill_null(False).to_numpy(zero_copy_only=False)
                for cell, kind in zip(cells, kinds.values(), strict=True)
            ]
        )
        has_number = fits[[kind is not str for kind in kinds.values()]].any(0)
        start = 0 if columns else int(np.r_[has_number, True].argmax())
        if start < len(block):
            if not (whole := np.asarray(fits.all(0))[start:]).all():
                raise bad_line(path, block.line(start + int(whole.argmin())), expected)
            columns.append(
                [_typed(cell[start:], kind) for cell, kind in zip(cells, kinds.values(), strict=True)]
            )
    if not columns:
        raise FacebenchError(f"{path} has no line of {expected}.")
    return [pa.concat_arrays(parts) for parts in zip(*columns, strict=True)]


def _read_tidy(path: Path, kinds: Mapping[int, type]) -> list[pa.Array]:
    """Single spaces and nothing else, as programs write the large lists. It is twenty times as quick."""
    types = {f"f{place}": TYPES[kind] for place, kind in kinds.items()}
    table = csv.read_csv(
        pa.memory_map(str(path)),
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
    )
    columns = [column.combine_chunks() for column in table.columns]
    for column in columns:
        odd = pc.match_substring_regex(column, "^(#|$)") if column.type == pa.string() else None
        odd = pc.invert(pc.is_finite(column)) if column.type == pa.float64() else odd
        if odd is not None and odd.true_count:
            raise pa.ArrowInvalid
    return columns


def _typed(cells: pa.Array, kind: type) -> pa.Array:
    return (
        cells if kind is str else pc.replace_substring(cells, ",", ".").cast(pa.float64()).cast(TYPES[kind])
    )
