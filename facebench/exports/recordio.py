"""RecordIO in the layout of MS1MV2: images sorted by class, then each class's range of keys, then key 0."""

import struct
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from facebench.exports.parts import Dataset, Written
from facebench.manifest.schema import CROP_SIZE
from facebench.runtime.ordering import stable_order
from facebench.sources.record_packs import MAX_EXACT_LABEL
from facebench.sources.recordio import FRAME, HEADER, frame, frame_images

IMAGES_AT_ONCE = 128
RANGE = struct.Struct("<2f")


def write_recordio(dataset: Dataset, folder: Path) -> list[Written]:
    written = [
        _write_pack(
            dataset, part.numbers[stable_order(dataset.labels[part.numbers])], folder, part.role or "train"
        )
        for part in dataset.parts
    ]
    classes = dataset.labels[dataset.parts[0].numbers].max() + 1
    (folder / "property").write_text(f"{classes},{CROP_SIZE},{CROP_SIZE}", encoding="ascii")
    names = "".join(" ".join(name.splitlines()) + "\n" for name in dataset.names.to_pylist())
    (folder / "names.txt").write_text(names, encoding="utf-8", newline="\n")
    return written


def _write_pack(dataset: Dataset, numbers: np.ndarray, folder: Path, stem: str) -> Written:
    labels = dataset.labels[numbers]
    edges = np.r_[0, np.flatnonzero(np.diff(labels)) + 1, len(labels)] + 1
    # Ranges are float32. Where that would round them, they are left out, and loaders then take every key.
    has_ranges = len(labels) + len(edges) <= MAX_EXACT_LABEL
    keys, sizes = np.arange(len(labels)) + has_ranges, []
    images = (data for data, _ in dataset.images(numbers))
    with (folder / f"{stem}.rec").open("wb") as pack:
        for start in range(0, len(labels), IMAGES_AT_ONCE):
            part = slice(start, start + IMAGES_AT_ONCE)
            block, its_sizes = frame_images(list(islice(images, IMAGES_AT_ONCE)), labels[part], keys[part])
            pack.write(block)
            sizes.append(its_sizes)
        if has_ranges:
            first = len(labels) + 1
            ranges = dict(enumerate(pairwise(edges), first)) | {0: (first, first + len(edges) - 1)}
            records = (frame(HEADER.pack(2, 0, key, 0) + RANGE.pack(*ends)) for key, ends in ranges.items())
            keys = np.r_[keys, list(ranges)]
            sizes.append(np.array([pack.write(record) for record in records]))
    offsets = np.r_[0, np.concatenate(sizes).cumsum()[:-1]]
    form = csv.WriteOptions(include_header=False, delimiter="\t")
    csv.write_csv(pa.table({"key": keys, "offset": offsets}), folder / f"{stem}.idx", form)
    places = offsets[: len(labels)] + FRAME.size + HEADER.size
    return Written(numbers, f"{stem}.rec", places, pa.array(labels).cast(pa.string()))
