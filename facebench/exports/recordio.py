"""RecordIO in the layout of MS1MV2: images sorted by class, then each class's range of keys, then key 0."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.exports.parts import Dataset, Written
from facebench.manifest.schema import CROP_SIZE
from facebench.runtime.ordering import stable_order
from facebench.sources.record_packs import MAX_EXACT_LABEL
from facebench.sources.recordio import FRAME, HEADER, frame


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
    offsets = np.empty(len(numbers), np.int64)
    position = 0
    with (
        (folder / f"{stem}.rec").open("wb", 1 << 20) as pack,
        (folder / f"{stem}.idx").open("w", encoding="ascii", newline="\n") as index,
    ):

        def write(key: int, count: int, label: int, content: bytes) -> None:
            nonlocal position
            index.write(f"{key}\t{position}\n")
            position += pack.write(frame(HEADER.pack(count, label, key, 0) + content))

        for at, (label, (data, _)) in enumerate(zip(labels.tolist(), dataset.images(numbers), strict=True)):
            offsets[at] = position + FRAME.size + HEADER.size
            write(at + has_ranges, 0, label, data)
        if has_ranges:
            first = len(labels) + 1
            for at in range(len(edges) - 1):
                write(first + at, 2, 0, edges[at : at + 2].astype("<f4").tobytes())
            write(0, 2, 0, np.array([first, first + len(edges) - 1], "<f4").tobytes())
    return Written(numbers, f"{stem}.rec", offsets, pa.array(labels).cast(pa.string()))
