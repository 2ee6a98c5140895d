"""`prepare`, `inspect` and `split` on generated RecordIO packs with the counts of published ones.

python benchmarks/recordio.py [--mxnet PYTHON] [--sets casia ms1mv2 glint360k] [--keep FOLDER]

PYTHON is an interpreter that has mxnet (1.9.1 needs numpy 1.23), whose read-and-unpack loop is the peer.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import show, time_command, time_python
from PIL import Image

# Identities, images, and bytes an image. CASIA's are as large as the real pack's; the others are small.
SETS = {
    "small": (1_057, 49_062, 5_500),
    "casia": (10_572, 490_623, 5_500),
    "ms1mv2": (85_742, 5_822_653, 400),
    "glint360k": (360_232, 17_091_657, 400),
}
MXNET = """
import sys, time, mxnet
start = time.perf_counter()
pack = mxnet.recordio.MXIndexedRecordIO(sys.argv[1] + "/train.idx", sys.argv[1] + "/train.rec", "r")
labels = [mxnet.recordio.unpack(pack.read_idx(key))[0].label for key in pack.keys]
print(time.perf_counter() - start)
"""
API = """
import sys, time, pandas
from facebench import prepare
start = time.perf_counter()
prepare(sys.argv[1], sys.argv[2])
print(time.perf_counter() - start)
"""


def generate(folder: Path, identities: int, images: int, size: int) -> None:
    """Each image is one grey 112×112 JPEG, made distinct by the bytes after its end."""
    rng = np.random.default_rng(images)
    weights = rng.lognormal(0, 0.6, identities)
    counts = 2 + rng.multinomial(images - 2 * identities, weights / weights.sum())
    labels = np.repeat(np.arange(identities), counts)
    Image.new("L", (112, 112), 128).save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    front = [
        ("magic", "<u4"),
        ("size", "<u4"),
        ("flag", "<u4"),
        ("label", "<f4"),
        ("id", "<u8"),
        ("id2", "<u8"),
    ]
    record = np.dtype([*front, ("image", f"S{size - 8}"), ("serial", "<u8")])
    folder.mkdir(parents=True)
    with (folder / "train.rec").open("wb") as pack, (folder / "train.idx").open("w") as index:
        for start in range(0, images, 20_000):
            keys = np.arange(start, min(start + 20_000, images))
            block = np.zeros(len(keys), record)
            block["magic"], block["size"], block["image"] = 0xCED7230A, 24 + size, jpeg.getvalue()
            block["label"], block["id"], block["serial"] = labels[keys], keys, keys
            pack.write(block.data)
            index.write("".join(f"{key}\t{key * record.itemsize}\n" for key in keys.tolist()))


def measure(name: str, folder: Path, scratch: Path, mxnet: str | None) -> None:
    def repeat(run):
        return sorted(
            (run(scratch / f"{name}-{run.__name__}-{n}.parquet") for n in range(3)), key=lambda t: t.seconds
        )[1]

    def command(output: Path):
        return time_command("prepare", folder, "-o", output)

    def function(output: Path):
        return time_python("-c", API, folder, output)

    whole, call = repeat(command), float(repeat(function).stdout)
    remark = f"the call alone {call:.2f} s"
    if mxnet:
        runs = []
        for _ in range(3):
            start = time.perf_counter()
            loop = float(subprocess.check_output([mxnet, "-c", MXNET, folder]))
            runs.append((time.perf_counter() - start, loop))
        process, loop = map(statistics.median, zip(*runs, strict=True))
        remark += (
            f"; mxnet {process:.2f} s ({process / whole.seconds:.1f}x), its loop alone {loop:.2f} s "
            f"({loop / call:.1f}x the call, {loop / whole.seconds:.1f}x the process)"
        )
    manifest = whole.json()["manifest"]
    show(f"{name}: prepare", whole, remark)
    show(f"{name}: inspect", time_command("inspect", manifest))
    show(f"{name}: split", time_command("split", manifest, "--uniform-frac", "1/4"))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--mxnet")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--keep", type=Path, help="generate the packs here, and find them again")
    arguments = parser.parse_args()
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            if not (folder := (arguments.keep or Path(scratch)) / name).exists():
                time_python(__file__, "generate", folder, name)
            measure(name, folder, Path(scratch), arguments.mxnet)


if __name__ == "__main__":
    generate(Path(sys.argv[2]), *SETS[sys.argv[3]]) if sys.argv[1:2] == ["generate"] else main()
