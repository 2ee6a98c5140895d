"""The jobs that commands.py times: a command, its inputs at each size, its baseline and its limit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import inputs
import limits

import facebench
from facebench.sources.tree import EXPORT_RECORD

PACKS = (49_062, 490_623, 5_822_653)  # a tenth of CASIA, CASIA and MS1MV2
COPIES = (4_906, 49_062, 490_623)
FACES = (1_300, 13_000, 130_000)  # around LFW
IMAGE_BYTES, EPOCHS = 5500, 3
LARGEST_MATRIX = 13_000  # of scores, for a baseline


@dataclass(frozen=True)
class Case:
    source: Path | None
    options: dict = field(default_factory=dict)  # `output` is a name within a new folder
    baseline: tuple = ()  # its name, its source and any further arguments
    limit: Callable[[], float] | None = None  # in seconds
    needs_torch: bool = False  # which the API's caller then has loaded, as the baseline has


@dataclass(frozen=True)
class Store:
    """Makes each input once."""

    folder: Path
    seed: int
    originals: Path | None
    detector: Path | None

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            make(path)
        return path

    def generated(self, generator: Callable, size: int, *more: object, suffix: str = "") -> Path:
        name = f"{generator.__name__}-{size}-{self.seed}{suffix}"
        return self.made(name, lambda path: generator(path, size, self.seed, *more))

    def manifest(self, pack: Path) -> Path:
        return self.made(f"{pack.name}.parquet", lambda path: facebench.prepare(pack, path, aligned=True))

    def embeddings(self, size: int) -> Path:
        manifest = self.manifest(self.generated(inputs.drawn_pack, size))
        return self.generated(inputs.embeddings, size, manifest, suffix=".parquet")

    def run(self) -> Path:
        other = self.manifest(self.generated(inputs.drawn_pack, 500))
        return self.made(
            f"run-{self.seed}", lambda path: facebench.train(other, path, preset="cpu", epochs=1)
        )


JOBS: dict[str, tuple[Callable[[Store, int], Case | None], tuple[int, ...]]] = {}


def job(name: str, sizes: tuple[int, ...]):
    """The name's first word is the command."""
    return lambda case: JOBS.setdefault(name, (case, sizes))


@job("prepare photos", FACES)
def _(store: Store, size: int) -> Case | None:
    if not store.originals:
        return None
    photos = store.generated(inputs.photos, size, store.originals)
    return Case(
        photos,
        {"output": "m.parquet", "detector": store.detector},
        ("insightface_loop", photos, store.detector),
        lambda: size * limits.detecting_one(store.detector, photos),
    )


@job("prepare recordio", PACKS)
def _(store: Store, size: int) -> Case:
    pack = store.generated(inputs.grey_pack, size)
    return Case(pack, {"output": "m.parquet"}, ("mxnet_labels", pack))


@job("inspect", PACKS)
def _(store: Store, size: int) -> Case:
    pack = store.generated(inputs.grey_pack, size)
    return Case(store.manifest(pack), {}, ("mxnet_labels", pack))


@job("split", PACKS)
def _(store: Store, size: int) -> Case:
    pack = store.generated(inputs.grey_pack, size)
    options, size = {"output": "s.parquet", "uniform_frac": "1/4"}, (pack / "train.rec").stat().st_size
    return Case(store.manifest(pack), options, ("mxnet_split", pack), lambda: limits.hashing(size))


def _add_format(format: str, writer: str, reader: str | None, copies: bool) -> None:
    @job(f"export {format}", COPIES)
    def _(store: Store, size: int) -> Case:
        pack, options = store.generated(inputs.grey_pack, size), {"output": "out", "format": format}
        return Case(store.manifest(pack), options, (writer, pack), lambda: limits.writing(size * IMAGE_BYTES))

    def reading(store: Store, size: int) -> Case:
        def export(path: Path) -> None:
            facebench.export(store.manifest(store.generated(inputs.grey_pack, size)), path, format=format)
            (path / EXPORT_RECORD).unlink()  # so that it is read as anyone else's

        shards = store.made(f"{format}-{size}-{store.seed}", export)
        limit = (lambda: limits.hashing(size * IMAGE_BYTES)) if copies else None
        return Case(shards, {"output": "m.parquet"}, (reader, shards), limit)

    if reader:
        job(f"prepare {format}", COPIES)(reading)


_add_format("recordio", "mxnet_writer", None, False)
_add_format("webdataset", "webdataset_writer", "webdataset_reader", False)
_add_format("parquet", "datasets_writer", "datasets_reader", True)


@job("curate", FACES)
def _(store: Store, size: int) -> Case:
    pack, embeddings = store.generated(inputs.drawn_pack, size), store.embeddings(size)
    options = {"output": "c.parquet", "model": embeddings}
    return Case(store.manifest(pack), options, ("faiss_and_opencv", pack, embeddings))


@job("train", FACES)
def _(store: Store, size: int) -> Case:
    def limit() -> float:
        flops = 3 * (limits.net_flops("tiny", 128) + 2 * 128 * size // 10) * EPOCHS * size
        return limits.multiplying(flops, low_precision=True)

    pack = store.generated(inputs.drawn_pack, size)
    options = {"output": "run", "preset": "cpu", "loss": "arcface", "epochs": EPOCHS, "device": "cpu"}
    return Case(
        store.manifest(pack),
        options,
        ("pytorch_loop", pack, EPOCHS) * (size < FACES[-1]),
        limit,
        needs_torch=True,
    )


@job("report embeddings", FACES)
def _(store: Store, size: int) -> Case:
    file = store.embeddings(size)
    baseline = ("matrix_and_sklearn", file) * (size <= LARGEST_MATRIX)
    return Case(file, {}, baseline, lambda: limits.multiplying(128 * size**2))


@job("report run", FACES)
def _(store: Store, size: int) -> Case:
    pack = store.generated(inputs.drawn_pack, size)
    return Case(
        store.run(),
        {"on": store.manifest(pack), "device": "cpu"},
        ("pytorch_and_sklearn", pack) * (size <= LARGEST_MATRIX),
        lambda: limits.multiplying(2 * size * limits.net_flops("tiny", 128) + 128 * size**2),
        needs_torch=True,
    )


@job("study", (2, 4, 40))
def _(store: Store, cells: int) -> Case:
    source = store.manifest(store.generated(inputs.drawn_pack, 2000))
    text = (
        f"source = '{source.resolve()}'\nlosses = ['cosface', 'adacm']\nfractions = ['1/4']\n"
        f"seeds = {cells // 2}\n[train]\npreset = 'cpu'\nepochs = 12\nbatch_size = 64\n"
    )
    file = store.made(f"study-{cells}-{store.seed}.toml", lambda path: path.write_text(text))
    return Case(
        file, {"output": "study", "device": "cpu"}, ("shell_loop", file) * (cells <= 4), needs_torch=True
    )


@job("export onnx", (1,))
def _(store: Store, size: int) -> Case:
    return Case(store.run(), {"output": "net.onnx"}, needs_torch=True)


@job("losses", (17,))
def _(store: Store, size: int) -> Case:
    return Case(None)


@job("demo", (500,))
def _(store: Store, people: int) -> Case:
    return Case(None, {"output": "demo", "people": people})
