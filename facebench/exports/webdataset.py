"""WebDataset shards, shuffled, since a reader streams them. A sample is N.jpg, N.cls and N.json."""

import json
from pathlib import Path

import numpy as np

from facebench.exports.parts import Dataset, Written
from facebench.runtime.ordering import blocks, seeded_order
from facebench.sources import tar
from facebench.sources.columns import identities_of

SHARD_IMAGES = 10_000


def write_webdataset(dataset: Dataset, folder: Path) -> list[Written]:
    described = dataset.rows.select(["key", "identity", *dataset.described()]).combine_chunks()
    if any("[ns" in str(field.type) for field in described.schema):
        described[:0].to_pandas()  # which has pyarrow load pandas, as Python has no type for nanoseconds
    written = []
    encode = json.JSONEncoder(default=str).encode
    for stream, part in enumerate(dataset.parts):
        shuffled = part.numbers[seeded_order(len(part.numbers), dataset.seed, stream)]
        for shard, numbers in enumerate(blocks(shuffled, SHARD_IMAGES)):
            name, rows = f"{part.role or 'train'}-{shard:06d}.tar", described.take(numbers)
            samples = zip(numbers.tolist(), dataset.labels[numbers].tolist(), rows.to_pylist(), strict=True)
            offsets = [tar.BLOCK]
            with (folder / name).open("wb", 1 << 20) as file:
                for (number, label, row), (data, suffix) in zip(
                    samples, dataset.images(numbers), strict=True
                ):
                    stem = b"%09d" % number
                    sample = (
                        tar.entry(stem + suffix.encode(), data)
                        + tar.entry(stem + b".cls", b"%d" % label)
                        + tar.entry(stem + b".json", encode(row).encode())
                    )
                    offsets.append(offsets[-1] + file.write(sample))
                file.write(2 * tar.END)
            spelt = identities_of(rows["identity"].combine_chunks())
            written.append(Written(numbers, name, np.array(offsets[:-1]), spelt))
    return written
