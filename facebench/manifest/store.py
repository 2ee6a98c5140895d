"""Reading and writing manifests, with their hash and lineage."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.hashing import hash_rows
from facebench.manifest.schema import (
    ALIGNMENT,
    BLOCK_ROWS,
    FORMAT_VERSION,
    REQUIRED_COLUMNS,
    ROLES,
    SCHEMA,
    UNALIGNED,
    conform,
    file_names,
    take_rows,
    with_columns,
)
from facebench.runtime.files import PathLike, atomic, relative_path
from facebench.version import __version__

# pandas carries this one key through read_parquet and to_parquet, so a manifest survives editing there.
METADATA_KEY = b"PANDAS_ATTRS"
ROW_GROUP_ROWS = 4 * BLOCK_ROWS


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

    @property
    def alignment(self) -> str:
        return str(self.metadata["alignment"])

    def require_crops(self, alignment: str | None = None, model: str = "") -> None:
        """Refuse photos; and crops on any other template than `alignment`, which `model` takes."""
        if self.alignment == UNALIGNED:
            problem = "lists images that are not aligned crops"
        elif alignment not in (None, self.alignment):
            problem = f"holds {self.alignment} crops, and {model} takes {alignment} crops"
        else:
            return
        remedy = f"Align them: facebench prepare {self.path} --realign -o ALIGNED.parquet"
        if alignment not in (None, ALIGNMENT):
            remedy = f"Give images that were prepared with --alignment {alignment}."
        raise FacebenchError(f"{self.path} {problem}. {remedy}")

    def inheritance(self) -> dict[str, Any]:
        """The metadata that a manifest made from this one takes over."""
        step = {name: self.metadata.get(name) for name in ("command", "options")}
        return {
            "parent_hash": self.content_hash,
            "alignment": self.alignment,
            "sources": self.metadata.get("sources", []),
            "ancestors": [*self.metadata.get("ancestors", []), step | {"content_hash": self.content_hash}],
        }

    def kept(self, role: str | None = None) -> pa.Table:
        """The rows that were not dropped; all of them, or those with one role."""
        wanted = self.table["dropped"].is_null()
        if role is not None:
            wanted = pc.and_(wanted, pc.equal(self.table["role"], role))
        return _where(self.table, wanted)

    def labelled(self, role: str | None = None) -> pa.Table:
        """As `kept`, less the rows that have no identity, such as MegaFace's distractors."""
        rows = self.kept(role)
        if len(rows) and rows["identity"].null_count == len(rows):
            raise FacebenchError(
                f"The images in {self.path} have no identities: distractors and verification files do not "
                "say who is in them. Give a labelled set; of MegaFace, that is MF2."
            )
        return _where(rows, rows["identity"].is_valid())

    def training_rows(self) -> pa.Table:
        """The `train` rows; where there are none, the kept rows that have no role."""
        if len(rows := self.labelled("train")):
            return rows
        rows = self.labelled()
        return _where(rows, rows["role"].is_null())


def _where(table: pa.Table, wanted: pa.ChunkedArray) -> pa.Table:
    chosen = wanted.fill_null(False).to_numpy()
    return table if chosen.all() else take_rows(table, np.flatnonzero(chosen))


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
        manifest = Manifest(path, _read_rows(path), metadata)
    except KeyError:
        raise FacebenchError(
            f"{path} is Parquet, but has no facebench metadata. {remedy} "
            "If it was one, an edit such as pandas' merge has dropped its attrs: copy them over."
        ) from None
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise FacebenchError(f"{path} is not a readable manifest ({error}). {remedy}") from None
    if manifest.edited:
        _check_edits(manifest)
    return manifest


def _read_rows(path: Path) -> pa.Table:
    """A row group at a time: at millions of rows, the empty columns would take most of the memory."""
    with pq.ParquetFile(path, page_checksum_verification=True, read_dictionary=["file"]) as file:
        groups = [conform(file.read_row_group(n)) for n in range(file.num_row_groups)]
        table = pa.concat_tables(groups) if groups else conform(file.read())
    table.select([name for name in SCHEMA.names if table[name].null_count < len(table)]).validate(full=True)
    return table


def _check_edits(manifest: Manifest) -> None:
    kept = manifest.kept()
    unlabelled = any(source["unlabelled"] for source in manifest.metadata.get("sources", []))
    needed = [name for name in REQUIRED_COLUMNS if name != "identity" or not unlabelled]
    if empty := [name for name in needed if kept[name].null_count]:
        raise FacebenchError(f"{manifest.path} has kept rows with no {empty[0]}. Fill it in, or drop them.")
    keys = pc.value_counts(manifest.table["key"])
    if len(repeated := keys.filter(pc.greater(keys.field("counts"), 1))):
        raise FacebenchError(f"{manifest.path} repeats the key {repeated[0]['values']}. Keys must be unique.")
    if unknown := set(pc.unique(kept["role"]).drop_null().to_pylist()) - set(ROLES):
        raise FacebenchError(f"{manifest.path} has the role '{min(unknown)}'. Use train, val, test or null.")


def write_manifest(path: Path, table: pa.Table, metadata: dict[str, Any]) -> Manifest:
    """`metadata` says where the rows came from: command, options, inputs, parent_hash and alignment."""
    table = conform(table)
    stamp = {"format_version": FORMAT_VERSION, "facebench_version": __version__}
    manifest = Manifest(path, table, metadata | stamp | {"content_hash": hash_rows(table)})
    save(manifest)
    return manifest


def save(manifest: Manifest) -> None:
    table = manifest.table
    # Other programs get `file` as plain text.
    schema = table.schema.set(table.column_names.index("file"), SCHEMA.field("file"))
    schema = schema.with_metadata({METADATA_KEY: json.dumps({"facebench": manifest.metadata})})
    unique = ("key", "offset", "digest", "source_digest", "face_score", "landmarks", "record")
    settings = {"compression": "zstd", "use_dictionary": [n for n in schema.names if n not in unique]}
    with (
        atomic(manifest.path) as draft,
        pq.ParquetWriter(draft, schema, write_page_checksum=True, **settings) as writer,
    ):
        for start in range(0, max(len(table), 1), ROW_GROUP_ROWS):
            writer.write_table(table.slice(start, ROW_GROUP_ROWS).cast(schema))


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
    files = file_names(table)
    parts = pc.extract_regex(files.dictionary, r"(?s)^(?P<lead>(?:\.\./)*[^/]*)(?P<rest>.*)$")
    leads = pc.struct_field(parts, "lead").dictionary_encode()
    moved = [relative_path(old_folder / lead, new_folder) for lead in leads.dictionary.to_pylist()]
    names = pc.binary_join_element_wise(
        pa.array(moved, pa.string()).take(leads.indices), pc.struct_field(parts, "rest"), ""
    )
    return with_columns(table, file=pa.DictionaryArray.from_arrays(files.indices, names))
