"""Pointing a manifest at the new place of its images."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.inspection.check import check_bytes
from facebench.manifest.schema import file_names, with_columns
from facebench.manifest.store import Manifest, save
from facebench.runtime.files import hash_json, relative_path
from facebench.runtime.ordering import evenly
from facebench.sources.listing import each


def point_at(manifest: Manifest, place: Path) -> Manifest:
    """`place` is the moved file, or a moved folder above it. Nothing is written unless the images match."""
    if not place.exists():
        raise FacebenchError(f"--moved-to {place} does not exist.")
    files = file_names(manifest.table)
    names, folder = files.dictionary, manifest.folder
    gone = np.array([not os.path.exists(f"{folder}/{name}") for name in each(pa.chunked_array([names]))])  # noqa: PTH110 (hot loop)
    gone &= np.isin(np.arange(len(names)), pc.unique(files.indices).drop_null())
    if not gone.any():
        return manifest
    old, new = _moved_prefix(names.filter(gone), place, folder)
    rest = pc.utf8_slice_codeunits(names, len(old))
    under = pc.and_(pc.starts_with(names, old), gone)
    names = pc.if_else(under, pc.binary_join_element_wise(new, rest, ""), names)
    table = with_columns(manifest.table, file=pa.DictionaryArray.from_arrays(files.indices, names))
    # A split is up to date only while its parent's `inputs` stay the same.
    metadata = manifest.metadata | {"inputs": hash_json([manifest.metadata.get("inputs"), new])}
    moved = dataclasses.replace(manifest, table=table, metadata=metadata)
    try:
        check_bytes(
            dataclasses.replace(moved, table=table.filter(under.take(files.indices))), everything=False
        )
    except FacebenchError as error:
        found = str(error).partition(". ")[0]
        raise FacebenchError(
            f"{place} does not hold the same images. {found}. {manifest.path} is as it was."
        ) from None
    save(moved)
    return moved


def _moved_prefix(gone: pa.Array, place: Path, folder: Path) -> tuple[str, str]:
    """The start of the lost files' names, and what it has become."""
    examples = gone.take(evenly(np.arange(len(gone)), 100)).to_pylist()
    if place.is_file():
        same_name = [name for name in examples if name.rpartition("/")[2] == place.name]
        return (same_name or examples)[0], relative_path(place, folder)
    for name in examples:
        for cut in [0, *(at + 1 for at, letter in enumerate(name) if letter == "/")]:
            if not name[cut:].startswith("../") and (place / name[cut:]).is_file():
                return name[:cut], relative_path(place, folder) + "/"
    raise FacebenchError(
        f"{place} does not hold {(folder / examples[0]).resolve()} or any end of that path. "
        "Give --moved-to the moved file, or the moved folder that holds it."
    )
