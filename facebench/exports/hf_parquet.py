"""Parquet shards that `datasets.load_dataset(FOLDER)` reads, with the columns image and label."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facebench.exports.parts import Dataset, Written
from facebench.runtime.ordering import blocks
from facebench.sources.hf_parquet import EXPORT_KEY

SHARD_BYTES = 500 << 20
GROUP_IMAGES = 1000
SPLIT_NAMES = {None: "train", "train": "train", "val": "validation", "test": "test"}
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write_parquet(dataset: Dataset, folder: Path) -> list[Written]:
    described = dataset.rows.select(["key", *dataset.described()]).combine_chunks()
    described = described.rename_columns(
        {name: f"source_{name}" for name in ("image", "label") if name in described.column_names}
    )
    features = {
        "image": {"_type": "Image"},
        "label": {"names": dataset.names.to_pylist(), "_type": "ClassLabel"},
    }
    schema = pa.schema(
        [("image", IMAGE), ("label", pa.int64()), *described.schema],
        {"huggingface": json.dumps({"info": {"features": features}}), EXPORT_KEY: dataset.alignment},
    )
    (folder / "data").mkdir()
    written = []
    for part in dataset.parts:
        size = int(dataset.rows["length"].take(part.numbers).to_numpy().sum())
        shards = np.array_split(part.numbers, min(len(part.numbers), size // SHARD_BYTES + 1))
        for shard, numbers in enumerate(shards):
            name = f"data/{SPLIT_NAMES[part.role]}-{shard:05d}-of-{len(shards):05d}.parquet"
            settings = {"compression": "none", "use_dictionary": ["label"], "write_page_checksum": True}
            with pq.ParquetWriter(folder / name, schema, write_statistics=["label"], **settings) as writer:
                for group in blocks(numbers, GROUP_IMAGES):
                    images = pa.array([(data, None) for data, _ in dataset.images(group)], IMAGE)
                    columns = [images, dataset.labels[group].astype(np.int64), *described.take(group).columns]
                    writer.write_table(pa.table(columns, schema=schema))
            written.append(
                Written(numbers, name, np.zeros(len(numbers), np.int64), pa.nulls(len(numbers), pa.string()))
            )
    return written
