"""WebDataset shards, shuffled, since a reader streams them. A sample is N.jpg, N.cls and N.json."""

import json
import tarfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from facebench.exports.parts import Dataset, Written
from facebench.runtime.ordering import seeded_order
from facebench.sources.columns import identities_of

SHARD_IMAGES = 10_000


def write_webdataset(dataset: Dataset, folder: Path) -> list[Written]:
    described = dataset.rows.select(["key", "identity", *dataset.described()]).combine_chunks()
    written = []
    for stream, part in enumerate(dataset.parts):
        shuffled = part.numbers[seeded_order(len(part.numbers), dataset.seed, stream)]
        for shard, numbers in enumerate(np.split(shuffled, range(SHARD_IMAGES, len(shuffled), SHARD_IMAGES))):
            name, offsets = f"{part.role or 'train'}-{shard:06d}.tar", []
            rows = described.take(numbers)
            with (folder / name).open("wb", 1 << 20) as file:
                for number, row, (data, suffix) in zip(
                    numbers, rows.to_pylist(), dataset.images(numbers), strict=True
                ):
                    offsets.append(_add(file, f"{number:09d}{suffix}", data))
                    _add(file, f"{number:09d}.cls", b"%d" % dataset.labels[number])
                    _add(file, f"{number:09d}.json", json.dumps(row, default=str).encode())
                file.write(bytes(2 * tarfile.BLOCKSIZE))
            written.append(
                Written(numbers, name, np.array(offsets), identities_of(rows["identity"].combine_chunks()))
            )
    return written


def _add(file: BinaryIO, name: str, data: bytes) -> int:
    """Returns the data's offset."""
    member = tarfile.TarInfo(name)
    member.size = len(data)
    file.write(member.tobuf(tarfile.USTAR_FORMAT))
    offset = file.tell()
    file.write(data + bytes(-len(data) % tarfile.BLOCKSIZE))
    return offset
