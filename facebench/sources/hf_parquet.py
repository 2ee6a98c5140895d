"""Parquet files that hold the images themselves, as Hugging Face datasets do."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.errors import FacebenchError
from facebench.manifest.schema import UNALIGNED, conform, with_columns
from facebench.sources.columns import carried, choose_label, identities_of
from facebench.sources.listing import Copier, Listing, Reading, repeats, unique_keys
from facebench.sources.roles import roles_of
from facebench.sources.shards import Advance, read_each
from facebench.sources.tree import Tree

# Where `export` notes the alignment. The other columns are then a manifest's own.
EXPORT_KEY = b"facebench-alignment"

IMAGES_AT_ONCE = 256
ROW_BYTES = 100  # what even an empty row costs us
DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError)


def image_columns(schema: pa.Schema) -> list[str]:
    def is_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0 and is_bytes(kind["bytes"].type)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return [field.name for field in schema if is_bytes(field.type)]


def list_parquet(tree: Tree, reading: Reading) -> Listing:
    tables, labels, alignments = zip(*read_each(tree, reading, _open_shard), strict=True)
    try:
        rows = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise FacebenchError(f"The shards of {tree.path} have different columns ({error}).") from None
    if not len(rows):
        raise FacebenchError(f"{tree.path} has no rows.")
    shard = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    roles = roles_of(pa.DictionaryArray.from_arrays(shard, tree.files["name"].combine_chunks()))
    # An image without a name is numbered within its identity, as in a RecordIO pack.
    people = rows["identity"].fill_null("")
    numbered = pc.binary_join_element_wise(people, pa.array(repeats(people)).cast(pa.string()), "/")
    rows = with_columns(rows, key=unique_keys(pc.coalesce(rows["key"], numbered)), **roles)
    alignment = alignments[0] if len(set(alignments)) == 1 and alignments[0] != UNALIGNED else None
    listing = Listing(rows, f"images in Parquet, labelled by '{labels[0]}'", packed=True, alignment=alignment)
    listing.drop(pc.equal(rows["length"], 0), "missing")
    listing.drop(rows["identity"].is_null(), "no identity")
    return listing


def _open_shard(reading: Reading, advance: Advance, path: Path) -> tuple[pa.Table, str, str | None]:
    """Its rows, the column that labels them, and its alignment if facebench wrote it."""
    try:
        with pq.ParquetFile(
            path, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False
        ) as file:
            alignment = (file.schema_arrow.metadata or {}).get(EXPORT_KEY, b"").decode() or None
            return *_read_shard(path, file, reading, advance, ours=alignment is not None), alignment
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault
            raise
        raise FacebenchError(
            f"{path} is not a readable Parquet dataset ({error!s:.200}). Fetch it again."
        ) from None


def _read_shard(
    path: Path, file: pq.ParquetFile, reading: Reading, advance: Advance, *, ours: bool
) -> tuple[pa.Table, str]:
    schema = file.schema_arrow
    images = image_columns(schema)
    if len(images) != 1 and "image" not in images:
        raise FacebenchError(
            f"{path} has {len(images)} columns of images among {', '.join(schema.names)}. It needs one, or "
            "one named image. For a table of paths, save it as CSV."
        )
    image = "image" if "image" in images else images[0]
    others = [name for name in schema.names if name not in images]
    label = "label" if ours and not reading.label_column else choose_label(others, reading.label_column, path)

    if pa.types.is_nested(schema.field(label).type):
        raise FacebenchError(
            f"The column '{label}' of {path} holds lists, not one label. Give --label-column."
        )

    def copy(copier: Copier) -> pa.Table:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        copier.check_expansion(sum(group.total_byte_size + ROW_BYTES * group.num_rows for group in groups))
        names = []

        def contents() -> Iterator[pa.LargeBinaryArray]:
            for batch in file.iter_batches(IMAGES_AT_ONCE, columns=[image], use_threads=False):
                fields = _fields(batch[0])
                names.append(fields.get("path", pa.nulls(len(batch))).cast(pa.string()))
                yield fields["bytes"].cast(pa.large_binary()).fill_null(b"")
                advance(len(batch))

        copier.add_all(contents())
        paths = pa.chunked_array(names, pa.string())
        paths.validate(full=True)
        return pa.table({"name": pc.if_else(pc.equal(paths, ""), None, paths), **copier.locations()})

    copies = reading.copy_once(path, copy)
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    table = file.read(others)
    table.validate(full=True)
    columns = {name: _named(table[name], features.get(name)) for name in others}
    identities = columns.pop(label).cast(pa.string()) if ours else identities_of(columns.pop(label))
    own = columns
    if not ours:
        names = pc.replace_substring_regex(copies["name"], r"(?s)^.*[/\\]", "")
        own = carried(columns) | {"key": pc.binary_join_element_wise(identities, names, "/")}
    return conform(with_columns(copies.drop_columns("name"), **own | {"identity": identities})), label


def _fields(images: pa.Array) -> dict[str, pa.Array]:
    if not pa.types.is_struct(images.type):
        return {"bytes": images}
    return {field.name: values for field, values in zip(images.type, images.flatten(), strict=True)}


def _named(column: pa.ChunkedArray, feature: Any) -> pa.ChunkedArray:
    """Class numbers as their names, where the file has them."""
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
        return pa.array(feature["names"], pa.string()).take(pc.if_else(pc.less(column, 0), None, column))
    return (
        column.cast(pa.string())
        if column.type == pa.large_string() or pa.types.is_dictionary(column.type)
        else column
    )
