"""`prepare`, `inspect` and `split` on generated RecordIO packs with the counts of published ones.

python benchmarks/recordio.py [--mxnet PYTHON] [--sets casia ms1mv2 glint360k] [--keep FOLDER]

PYTHON is an interpreter that has mxnet (1.9.1 needs numpy 1.23), whose read-and-unpack loop is the peer.
"""

import argparse
import io
import sys
import tempfile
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
    """Each image is one grey 112×112 JPEG, followed by noise and a serial number."""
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
    padding = size - 8 - len(jpeg.getvalue())
    record = np.dtype(
        [*front, ("image", f"S{size - 8 - padding}"), ("noise", "u1", padding), ("serial", "<u8")]
    )
    noise = rng.integers(0, 256, (20_000, padding), np.uint8)
    folder.mkdir(parents=True)
    with (folder / "train.rec").open("wb") as pack, (folder / "train.idx").open("w") as index:
        for start in range(0, images, 20_000):
            keys = np.arange(start, min(start + 20_000, images))
            block = np.zeros(len(keys), record)
            block["magic"], block["size"], block["image"] = 0xCED7230A, 24 + size, jpeg.getvalue()
            block["label"], block["id"], block["serial"] = labels[keys], keys, keys
            block["noise"] = noise[: len(keys)]
            pack.write(block.tobytes())
            index.write("".join(f"{key}\t{key * record.itemsize}\n" for key in keys.tolist()))


def measure(name: str, folder: Path, scratch: Path, mxnet: str | None) -> None:
    def median(run):
        return sorted(map(run, range(3)), key=lambda timing: timing.seconds)[1]

    whole = median(lambda n: time_command("prepare", folder, "-o", scratch / f"command-{n}.parquet"))
    call = float(median(lambda n: time_python("-c", API, folder, scratch / f"call-{n}.parquet")).stdout)
    remark = f"the call alone {call:.2f} s"
    if mxnet:
        peer = median(lambda _: time_python("-c", MXNET, folder, python=mxnet))
        process, loop = peer.seconds, float(peer.stdout)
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
