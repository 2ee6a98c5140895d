import json
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.exports import recordio
from facebench.exports.pairs import draw_pairs
from tests.builders import crops_of, save_embeddings, start_and_wait
from tests.datasets import (
    CONTENT,
    IMAGES,
    LABELS,
    MAGIC,
    content_of,
    pixels,
    plain_records,
    write,
    write_files,
    write_rec,
    write_tar,
)

FORMATS = ["folders", "recordio", "webdataset", "parquet"]
COLUMNS = ["key", "identity", "role", "group", "draw", "digest"]


def rows_of(manifest, columns=COLUMNS):
    return pd.read_parquet(manifest)[columns].sort_values("key", ignore_index=True)


def renamed(identities, keys=None):
    """A manifest of IMAGES under any names."""
    frame = pd.read_parquet(
        facebench.prepare(write_rec("pack", plain_records()), "m.parquet", overwrite=True)
    )
    frame.assign(identity=identities, key=keys or frame.key, race=list("aabbcc")).to_parquet("m.parquet")
    return "m.parquet"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("which", ["manifest", "split"])
def test_an_export_reads_back_equal(monkeypatch, drawn, format, which):
    monkeypatch.setattr("facebench.align.treatment.DIGESTED_SAMPLE", 1)
    source = getattr(drawn, which)
    back = facebench.prepare(facebench.export(source, "out", format=format), "back.parquet")
    assert rows_of(back).equals(rows_of(source)) and content_of(back) == content_of(source)


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_alone_holds_the_labels_and_pixels(format):
    facebench.export(renamed(list(map(str, LABELS))), "out", format=format)
    assert pd.read_parquet(facebench.prepare("out")).sort_values("key").race.tolist() == list("aabbcc")
    Path("out/.facebench-export").unlink()
    assert content_of(facebench.prepare("out", "bare.parquet", aligned=True)) == CONTENT


