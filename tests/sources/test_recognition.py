"""Sources in which a plain reading would merge people, lose images or train on a test."""

import json

import pandas as pd
import pytest

import facebench
from facebench import FacebenchError
from tests.datasets import (
    CONTENT,
    FILES,
    IMAGES,
    LABELS,
    content_of,
    listed_rows,
    picture,
    plain_records,
    write,
    write_files,
    write_hf,
    write_rec,
    write_tar,
    write_zip,
)

TRAIN, TEST = dict(list(FILES.items())[:5]), dict(list(FILES.items())[5:])


def listing(path, files, header="", above="", column=""):
    return write(path, header + "".join(f"{above}{key},{key[0]}{column}\n" for key in files))


def by_column(name, train, test):
    rows = "".join(f"{key},{key[0]},{train if key in TRAIN else test}\n" for key in FILES)
    return write(write_files("set") / "list.csv", f"path,label,{name}\n{rows}"), {}


def folders(train="train", test="test", rename=lambda key: key):
    for name, files in ((train, TRAIN), (test, TEST)):
        write_files(f"set/{name}", {rename(key): data for key, data in files.items()})
    return "set"


WITH_ROLES = {
    "top folders": lambda: (folders("train_set", "Test set"), {}),
    "a stated depth": lambda: (folders("a/training", "a/val"), {"identity_depth": 3}),
    "a named layout": lambda: (folders(rename=lambda key: "1@N00_identity_" + key), {}),
    "two folders": lambda: ([folders() + "/train", "set/test"], {}),
    "two kinds of archive": lambda: ([write_zip("a_train.zip", TRAIN), write_tar("a_test.tar", TEST)], {}),
    "two lists": lambda: (
        [listing("train.csv", TRAIN), listing("test.csv", TEST)],
        {"root": write_files("set")},
    ),
    "paths in a list": lambda: (
        write(
            folders() + "/l.csv", "".join(f"{'train' if k in TRAIN else 'test'}/{k},{k[0]}\n" for k in FILES)
        ),
        {},
    ),
    "eval": lambda: by_column("split", "train", "eval"),
    "an unknown word": lambda: by_column("Split", "train", "probe"),
    "celeba": lambda: by_column("partition", 0, 2),
    "hashed shards": lambda: (
        [
            write_hf("data/train-00000-of-00002-a1b2c3d4e5f60718.parquet", [0, 3]),
            write_hf("data/train-00001-of-00002-ffb2c3d4e5f607ab.parquet", [1, 2, 4]),
            write_hf("data/test-00000-of-00001-0123456789abcdef.parquet", [5]),
        ],
        {},
    ),
}


@pytest.mark.parametrize("case", WITH_ROLES)
def test_a_sources_test_images_never_reach_a_split_unless_pooled(case):
    source, options = WITH_ROLES[case]()
    result = facebench.prepare(source, "m.parquet", aligned=True, **options)
    assert result.identities == 3 and result.roles["train"] == 5
    split = pd.read_parquet(facebench.split(result, test_identities=0, val_per_identity=0))
    assert {identity[-1] for identity in split.identity} == {"0", "1"}
    assert facebench.prepare(source, "all.parquet", aligned=True, ignore_roles=True, **options).roles == {}


def test_people_called_val_and_dev_have_no_roles():
    files = {f"{name}/1.png": b"x" for name in ("Val_Kilmer", "Dev_Patel", "Ann")}
    listing("set/list.csv", files)
    for source in (write_files("set", files), "set/list.csv"):
        assert [row["role"] for row in listed_rows(source)] == [None] * 3


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("above", ["Img/all/", "0{}/"])
def test_folders_that_a_list_contradicts_are_not_taken_for_people(packed, above):
    files = {f"{above.format(n % 2)}{n}.png": image for n, image in enumerate(IMAGES)}
    files["Anno/identity.txt"] = "".join(
        f"{key} {label}\n" for key, label in zip(files, LABELS, strict=True)
    ).encode()
    source = write_zip("set.zip", files) if packed else write_files("set", files)
    with pytest.raises(FacebenchError, match=r"Anno/identity\.txt disagree with"):
        listed_rows(source)
    assert len(listed_rows(source, "folders")) == 6


def test_a_batch_of_people_among_people_is_asked_about():
    write_files(write_files("set") / "new", {"dee/1.png": b"x", "eve/1.png": b"x"})
    with pytest.raises(FacebenchError, match="'new' holds 2 folders and no images"):
        listed_rows("set")
    assert listed_rows("set", identity_depth=1)[-1]["identity"] == "new"


def test_json_labels_outrank_the_folders_in_a_shards_keys():
    files = {}
    for n, image in enumerate(IMAGES):
        files |= {
            f"{n % 2}/{n}.png": image,
            f"{n % 2}/{n}.json": json.dumps({"identity": LABELS[n]}).encode(),
        }
    assert content_of(facebench.prepare(write_tar("a.tar", files))) == CONTENT


@pytest.mark.parametrize("header", ["", "id,path\n"])
def test_row_numbers_are_not_taken_for_people(header):
    files = {f"p{n // 5}/{n}.png": b"x" for n in range(30)}
    path = write(
        write_files("set", files) / "l.csv", header + "".join(f"{n},{key}\n" for n, key in enumerate(files))
    )
    with pytest.raises(FacebenchError, match="every label is different"):
        listed_rows(path)
    assert len({row["identity"] for row in listed_rows(path, identity_depth=1)}) == 6
    assert len({row["identity"] for row in listed_rows(path, label_column="1")}) == 30


def test_what_is_passed_over_is_named():
    inner = write_zip("more.zip").read_bytes()
    for source in (
        write_files("set", FILES | {"more.zip": inner}),
        write_zip("a.zip", FILES | {"more.zip": inner}),
    ):
        assert "Passed over: more.zip" in facebench.prepare(source, aligned=True).sources[0]["notes"][0]
    with pytest.raises(FacebenchError, match=r"holds more\.zip and no images\. Unpack"):
        facebench.prepare(write_tar("b.tar", {"more.zip": inner}))


def test_a_packs_names_are_read_inside_an_archive_too():
    files = {path.name: path.read_bytes() for path in write_rec("pack", plain_records()).iterdir()}
    rows = listed_rows(write_zip("a.zip", files | {"names.txt": b"ann\nbob\ncy\n"}))
    assert [row["name"] for row in rows[2:]] == ["ann", "bob", "bob", "cy"]


def test_exported_photos_are_read_back_as_photos():
    photos = write_files("set", {key: picture(n, (150, 150)) for n, key in enumerate(FILES)})
    exported = facebench.export(facebench.prepare(photos, alignment="none"), "out", format="parquet")
    assert facebench.prepare(exported).alignment == "none"
