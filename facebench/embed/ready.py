"""A Parquet file of ready embeddings as a model, so that any framework's can be scored."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.embed.model import Model
from facebench.errors import FacebenchError
from facebench.manifest.schema import ROLES, conform
from facebench.manifest.store import Manifest
from facebench.runtime.files import hash_file

BATCH_ROWS = 1024
READERS = 4


class ReadyEmbeddings(Model):
    """The file may be larger than the memory, so only the rows that are asked for are held."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            self._spelling = {name.lower(): name for name in file.schema_arrow.names}
            if not {"key", "embedding"} <= self._spelling.keys():
                raise FacebenchError(
                    f"{path} is not a model: ready embeddings need the columns key and embedding. "
                    "If it is a manifest, give it with --on."
                )
            keys = file.read([self._spelling["key"]]).column(0).cast(pa.string())
            self._keys = pc.replace_substring(keys, "\\", "/").combine_chunks()
            if not len(keys) or keys.null_count or len(pc.unique(self._keys)) < len(keys):
                raise FacebenchError(f"{path} has missing or repeated keys. Give each image one row.")
            self._sample = self._matrix(
                next(file.iter_batches(BATCH_ROWS, columns=[self._spelling["embedding"]])), None
            )
            self._starts = np.cumsum(
                [0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))]
            )
        self._hash, self.names_people = "", "identity" in self._spelling

    def stamp(self) -> object:
        self._hash = self._hash or hash_file(self.path)
        return self._hash

    def describe(self, flip: bool) -> dict[str, Any]:
        return {"model_hash": self._hash, "flip": None}

    def embed(self, rows: pa.Table, folder: Path, flip: bool = True) -> np.ndarray:
        positions = pc.index_in(rows["key"], self._keys)
        if positions.null_count:
            example = rows["key"].filter(positions.is_null())[0]
            raise FacebenchError(
                f"{self.path} has no embedding for {positions.null_count:,} of the {len(rows):,} images, "
                f"such as '{example}'. Its keys, such as '{self._keys[0]}', must be the manifest's."
            )
        places = np.argsort(positions.to_numpy(), kind="stable")
        wanted = positions.to_numpy()[places]
        embeddings = np.empty((len(rows), self._sample.shape[1]), self._sample.dtype)

        def read(group: int) -> None:
            start = self._starts[group]
            with self._open() as file:
                for batch in file.iter_batches(
                    BATCH_ROWS, [group], [self._spelling["embedding"]], use_threads=False
                ):
                    part = slice(*wanted.searchsorted([start, start + len(batch)]))
                    embeddings[places[part]] = self._matrix(batch, self._sample)[wanted[part] - start]
                    start += len(batch)

        with ThreadPoolExecutor(READERS) as pool:
            hashing = None if self._hash else pool.submit(hash_file, self.path)
            list(pool.map(read, np.flatnonzero(np.diff(wanted.searchsorted(self._starts))).tolist()))
        self._hash = hashing.result() if hashing else self._hash
        return embeddings

    def as_manifest(self, by: str | None, labelled: bool) -> Manifest:
        """Its own rows. The identity is the `identity` column or, for keys like PERSON/IMAGE, the folder."""
        with self._open() as file:

            def read(name: str) -> pa.ChunkedArray:
                return file.read([self._spelling[name]]).column(0)

            columns = {
                "key": self._keys,
                "identity": read("identity") if self.names_people else self._folders(),
            }
            if "dropped" in self._spelling and not pa.types.is_floating((dropped := read("dropped")).type):
                text = dropped.cast(pa.string())
                columns["dropped"] = pc.if_else(pc.is_in(text, pa.array(["", "false", "0"])), None, text)
            roles = pc.utf8_lower(read("role").cast(pa.string())) if "role" in self._spelling else None
            if roles is not None and set(pc.unique(roles).to_pylist()) <= {*ROLES, None}:
                columns["role"] = roles
                if {"draw", "group"} <= self._spelling.keys():  # a split's own table
                    columns |= {name: read(name) for name in ("draw", "group")}
            table = conform(pa.table(columns))
            # Under another spelling, as a manifest may mean something else by that name.
            if by and by in self._spelling.keys() - {"embedding"}:
                table = table.append_column(by.upper(), read(by))
        if labelled and (kept := table.filter(table["dropped"].is_null()))["identity"].null_count:
            raise FacebenchError(
                f"{self.path} does not say who is in "
                f"'{kept['key'].filter(kept['identity'].is_null())[0]}'. "
                "Add an identity column, or give the images' manifest with --on."
            )
        return Manifest(self.path, table, {})

    def fits(self, manifest: Manifest, own: Manifest) -> bool:
        """Whether another file's rows are its own, in any order. `own` is its `as_manifest`."""
        places = pc.index_in(manifest.table["key"], self._keys)
        if len(places) != len(self._keys) or places.null_count:
            return False
        columns = ["role", "dropped", *["identity"] * self.names_people]
        return bool(own.table.select(columns).take(places).equals(manifest.table.select(columns)))

    def _folders(self) -> pa.Array:
        return pc.struct_field(pc.extract_regex(self._keys, r"^(?P<person>[^/]+)/[^/]+$"), "person")

    def _matrix(self, batch: pa.RecordBatch, like: np.ndarray | None) -> np.ndarray:
        lengths = set(pc.unique(pc.list_value_length(batch.column(0))).to_pylist())
        if len(lengths := lengths if like is None else lengths | {like.shape[1]}) != 1 or not all(lengths):
            raise FacebenchError(
                f"The embeddings in {self.path} must be lists of one length, not {list(lengths)[:5]}."
            )
        values = batch.column(0).flatten()
        if not (
            pa.types.is_floating(values.type) or (pa.types.is_integer(values.type) and not values.null_count)
        ):
            raise FacebenchError(f"The embeddings in {self.path} must be lists of numbers.")
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(batch), -1)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise FacebenchError(
                f"Cannot read {self.path} as Parquet with key and embedding: {error}"
            ) from None