def read_as_arcface_torch(stem):
    """Its dataset class, with mxnet's reader spelt out."""
    offsets = dict(map(int, line.split("\t")) for line in Path(f"{stem}.idx").read_text().splitlines())
    data = Path(f"{stem}.rec").read_bytes()

    def read(key):
        position, record, kind = offsets[key], b"", 1
        while kind in (1, 2):
            assert data[position : position + 4] == MAGIC
            kind, length = divmod(struct.unpack_from("<I", data, position + 4)[0], 2**29)
            record += MAGIC * (kind > 1) + data[position + 8 : position + 8 + length]
            position += 8 + -(-length // 4) * 4
        flag, label = struct.unpack_from("<If", record)
        return flag, struct.unpack_from(f"<{flag}f", record, 24) or (label,), record[24 + 4 * flag :]

    flag, labels, _ = read(0)
    return [(int(read(key)[1][0]), read(key)[2]) for key in (range(1, int(labels[0])) if flag else offsets)]


@pytest.mark.parametrize("exact_below", [2**24, 5])
def test_recordio_is_what_arcface_torch_reads(monkeypatch, exact_below):
    monkeypatch.setattr(recordio, "MAX_EXACT_LABEL", exact_below)
    images = [IMAGES[0].ljust(400) + MAGIC * 2, *IMAGES[1:]]
    source = facebench.prepare(write_rec("pack", plain_records([2, 2, 2, 10, 10, 30], images)))
    facebench.export(source, "out", format="recordio")
    assert read_as_arcface_torch("out/train") == list(zip(LABELS, images, strict=True))
    assert [Path("out", name).read_text() for name in ("property", "names.txt")] == [
        "3,112,112",
        "2\n10\n30\n",
    ]
    assert rows_of(facebench.prepare("out")).equals(rows_of(source))


def test_no_format_puts_val_or_test_images_among_those_that_train(drawn):
    frame = pd.read_parquet(drawn.split)
    crops = crops_of(drawn.split)
    expected = sorted(crops[key].tobytes() for key in frame[frame.role == "train"].key)
    for format in FORMATS:
        facebench.export(drawn.split, format, format=format)
    records = read_as_arcface_torch("recordio/train")
    assert {label for label, _ in records} == set(range(frame[frame.role == "train"].identity.nunique()))
    with tarfile.open("webdataset/train-000000.tar") as shard:
        members = [shard.extractfile(member).read() for member in shard]
    table = pq.read_table("parquet/data/train-00000-of-00001.parquet")
    for images in (
        [image for _, image in records],
        [path.read_bytes() for path in Path("folders/train").glob("*/*")],
        members[::3],
        [image["bytes"] for image in table["image"].to_pylist()],
    ):
        assert sorted(pixels(image).tobytes() for image in images) == expected
    names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    assert [names[int(label)] for label in members[1::3]] == [
        json.loads(row)["identity"] for row in members[2::3]
    ]


def test_test_rows_alone_are_not_named_as_training_data(drawn):
    for format in FORMATS[1:]:
        facebench.export(drawn.split, format, format=format, role="test")
        assert not list(Path(format).rglob("train*")) and list(Path(format).rglob("test*"))


tricky = st.sampled_from(
    ["..", "../../x", "/abs", "C:\\x", ".", "", "a", "A", "a.", "CON", "__MACOSX", "李" * 90, "a~2"]
)
names = tricky | st.text(st.characters(exclude_categories=["Cs"]), max_size=6)


@settings(max_examples=30)
@given(
    st.lists(names, min_size=3, max_size=3, unique=True), st.lists(names, min_size=6, max_size=6, unique=True)
)
def test_no_name_leads_outside_the_folder_or_merges_two_people(people, keys):
    source = renamed([people[label] for label in LABELS], keys)
    facebench.export(source, "a/b/out", overwrite=True)
    files = [path for path in Path("a").rglob("*") if path.is_file() and path.name != ".facebench-export"]
    assert {path.parent.parent for path in files} == {Path("a/b/out")}
    assert (
        len({str(path).casefold() for path in files}) == 6
        and len({path.parent.name.casefold() for path in files}) == 3
    )
    assert rows_of(facebench.prepare("a/b/out", "back.parquet", overwrite=True)).equals(rows_of(source))


def test_names_from_an_archive_stay_inside():
    archive = write_tar("deep/a.tar", {"../../x/1.png": IMAGES[0], "/tmp/y/../1.png": IMAGES[1]})
    facebench.export(
        facebench.prepare(archive, "deep/m.parquet", aligned=True, format="unlabelled"), "deep/out"
    )
    assert [Path("deep/out") in path.parents for path in Path().rglob("*.png")] == [True, True]


def test_an_export_that_was_relabelled_by_hand_is_read_as_it_now_is():
    facebench.export(renamed(list("aaabbc")), "out")
    Path("out/c").rename("out/d")
    assert set(pd.read_parquet(facebench.prepare("out", aligned=True)).identity) == set("abd")


def test_nothing_of_the_users_is_ever_replaced(drawn):
    facebench.export(drawn.split, "out", format="recordio")
    assert facebench.export(drawn.split, "out", format="recordio").up_to_date
    with pytest.raises(FacebenchError, match="another export"):
        facebench.export(drawn.manifest, "out", format="recordio")
    with pytest.raises(FacebenchError, match="holds the images of"):
        facebench.export(facebench.prepare("out"), "out", overwrite=True)
    write("out/lfw.bin", "mine"), write("mine/a.txt", "mine"), write("pairs.txt", "mine")
    assert facebench.export(drawn.split, "out", format="recordio").up_to_date
    for folder in ("out", "mine"):
        with pytest.raises(FacebenchError, match="another -o"):
            facebench.export(drawn.manifest, folder, overwrite=True)
    with pytest.raises(FacebenchError, match="--overwrite"):
        facebench.export(drawn.manifest, "pairs.txt")
    Path("out/lfw.bin").unlink()
    facebench.export(drawn.manifest, "out", format="recordio", overwrite=True)
    assert not Path("out/test.rec").exists() and Path("pairs.txt").read_text() == "mine"


def test_a_failed_or_killed_export_leaves_no_half():
    files = {f"{n // 50}/{n}.png": IMAGES[0] for n in range(3000)}
    manifest = facebench.prepare(write_files("set", files), "m.parquet", alignment="none").manifest
    start_and_wait(["export", manifest, "-o", "out"], Path(".out.exporting/new/1").exists).kill()
    assert not Path("out").exists() or len(list(Path("out").glob("*/*"))) == 3000
    write("set/59/2999.png", IMAGES[1])
    with pytest.raises(FacebenchError, match="has changed"):
        facebench.export(manifest, "other")
    assert not list(Path().glob("*other*"))


@given(
    st.lists(st.integers(1, 9), min_size=15, max_size=60), st.integers(0, 9), st.none() | st.integers(1, 400)
)
def test_pairs_are_balanced_distinct_and_true_and_folds_share_no_one(counts, seed, count):
    labels = np.repeat(np.arange(len(counts)), counts)
    try:
        pairs, same = draw_pairs(np.arange(len(labels)), labels, count, seed)
    except FacebenchError as error:
        if "nearest" not in str(error):
            assert len(counts) < 20 or sum(n > 1 for n in counts) < 10
            return
        count = int(str(error).split()[-1].rstrip("."))
        pairs, same = draw_pairs(np.arange(len(labels)), labels, count, seed)
    assert count in (None, len(pairs)) and len({frozenset(pair) for pair in pairs.tolist()}) == len(pairs)
    assert (pairs[:, 0] != pairs[:, 1]).all() and np.array_equal(
        labels[pairs[:, 0]] == labels[pairs[:, 1]], same
    )
    assert all(fold.mean() == 0.5 for fold in np.split(same, 10))
    people = [set(labels[fold].flat) for fold in np.split(pairs, 10)]
    assert sum(map(len, people)) == len(set().union(*people))


def test_pairs_as_text_and_as_bin_are_the_same_pairs_and_can_be_scored(drawn):
    frame = pd.read_parquet(drawn.manifest)
    odd_keys = ["=1+1", "#2", "33", '"q" a,b', " x"]
    frame.loc[frame.identity == frame.identity.iloc[-1], "key"] = [*odd_keys, "a", "b", "c"]
    frame.assign(file=str(drawn.folder.relative_to("/")).join(["../" * 40, "/"]) + frame.file).to_parquet(
        "m.parquet"
    )
    assert facebench.export("m.parquet", "p.txt").pairs == facebench.export("m.parquet", "p.bin").pairs
    lines = pd.read_csv("p.txt", sep="\t", header=None).to_numpy()
    images, same = pickle.loads(Path("p.bin").read_bytes())
    crops = crops_of("m.parquet")
    keys = [key.removeprefix("./") for key in lines[:, :2].flat]
    assert set(odd_keys) <= set(keys) and not any(key.startswith("=") for key in lines[:, :2].flat)
    assert same == list(lines[:, 2] == 1) and all(
        np.array_equal(pixels(i), crops[k]) for i, k in zip(images, keys, strict=True)
    )
    perfect = save_embeddings("e.parquet", frame.key, pd.get_dummies(frame.identity).to_numpy(float))
    accuracy = facebench.report(perfect, on="m.parquet", protocol="pairs=p.txt").results[0]
    assert (accuracy["metric"], accuracy["value"]) == ("accuracy", 1)
    assert pd.read_parquet(facebench.prepare("p.bin")).same[::2].tolist() == same


def test_a_splits_pairs_come_from_its_test_rows(drawn):
    split = facebench.split(drawn.manifest, "s.parquet", test_identities=20)
    facebench.export(split, "p.txt")
    roles = pd.read_parquet(split).set_index("key").role
    assert set(roles[pd.read_csv("p.txt", sep="\t", header=None)[[0, 1]].to_numpy().ravel()]) == {"test"}
