"""`split` on generated manifests, up to the size of MS1MV2. No peer does this job.

python benchmarks/split.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import show, time_command, time_python

from facebench.manifest.schema import ALIGNMENT, DIGEST, DIGEST_BYTES
from facebench.manifest.store import write_manifest

SIZES = (58_000, 580_000, 5_800_000)
MEAN_IMAGES = 68


def generate(path: str, count: int) -> None:
    rng = np.random.default_rng(count)
    weights = rng.lognormal(0, 0.6, count // MEAN_IMAGES)
    people = np.sort(rng.choice(len(weights), count, p=weights / weights.sum())).tolist()
    table = {
        "key": [f"m.{person:06d}/{image}.jpg" for image, person in enumerate(people)],
        "identity": [f"m.{person:06d}" for person in people],
        "file": [f"faces.crops/{image // 4096:024x}.pack" for image in range(count)],
        "offset": np.arange(count) % 4096 * 6000,
        "length": np.full(count, 6000),
        "digest": pa.Array.from_buffers(DIGEST, count, [None, pa.py_buffer(rng.bytes(DIGEST_BYTES * count))]),
    }
    write_manifest(Path(path), pa.table(table), {"options": {}, "inputs": "", "alignment": ALIGNMENT})


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for count in SIZES:
            time_python(__file__, path := f"{scratch}/{count}.parquet", count)
            timing = time_command("split", path, "--uniform-frac", "1/4")
            show(f"facebench split, {count:,} rows", timing, str(timing.json()["images"]))


if __name__ == "__main__":
    generate(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
