"""Reading and writing manifests, with their hash and lineage."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.schema import FORMAT_VERSION, HASHED_COLUMNS, REQUIRED_COLUMNS, ROLES, conform
from facebench.runtime.files import PathLike, atomic, relative_path
from facebench.version import __version__

# pandas carries this one key through read_parquet and to_parquet, so a manifest survives editing there.
METADATA_KEY = b"PANDAS_ATTRS"
HASH_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Manifest:
    path: Path
    table: pa.Table
    metadata: dict[str, Any]

    @property
    def folder(self) -> Path:
        """What the `file` column is relative to."""
        return self.path.resolve().parent

    @cached_property
    def content_hash(self) -> str:
        """Computed from the rows, never taken on trust: the file may have been edited."""
        return hash_rows(self.table)

    @property
    def edited(self) -> bool:
        return bool(self.content_hash != self.metadata.get("content_hash"))

    def kept(self, role: str | None = None) -> pa.Table:
        """The rows that were not dropped; all of them, or those with one role."""
        wanted = self.table["dropped"].is_null()
        if role is not None:
            wanted = pc.and_(wanted, pc.equal(self.table["role"], role))
        return self.table if pc.all(wanted, skip_nulls=False).as_py() else self.table.filter(wanted)

    def training_rows(self) -> pa.Table:
        """The `train` rows; where there are none, the kept rows that have no role."""
        if len(rows := self.kept("train")):
            return rows
        rows = self.kept()
        return rows.filter(rows["role"].is_null())


def read_manifest(location: PathLike) -> Manifest:
    path = Path(location)
    remedy = "Make a manifest with `facebench prepare`."
    if not path.is_file():
        raise FacebenchError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. {remedy}")
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            metadata = json.loads((file.schema_arrow.metadata or {})[METADATA_KEY])["facebench"]
            if metadata["format_version"] > FORMAT_VERSION:
                raise FacebenchError(
                    f"{path} has manifest format {metadata['format_version']}, and this facebench reads "
                    f"up to {FORMAT_VERSION}. Upgrade facebench."
                )
            if missing := [name for name in REQUIRED_COLUMNS if name not in file.schema_arrow.names]:
                raise FacebenchError(f"{path} has lost the column {missing[0]}. {remedy}")
            manifest = Manifest(path, conform(file.read()), metadata)
    except KeyError:
        raise FacebenchError(f"{path} is Parquet, but has no facebench metadata. {remedy}") from None
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise FacebenchError(f"{path} is not a readable manifest ({error}). {remedy}") from None
    if manifest.edited:
        _check_edits(manifest)
    return manifest


def _check_edits(manifest: Manifest) -> None:
    kept = manifest.kept()
    if empty := [name for name in REQUIRED_COLUMNS if kept[name].null_count]:
        raise FacebenchError(f"{manifest.path} has kept rows with no {empty[0]}. Fill it in, or drop them.")
    keys = pc.value_counts(manifest.table["key"])
    if len(repeated := keys.filter(pc.greater(keys.field("counts"), 1))):
        raise FacebenchError(f"{manifest.path} repeats the key {repeated[0]['values']}. Keys must be unique.")
    if unknown := set(pc.unique(kept["role"]).drop_null().to_pylist()) - set(ROLES):
        raise FacebenchError(f"{manifest.path} has the role '{min(unknown)}'. Use train, val, test or null.")


def write_manifest(path: Path, table: pa.Table, metadata: dict[str, Any]) -> Manifest:
    """`metadata` says where the rows came from: command, options, inputs, parent_hash and alignment."""
    table = conform(table)
    metadata = metadata | {
        "format_version": FORMAT_VERSION,
        "facebench_version": __version__,
        "content_hash": hash_rows(table),
    }
    stamped = table.replace_schema_metadata({METADATA_KEY: json.dumps({"facebench": metadata})})
    with atomic(path) as draft:
        pq.write_table(stamped, draft, compression="zstd", write_page_checksum=True)
    return Manifest(path, table, metadata)


def previous_output(path: Path, options: dict[str, Any], *, overwrite: bool) -> Manifest | None:
    """The manifest that these same options wrote to `path` before. Anything else there needs `overwrite`."""
    if path.is_dir():
        raise FacebenchError(f"{path} is a folder. Name a file, such as {path / 'faces.parquet'}.")
    if not path.exists():
        return None
    try:
        manifest = read_manifest(path)
    except FacebenchError:
        problem = "is not a manifest"
    else:
        before = manifest.metadata["options"]
        changed = [name for name in options if before.get(name) != options[name]]
        if not changed and not manifest.edited:
            return manifest
        problem = f"was made with other options ({', '.join(changed)})" if changed else "has been edited"
    if overwrite:
        return None
    raise FacebenchError(f"{path} exists and {problem}. Choose another -o, or add --overwrite.")


def rebase(table: pa.Table, old_folder: Path, new_folder: Path) -> pa.Table:
    """Rewrite the `file` column for a manifest that will stand in another folder."""
    # Only the leading "../../name" differs, and there are few of those however many files there are.
    parts = pc.extract_regex(table["file"], r"(?s)^(?P<lead>(?:\.\./)*[^/]*)(?P<rest>.*)$")
    leads = pc.struct_field(parts, "lead").combine_chunks().dictionary_encode()
    moved = [relative_path(old_folder / lead, new_folder) for lead in leads.dictionary.to_pylist()]
    files = pc.binary_join_element_wise(
        pa.array(moved, pa.string()).take(leads.indices), pc.struct_field(parts, "rest"), ""
    )
    return table.set_column(table.column_names.index("file"), "file", files)


def hash_rows(table: pa.Table) -> str:
    """A hash of the values alone, whatever their layout in memory."""
    sha = hashlib.sha256()
    for start in range(0, len(table), HASH_BLOCK_ROWS):
        for name in HASHED_COLUMNS:
            column = table[name].slice(start, HASH_BLOCK_ROWS).combine_chunks()
            if pa.types.is_integer(column.type):
                sha.update(column.fill_null(-1).to_numpy().astype("<i8"))
                continue
            values = column.cast(pa.binary())
            sha.update(pc.binary_length(values).fill_null(-1).to_numpy().astype("<i4"))
            present = values.drop_null()
            sha.update(pc.binary_join(pa.ListArray.from_arrays([0, len(present)], present), b"")[0].as_py())
    return sha.hexdigest()
