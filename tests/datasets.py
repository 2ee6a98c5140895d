"""Datasets in each format, written from the specifications and with none of facebench's code."""

import base64
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st
from PIL import Image

from facebench.sources.listing import Reading
from facebench.sources.survey import survey
from tests.builders import crops_of

MAGIC = bytes.fromhex("0a23d7ce")


def picture(seed, size=(112, 112), kind="PNG"):
    """A small file, as its few colours come in blocks."""
    blocks = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(data := io.BytesIO(), kind)
    return data.getvalue()


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


LABELS = [0, 0, 0, 1, 1, 2]
IMAGES = [picture(seed) for seed in range(len(LABELS))]
FILES = {f"{label}/{n}.png": image for n, (label, image) in enumerate(zip(LABELS, IMAGES, strict=True))}
CONTENT = sorted((str(label), pixels(image).tobytes()) for label, image in zip(LABELS, IMAGES, strict=True))


def content_of(manifest):
    """Identity and pixels of each kept row, to compare with CONTENT."""
    identities = pd.read_parquet(manifest).set_index("key").identity
    return sorted((identities[key], crop.tobytes()) for key, crop in crops_of(manifest).items())


def listed_rows(path, format=None, **options):
    """What the reader of a source finds, before any image is looked at."""
    [source] = survey([Path(path)], format, Path(), None)
    return source.read(Reading(Path.cwd(), Path.cwd() / "m.crops", **options)).rows.to_pylist()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
    return Path(path)


def write_files(folder, files=FILES):
    for name, data in files.items():
        write(f"{folder}/{name}", data)
    return Path(folder)


def payload(label, record_id, image=b""):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, record_id, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, record_id, 0) + image


def chunks(data):
    parts = [b""]
    for start in range(0, len(data), 4):
        if data[start : start + 4] == MAGIC:
            parts.append(b"")
        else:
            parts[-1] += data[start : start + 4]
    kinds = [0] if len(parts) == 1 else [1] + [2] * (len(parts) - 2) + [3]
    return b"".join(
        MAGIC + struct.pack("<I", kind * 2**29 + len(part)) + part + b"\0" * (-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def write_rec(folder, records, index=True):
    """`records` are (key, payload), in file order."""
    data, lines = b"", ""
    for key, record in records:
        lines += f"{key}\t{len(data)}\n"
        data += chunks(record)
    write(f"{folder}/train.rec", data)
    if index:
        write(f"{folder}/train.idx", lines)
    return Path(folder)


def plain_records(labels=LABELS, images=IMAGES, first_key=0):
    pairs = enumerate(zip(labels, images, strict=True), first_key)
    return [(key, payload(label, key, image)) for key, (label, image) in pairs]


def write_tar(path, files=FILES, format=tarfile.GNU_FORMAT):
    compression = {".tgz": "gz", ".gz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(Path(path).suffix, "")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}", format=format) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Path(path)


def write_zip(path, files=FILES, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return Path(path)


def samples(numbers=range(6)):
    fields = {".png": lambda n: IMAGES[n], ".cls": lambda n: b"%d" % LABELS[n]}
    return {f"{n:04d}{suffix}": value(n) for n in numbers for suffix, value in fields.items()}


def write_hf(path, numbers=range(6), names=None, **extras):
    images = [{"bytes": IMAGES[n], "path": None} for n in numbers]
    table = pa.table({"image": images, "label": [LABELS[n] for n in numbers], **extras})
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    pq.write_table(table.replace_schema_metadata(metadata), path)
    return Path(path)


def msceleb_lines(labels=LABELS, images=IMAGES):
    box = base64.b64encode(struct.pack("<4f", 0.1, 0.1, 0.9, 0.9)).decode()
    return [
        f'{label}\t{rank}\thttp://example.com/"a\t\tFaceId-0\t{box}\t{base64.b64encode(image).decode()}'
        for rank, (label, image) in enumerate(zip(labels, images, strict=True))
    ]


@st.composite
def damaged(draw, data):
    """Cut, overwritten, lengthened or shortened; mostly near the ends, where formats keep their maps."""
    last = len(data) - 1
    place = draw(
        st.integers(0, last) | st.integers(0, min(600, last)) | st.integers(max(0, last - 600), last)
    )
    junk = draw(
        st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 4, b"\0" * 4, b"\x7f" * 8, b"-9"])
    )
    rest = draw(st.sampled_from([None, len(junk), len(junk), len(junk), 0, 40]))
    return data[:place] if rest is None else data[:place] + junk + data[place + rest :]
