"""WebDataset, Parquet, MS-Celeb's TSV and verification files."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import facebench
from facebench import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.manifest.store import read_manifest
from facebench.sources.bin_files import read_bin
from tests.datasets import (
    CONTENT,
    IMAGES,
    LABELS,
    content_of,
    listed_rows,
    msceleb_lines,
    plain_records,
    samples,
    write,
    write_files,
    write_hf,
    write_rec,
    write_tar,
)


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_shards_are_one_set_as_a_folder_or_spelt_out_by_the_shell(suffix):
    shards = [write_tar(f"wds/ms1mv3-000{n}{suffix}", samples(range(n, 6, 2))) for n in range(2)]
    for source in ("wds", shards):
        result = facebench.prepare(source)
        assert content_of(result) == CONTENT and result.identities == 3
    assert result.manifest.name == "ms1mv3.parquet"


def test_samples_with_the_same_name_in_two_shards_keep_their_own_labels():
    for n in range(6):
        write_tar(f"wds/{n:03d}.tar", {"v.1.cls": b"%d\n" % LABELS[n], "v.1.PNG": IMAGES[n]})
    result = facebench.prepare("wds")
    assert content_of(result) == CONTENT and pd.read_parquet(result).key.is_unique


def test_json_members_give_labels_and_extra_columns():
    files = {}
    for n, image in enumerate(IMAGES):
        fields = {"label": LABELS[n], "race": "ab"[n % 2], "key": n, "pose": [1, 2]}
        files |= {f"{n}.png": image, f"{n}.json": json.dumps(fields).encode()}
    result = facebench.prepare(write_tar("a.tar", files | {"9.png": IMAGES[0]}))
    frame = pd.read_parquet(result)[:6]
    assert content_of(result) == CONTENT and result.dropped == {"no identity": 1}
    assert frame.race.tolist() == list("ababab") and frame.source_key.tolist() == list("012345")


@pytest.mark.parametrize(
    "writer", [write_hf, lambda path, numbers: write_tar(path.replace("parquet", "tar"), samples(numbers))]
)
def test_test_shards_never_train(writer):
    writer("set/data/train-00000-of-00001.parquet", range(5))
    assert facebench.prepare("set").roles == {}
    writer("set/data/test-00000-of-00001.parquet", [5])
    result = facebench.prepare("set")
    assert result.roles == {"train": 5, "test": 1}
    assert set(read_manifest(result).training_rows()["identity"].to_pylist()) == {"0", "1"}
    assert set(pd.read_parquet(facebench.split(result, test_identities=0)).identity) == {"0", "1"}


def test_parquet_keeps_class_names_and_extra_columns():
    write_hf("a.parquet", names=["ann", "bob", "-1"], group=list("aabbcc"), age=range(6))
    frame = pd.read_parquet(facebench.prepare("a.parquet", "m.parquet"))
    assert frame.identity.tolist()[:5] == ["ann", "ann", "ann", "bob", "bob"]
    assert frame.source_group.tolist() == list("aabbcc") and frame.group.isna().all()
    assert frame.age.tolist() == list(range(6))


def test_parquet_with_plain_bytes_and_a_label_that_must_be_named():
    table = {"jpg": [*IMAGES, None, IMAGES[0]], "who": [*LABELS, 0, -1], "age": range(8)}
    pq.write_table(pa.table(table), "a.parquet")
    with pytest.raises(FacebenchError, match="--label-column one of: who, age"):
        facebench.prepare("a.parquet", "m.parquet")
    result = facebench.prepare("a.parquet", "m.parquet", label_column="Who")
    assert content_of(result) == CONTENT and result.dropped == {"missing": 1, "no identity": 1}


def test_a_folder_of_different_sets_is_asked_about():
    write_hf("sets/casia.parquet"), write_hf("sets/lfw.parquet")
    with pytest.raises(FacebenchError, match="do not look like shards"):
        facebench.prepare("sets")


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("MID\tRank\n\n", "\n\n")])
def test_msceleb_rows(start, newline):
    lines = msceleb_lines([f"m.0{label}" for label in LABELS])
    result = facebench.prepare(write("a.tsv", start + newline.join([*lines, lines[0]])), aligned=True)
    assert sorted({(identity[3:], crop) for identity, crop in content_of(result)}) == CONTENT
    assert pd.read_parquet(result).key.tolist()[::6] == ["m.00/0-FaceId-0.jpg", "m.00/0-FaceId-0.jpg#2"]


def test_msceleb_thumbnails_and_a_cut_line():
    image = msceleb_lines()[0].split("\t")[-1]
    text = f'm.01\t"Ann"@en\t7\turl\tpage\t{image}\n'
    assert [row["key"] for row in listed_rows(write("a.tsv", text))] == ["m.01/7.jpg"]
    with pytest.raises(FacebenchError, match=r"line 2, is not.*The 1 rows before"):
        listed_rows(write("a.tsv", text + text[:30]))


def python2_pickle(images):
    strings = b"".join(b"T" + len(image).to_bytes(4, "little") + image for image in images)
    return b"\x80\x02](" + strings + b"e](\x88\x89\x88e\x86."


SAME = [True, False, True]
ARRAYS = [np.frombuffer(image, np.uint8).reshape(-1, 1).copy() for image in IMAGES]


@pytest.mark.parametrize(
    "data",
    [
        python2_pickle(IMAGES),
        *(pickle.dumps((IMAGES, SAME), protocol) for protocol in (0, 2, 4)),
        *(pickle.dumps((ARRAYS, list(np.array(SAME))), protocol) for protocol in (2, 4, 5)),
        pickle.dumps([IMAGES, np.array([1, 0, 1])]),
    ],
    ids=range(8),
)
def test_bin_files_of_every_age_load_alike(data):
    images, same = read_bin(write("a.bin", data))
    assert images == IMAGES and same.tolist() == SAME


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    "content", [([Trap()] * 2, [True]), (IMAGES, [True]), {"a": 1}, (np.array(IMAGES, object), SAME), 7]
)
def test_a_bin_file_with_anything_else_is_refused_unrun(content):
    with pytest.raises(FacebenchError, match="not an insightface verification file"):
        read_bin(write("a.bin", pickle.dumps(content)))
    assert not Path("ran").exists()


def test_one_red_image_is_one_tensor_by_every_road():
    Image.new("RGB", (112, 112), (255, 0, 0)).save(red := io.BytesIO(), "PNG")
    red = red.getvalue()
    pq.write_table(pa.table({"image": [{"bytes": red, "path": "r.png"}], "label": [0]}), "hf.parquet")
    sources = [
        write_files("folder", {"a/r.png": red}),
        write_rec("rec", plain_records([0], [red])),
        write("pairs.bin", pickle.dumps(([red, red], [True]))),
        "hf.parquet",
    ]
    for source in sources:
        manifest = read_manifest(facebench.prepare(source, aligned=True))
        assert (ImageReader(manifest.table, manifest.folder).crops(np.array([0])) == (255, 0, 0)).all()


def test_a_real_bin_file(shared):
    frame = pd.read_parquet(facebench.prepare(shared.data / "formats/small_lfw.bin"))
    _, same = pickle.loads((shared.data / "formats/small_lfw.bin").read_bytes(), encoding="bytes")
    assert frame.same[::2].tolist() == list(same) and frame.dropped.isna().all() and len(frame) == 20
