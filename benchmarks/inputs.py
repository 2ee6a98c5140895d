"""Generated inputs of any size. Another seed gives others."""

import io
import os
from pathlib import Path

import numpy as np
from harness import save_embeddings
from PIL import Image

from facebench.align.template import fit_similarity, warp
from facebench.manifest.store import read_manifest
from facebench.sources.recordio import HEADER, MAGIC, frame
from facebench.synthetic.faces import draw_person, draw_photo

BLOCK = 20_000
DRAWN_FACES, DISTINCT_PHOTOS = 500, 2000


def labels_for(images: int, mean: int, rng: np.random.Generator) -> np.ndarray:
    weights = rng.lognormal(0, 0.6, images // mean)
    counts = 2 + rng.multinomial(images - 2 * len(weights), weights / weights.sum())
    return np.repeat(np.arange(len(weights)), counts)


def grey_pack(folder: Path, images: int, seed: int) -> None:
    """Each image is one grey JPEG, then noise and a serial number: 5.5 kB as in CASIA, or, from a million
    images on, 400 bytes, so that the pack stays in the page cache."""
    rng, size = np.random.default_rng([seed, images]), 5500 if images < 10**6 else 400
    labels = labels_for(images, 46 if images < 10**6 else 68, rng)
    Image.new("L", (112, 112), 128).save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    padding = size - 8 - jpeg.tell()
    front = {"magic": "<u4", "size": "<u4", "flag": "<u4", "label": "<f4", "id": "<u8", "id2": "<u8"}
    record = np.dtype([*front.items(), ("image", f"S{jpeg.tell()}"), ("noise", "u1", padding), ("n", "<u8")])
    noise = rng.integers(0, 256, (BLOCK, padding), np.uint8)
    folder.mkdir(parents=True)
    with (folder / "train.rec").open("wb") as pack, (folder / "train.idx").open("w") as index:
        for start in range(0, images, BLOCK):
            keys = np.arange(start, min(start + BLOCK, images))
            block = np.zeros(len(keys), record)
            block["magic"], block["size"], block["image"] = MAGIC, HEADER.size + size, jpeg.getvalue()
            block["label"], block["id"], block["n"], block["noise"] = (
                labels[keys],
                keys,
                keys,
                noise[: len(keys)],
            )
            pack.write(block.tobytes())
            index.write("".join(f"{key}\t{key * record.itemsize}\n" for key in keys.tolist()))


def drawn_pack(folder: Path, images: int, seed: int) -> None:
    """Crops that take as long to decode as real ones: each blends its person's drawing with two others."""
    rng = np.random.default_rng([seed, images])
    photos = (draw_photo(draw_person(rng), rng) for _ in range(DRAWN_FACES))
    faces = np.array([warp(pixels, fit_similarity(points)) for pixels, points in photos]) // 4
    folder.mkdir(parents=True)
    with (folder / "train.rec").open("wb") as pack:
        for key, label in enumerate(labels_for(images, 10, rng).tolist()):
            first, second = faces[rng.integers(0, DRAWN_FACES, 2)]
            crop = Image.fromarray(2 * faces[label % DRAWN_FACES] + first + second)
            crop.save(jpeg := io.BytesIO(), "JPEG", quality=95)
            pack.write(frame(HEADER.pack(0, label, key, 0) + jpeg.getvalue() + b"%d" % key))


def embeddings(path: Path, images: int, seed: int, manifest: Path) -> None:
    """Of 128 numbers, for the images of a pack's manifest."""
    rng, keys = np.random.default_rng([seed, images]), read_manifest(manifest).table["key"]
    people = np.array([int(key.partition("/")[0]) for key in keys.to_pylist()])
    vectors = rng.normal(size=(people.max() + 1, 128))[people] + rng.normal(0, 1.2, (images, 128))
    save_embeddings(path, keys, vectors)


def photos(folder: Path, images: int, seed: int, originals: Path) -> None:
    """Real photos, cut and scaled anew to between 180 and 420 pixels. Links repeat them."""
    rng, made = np.random.default_rng([seed, images]), []
    files = sorted(originals.glob("*/*.jpg"))
    for number, label in enumerate(labels_for(images, 10, rng).tolist()):
        (path := folder / str(label) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        if number >= DISTINCT_PHOTOS:
            os.link(made[number % DISTINCT_PHOTOS], path)
            continue
        photo = Image.open(files[rng.integers(len(files))])
        box = (rng.uniform(0, 0.15, 4) * (1, 1, -1, -1) + (0, 0, 1, 1)) * (photo.size * 2)
        photo = photo.crop(tuple(box))
        scale = rng.uniform(180, 420) / photo.width
        photo.resize([round(side * scale) for side in photo.size]).save(
            path, quality=int(rng.integers(70, 96))
        )
        made.append(path)
