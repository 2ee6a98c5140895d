"""An export's folder: made aside and renamed, known by its record, and never cleared of others' files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.exports.parts import Written
from facebench.manifest.schema import file_names, one_file, take_rows, with_columns
from facebench.manifest.store import Manifest, read_manifest, write_manifest
from facebench.runtime.files import exclusive, relative_path
from facebench.sources.manifests import EXPORTED_AS
from facebench.sources.tree import EXPORT_RECORD


def is_done(folder: Path, source: Manifest, options: dict[str, Any], *, overwrite: bool) -> bool:
    """Whether `folder` holds this very export. Refuses a folder that may not be replaced."""
    if folder.is_file():
        raise FacebenchError(f"{folder} is a file, and this format is a folder. Choose another -o.")
    if not folder.exists() or not any(folder.iterdir()):
        return False
    if not (folder / EXPORT_RECORD).is_file():
        raise FacebenchError(f"{folder} holds other files, which facebench never deletes. Choose another -o.")
    record = read_manifest(folder / EXPORT_RECORD)
    ours = {*file_names(record.table).dictionary.to_pylist(), *record.metadata["other_files"]}
    sizes = _sizes(folder)
    intact = ours <= sizes.keys() and sum(sizes[name] for name in ours) == record.metadata["bytes"]
    if intact and (record.metadata["parent_hash"], record.metadata["options"]) == (
        source.content_hash,
        options,
    ):
        return True
    if added := sizes.keys() - ours:
        raise FacebenchError(
            f"{folder / min(added)} is no part of the export there. Move it, or choose another -o."
        )
    inside = relative_path(folder, source.folder) + "/"
    if inside == "./" or pc.any(pc.starts_with(file_names(source.table).dictionary, inside)).as_py():
        raise FacebenchError(f"{folder} holds the images of {source.path}. Choose another -o.")
    if not overwrite:
        problem = "holds another export" if intact else "has changed since it was exported"
        raise FacebenchError(f"{folder} {problem}. Choose another -o, or add --overwrite.")
    return False


def _sizes(folder: Path) -> dict[str, int]:
    return {
        f"{above}/{name}"[len(str(folder)) + 1 :].replace(os.sep, "/"): os.lstat(f"{above}/{name}").st_size
        for above, _, names in os.walk(folder)
        for name in names
        if name not in (EXPORT_RECORD, ".DS_Store")
    }


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` if the block finishes."""
    folder = folder.resolve()
    scratch = folder.with_name(f".{folder.name}.exporting")
    draft, old = scratch / "new", scratch / "old"
    with exclusive(scratch):
        try:
            for left in (draft, old):  # by a process that was killed
                shutil.rmtree(left, ignore_errors=True)
            draft.mkdir()
            yield draft
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def write_record(folder: Path, rows: pa.Table, written: list[Written], metadata: dict[str, Any]) -> None:
    places = pa.concat_tables(
        pa.table(
            {
                "file": one_file(w.files, len(w.numbers))
                if isinstance(w.files, str)
                else pa.array(w.files).dictionary_encode(),
                "offset": w.offsets,
                EXPORTED_AS: w.spelt,
            }
        )
        for w in written
    )
    places = take_rows(places, np.argsort(np.concatenate([w.numbers for w in written])))
    sizes = _sizes(folder)
    others = sorted(sizes.keys() - set(file_names(places).dictionary.to_pylist()))
    table = with_columns(rows, **dict(zip(places.column_names, places.columns, strict=True)))
    write_manifest(
        folder / EXPORT_RECORD, table, metadata | {"other_files": others, "bytes": sum(sizes.values())}
    )
