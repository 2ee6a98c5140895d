"""A Parquet file of ready embeddings as a model, so that any framework's can be scored."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facebench.embed.cache import to_matrix
from facebench.embed.model import Model
from facebench.errors import FacebenchError
from facebench.manifest.schema import conform
from facebench.manifest.store import Manifest
from facebench.runtime.files import hash_file


class ReadyEmbeddings(Model):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            table = table.rename_columns([name.lower() for name in table.column_names])
            if not {"key", "embedding"} <= set(table.column_names):
                raise FacebenchError(
                    f"{path} is not a model: ready embeddings need the columns key and embedding. "
                    "If it is a manifest, give it with --on."
                )
            self._table = table
            self._keys = pc.replace_substring(table["key"].cast(pa.string()), "\\", "/").combine_chunks()
            lengths = pc.unique(pc.list_value_length(table["embedding"])).to_pylist()
            if len(lengths) != 1 or not lengths[0]:
                raise FacebenchError(
                    f"The embeddings in {path} must be lists of one length, not {lengths[:5]}."
                )
            self._values = to_matrix(table["embedding"])
            if self._values.dtype.kind not in "fiu":
                raise FacebenchError(f"The embeddings in {path} must be lists of numbers.")
        except (pa.ArrowException, OSError) as error:
            raise FacebenchError(f"Cannot read {path} as Parquet with key and embedding: {error}") from None
        if self._keys.null_count or len(pc.unique(self._keys)) < len(self._keys):
            raise FacebenchError(f"{path} has missing or repeated keys. Give each image one row.")
        self.fingerprint = hash_file(path)

    def embed(self, rows: pa.Table, folder: Path) -> np.ndarray:
        positions = pc.index_in(rows["key"], self._keys)
        if positions.null_count:
            example = rows["key"].filter(positions.is_null())[0]
            raise FacebenchError(
                f"{self.path} has no embedding for {positions.null_count:,} of the {len(rows):,} images, "
                f"such as '{example}'. Its keys, such as '{self._keys[0]}', must be the manifest's."
            )
        return self._values[positions.to_numpy()]

    def as_manifest(self) -> Manifest:
        """Its own rows. The identity is the `identity` column or, for keys like PERSON/IMAGE, the folder."""
        if "identity" in self._table.column_names:
            identities = self._table["identity"].cast(pa.string())
        else:
            identities = pc.struct_field(pc.extract_regex(self._keys, r"^(?P<person>[^/]+)/[^/]+$"), "person")
        if identities.null_count:
            raise FacebenchError(
                f"{self.path} does not say who is in '{self._keys.filter(identities.is_null())[0]}'. "
                "Add an identity column, or give the images' manifest with --on."
            )
        return Manifest(self.path, conform(pa.table({"key": self._keys, "identity": identities})), {})
