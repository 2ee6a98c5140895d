"""`export` to each format and `prepare` from it, on generated crops, beside each format's own library.

python benchmarks/formats.py [--peers PYTHON] [--mxnet PYTHON] [--sets small casia]

--peers is an interpreter that has webdataset and datasets. The peers decode nothing, and their times are of
whole processes, as are facebench's.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import recordio
from harness import show, time_command, time_python

ROWS = """
import sys, pathlib, numpy
source, target = map(pathlib.Path, sys.argv[1:])
def rows():
    with open(source / "train.rec", "rb") as pack:
        while front := pack.read(32):
            size, _, label = numpy.frombuffer(front, "<u4,<u4,<f4", 1, 4)[0].item()
            yield int(label), pack.read(size - 24)
"""
WRITE = {
    "recordio": """
import mxnet
pack = mxnet.recordio.MXIndexedRecordIO(str(target / "train.idx"), str(target / "train.rec"), "w")
for key, (label, image) in enumerate(rows()):
    pack.write_idx(key, mxnet.recordio.pack(mxnet.recordio.IRHeader(0, label, key, 0), image))
pack.close()
""",
    "webdataset": """
import webdataset
with webdataset.ShardWriter(str(target / "%06d.tar"), maxcount=10_000, verbose=0) as shards:
    for key, (label, image) in enumerate(rows()):
        shards.write({"__key__": str(key), "jpg": image, "cls": label, "json": {"key": key}})
""",
    "parquet": """
import datasets
datasets.disable_progress_bars()
features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
examples = lambda: ({"image": {"bytes": image}, "label": label} for label, image in rows())
datasets.Dataset.from_generator(examples, features, cache_dir=str(target)).to_parquet(target / "a.parquet")
""",
}
READ = {
    "webdataset": """
import webdataset
shards = sorted(map(str, source.glob("*.tar")))
labels = [int(sample["cls"]) for sample in webdataset.WebDataset(shards, shardshuffle=False)]
""",
    "parquet": """
import datasets
datasets.disable_progress_bars()
labels = list(datasets.load_dataset(str(source), cache_dir=str(target))["train"]["label"])
""",
}


def measure(name: str, scratch: Path, peers: dict[str, str | None]) -> None:
    def beside(timing, scripts: dict[str, str], format: str, source: Path) -> str:
        if not (peers.get(format) and format in scripts):
            return ""
        with tempfile.TemporaryDirectory(dir=scratch) as target:
            peer = time_python("-c", ROWS + scripts[format], source, target, python=peers[format])
        return f"peer {peer.seconds:.2f} s ({peer.seconds / timing.seconds:.1f}x)"

    time_python(recordio.__file__, "generate", pack := scratch / name, name)
    time_command("prepare", pack, "-o", manifest := scratch / "source.parquet")
    for format in ("recordio", "webdataset", "parquet", "folders"):
        timing = time_command("export", manifest, "-o", folder := scratch / format, "--format", format)
        show(f"{name}: export as {format}", timing, beside(timing, WRITE, format, pack))
        (folder / ".facebench-export").unlink()  # read as anyone else's
        sources = {format: folder}
        if format == "folders":
            lines = (f"{path.relative_to(scratch)},{path.parent.name}\n" for path in folder.glob("*/*"))
            (scratch / "list.csv").write_text("".join(lines))
            sources["a list"] = scratch / "list.csv"
            sources |= {k: Path(shutil.make_archive(str(folder), k, folder)) for k in ("tar", "gztar", "zip")}
        for kind, source in sources.items():
            unread = ["--alignment", "none"] * (format == "folders")
            timing = time_command("prepare", source, "-o", scratch / "back" / f"{kind}.parquet", *unread)
            show(f"{name}: prepare from {kind}", timing, beside(timing, READ, format, source))
        shutil.rmtree(folder)
        shutil.rmtree(scratch / "back")
    show(f"{name}: export 6,000 pairs", time_command("export", manifest, "-o", scratch / "pairs.bin"))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers")
    parser.add_argument("--mxnet")
    parser.add_argument("--sets", nargs="+", default=["small", "casia"], choices=recordio.SETS)
    arguments = parser.parse_args()
    peers = {"recordio": arguments.mxnet, "webdataset": arguments.peers, "parquet": arguments.peers}
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, Path(scratch), peers)


if __name__ == "__main__":
    main()
