"""Each job done without facebench, for commands.py. Each starts from the same files, but needs no manifest.

python benchmarks/baselines.py NAME SOURCE TARGET

It prints the seconds that the work took, imports aside. mxnet 1.9.1 needs Python 3.10 and numpy 1.23.
"""

import hashlib
import io
import shutil
import struct
import sys
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

NEEDS = {}
PHOTOS_TIMED = 200


def needs(*modules):
    def register(baseline):
        NEEDS[baseline.__name__] = modules
        return baseline

    return register


def records(folder):
    """Labels and images of a generated pack, more quickly than by mxnet."""
    with (folder / "train.rec").open("rb") as pack:
        while front := pack.read(32):
            size, _, label = struct.unpack_from("<IIf", front, 4)
            yield int(label), pack.read(size - 24 + -size % 4)


def by_mxnet(folder):
    from mxnet import recordio

    pack = recordio.MXIndexedRecordIO(str(folder / "train.idx"), str(folder / "train.rec"), "r")
    return (recordio.unpack(pack.read_idx(key)) for key in pack.keys)


@needs("insightface", "cv2")
def insightface_loop(source, target, detector):
    """Timed on some of the photos. Returns the seconds that the rest would add."""
    import cv2
    from insightface.app import FaceAnalysis
    from insightface.utils.face_align import norm_crop

    shutil.copy(detector, target)
    app = FaceAnalysis(str(target), allowed_modules=["detection"])
    app.prepare(ctx_id=0)
    files = sorted(source.glob("*/*.jpg"))
    sample, start = files[:: max(1, len(files) // PHOTOS_TIMED)], time.perf_counter()
    for file in sample:
        image = cv2.imread(str(file))
        if faces := app.get(image):
            norm_crop(image, faces[0].kps)
    return (time.perf_counter() - start) * (len(files) / len(sample) - 1)


@needs("mxnet")
def mxnet_labels(source, target):
    Counter(header.label for header, _ in by_mxnet(source))


@needs("mxnet")
def mxnet_split(source, target):
    """Leaves out copies, as `split` does, and lists some images of each person."""
    people = {}
    for header, image in by_mxnet(source):
        people.setdefault(header.label, {})[hashlib.sha256(image).digest()] = header.id
    lines = (f"{key} {label}\n" for label, own in people.items() for key in list(own.values())[:20])
    (target / "list.txt").write_text("".join(lines))


@needs("mxnet")
def mxnet_writer(source, target):
    from mxnet import recordio

    pack = recordio.MXIndexedRecordIO(str(target / "train.idx"), str(target / "train.rec"), "w")
    for key, (label, image) in enumerate(records(source)):
        pack.write_idx(key, recordio.pack(recordio.IRHeader(0, label, key, 0), image))
    pack.close()


@needs("webdataset")
def webdataset_writer(source, target):
    import webdataset

    with webdataset.ShardWriter(str(target / "%06d.tar"), maxcount=10_000, verbose=0) as shards:
        for key, (label, image) in enumerate(records(source)):
            shards.write({"__key__": str(key), "jpg": image, "cls": label, "json": {"key": key}})


@needs("webdataset")
def webdataset_reader(source, target):
    import webdataset

    shards = sorted(map(str, source.glob("*.tar")))
    Counter(int(sample["cls"]) for sample in webdataset.WebDataset(shards, shardshuffle=False))


@needs("datasets")
def datasets_writer(source, target):
    import datasets

    def examples():
        return ({"image": {"bytes": image}, "label": label} for label, image in records(source))

    datasets.disable_progress_bars()
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    datasets.Dataset.from_generator(examples, features, cache_dir=str(target)).to_parquet(
        target / "a.parquet"
    )


@needs("datasets")
def datasets_reader(source, target):
    import datasets

    datasets.disable_progress_bars()
    Counter(datasets.load_dataset(str(source), cache_dir=str(target))["train"].data["label"].to_pylist())


def read_embeddings(path):
    import numpy as np
    import pyarrow.parquet as pq

    table = pq.read_table(path)
    people = np.array([int(key.split("/")[0]) for key in table["key"].to_pylist()])
    vectors = np.stack(table["embedding"].to_numpy())
    return people, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def score(people, vectors):
    import numpy as np
    from sklearn.metrics import roc_curve

    scores, same = vectors @ vectors.T, people[:, None] == people
    pairs = np.tri(len(people), k=-1, dtype=bool)
    roc_curve(same[pairs], scores[pairs])
    np.fill_diagonal(scores, -2)
    (people[scores.argmax(1)] == people)[same.sum(1) > 1].mean()


@needs("sklearn.metrics", "pyarrow.parquet", "pandas")
def matrix_and_sklearn(source, target):
    score(*read_embeddings(source))


@needs("faiss", "cv2", "pyarrow.parquet", "pandas")
def faiss_and_opencv(source, target, embeddings):
    """Hashes, sharpness, nearest neighbours and each image's fit to its person. It compares no pixels."""
    import cv2
    import faiss
    import numpy as np

    for _, image in records(source):
        hashlib.sha256(image).digest()
        cv2.Laplacian(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_GRAYSCALE), cv2.CV_64F).var()
    people, vectors = read_embeddings(embeddings)
    centres = np.zeros((people.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(centres, people, vectors)
    for side in (vectors, centres):
        index = faiss.IndexFlatIP(side.shape[1])
        index.add(side)
        index.search(side, 3)
    (vectors * centres[people]).sum(1)


def crop_loader(source, **options):
    import numpy as np
    from PIL import Image
    from torch.utils.data import DataLoader, default_collate

    def decode(batch):
        pixels = (np.asarray(Image.open(io.BytesIO(image)), np.float32) for _, image in batch)
        images = default_collate([each.transpose(2, 0, 1) / 127.5 - 1 for each in pixels])
        return images, default_collate([label for label, _ in batch])

    return DataLoader(list(records(source)), 128, collate_fn=decode, **options)


@needs("torch._dynamo", "pytorch_metric_learning.losses", "facebench.backbones", "PIL.Image")
def pytorch_loop(source, target, epochs):
    """The same net in fp32, with AdamW, mirroring and pytorch-metric-learning's ArcFace."""
    import torch
    from pytorch_metric_learning.losses import ArcFaceLoss

    from facebench.backbones import create

    loader = crop_loader(source, shuffle=True, drop_last=True)
    net, loss = create("tiny", 128), ArcFaceLoss(loader.dataset[-1][0] + 1, 128)
    optimizer = torch.optim.AdamW([*net.parameters(), *loss.parameters()], 0.01)
    for _ in range(int(epochs)):
        for images, labels in loader:
            mirrored = torch.rand(len(images), 1, 1, 1) < 0.5
            loss(net(torch.where(mirrored, images.flip(3), images)), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.save(net.state_dict(), target / "model.pt")


@needs("torch", "sklearn.metrics", "facebench.backbones", "PIL.Image")
def pytorch_and_sklearn(source, target):
    import torch

    from facebench.backbones import create

    net = create("tiny", 128).eval()
    with torch.no_grad():
        found = [(net(images) + net(images.flip(3)), labels) for images, labels in crop_loader(source)]
    vectors, people = map(torch.cat, zip(*found, strict=True))
    score(people.numpy(), torch.nn.functional.normalize(vectors).numpy())


@needs("subprocess", "tomllib")
def shell_loop(source, target):
    """facebench's own `split`, `train` and `report` for each cell of a study, each on every core."""
    import subprocess
    import tomllib

    def run(*words):
        subprocess.run([sys.executable, "-m", "facebench", *map(str, words)], check=True, capture_output=True)

    study = tomllib.loads(source.read_text())
    recipe = [f"--{name.replace('_', '-')}={value}" for name, value in study["train"].items()]
    for seed in range(study["seeds"]):
        split = target / f"{seed}.parquet"
        run("split", study["source"], "--uniform-frac", *study["fractions"], "--seed", seed, "-o", split)
        for loss in study["losses"]:
            run("train", split, "--loss", loss, "--seed", seed, *recipe, "-o", target / f"{seed}-{loss}")
            run("report", target / f"{seed}-{loss}")


if __name__ == "__main__":
    name, source, target, *more = sys.argv[1:]
    for module in NEEDS[name]:
        import_module(module)
    start = time.perf_counter()
    untimed = globals()[name](Path(source), Path(target), *more) or 0
    print([time.perf_counter() - start, untimed])
