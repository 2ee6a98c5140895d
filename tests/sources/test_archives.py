import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.sources import listing, tar
from tests.builders import crops_of
from tests.datasets import (
    CONTENT,
    FILES,
    IMAGES,
    content_of,
    listed_rows,
    plain_records,
    write,
    write_files,
    write_rec,
    write_tar,
    write_zip,
)

ARCHIVES = ["a.zip", "a.tar", "a.tgz", "a.tar.bz2", "a.tar.xz"]


def archive(name, files=FILES):
    return (write_zip if name.endswith(".zip") else write_tar)(name, files)


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_its_folder_whatever_clutter_it_holds(name):
    files = FILES | {"Zoë 李/a.PNG": IMAGES[0]}
    clutter = {
        "__MACOSX/lfw/0/0.png": b"x",
        "lfw/0/._0.png": b"x",
        "lfw/Thumbs.db": b"x",
        "lfw/.DS_Store": b"x",
    }
    archive(name, {f"./lfw/{key}": data for key, data in reversed(files.items())} | clutter)
    expected = facebench.prepare(write_files("lfw", files), aligned=True)
    found = facebench.prepare(name, aligned=True)
    assert found.content_hash == expected.content_hash and content_of(found) == content_of(expected)
    assert Path("data_manifests/a.crops").exists() == (name != "a.tar")
    assert facebench.prepare(name, aligned=True).up_to_date


def test_photos_copied_out_of_an_archive_are_removed_once_aligned(drawn):
    shutil.make_archive("faces", "gztar", drawn.folder, "faces")
    found = facebench.prepare("faces.tar.gz", "m.parquet", landmarks=drawn.landmarks)
    frame = pd.read_parquet(found)
    assert found.content_hash == pd.read_parquet(drawn.manifest).attrs["facebench"]["content_hash"]
    assert set(map(str, Path().glob("m.crops/*.pack"))) == set(frame.file)
    assert facebench.prepare("faces.tar.gz", "m.parquet", landmarks=drawn.landmarks).up_to_date


def test_a_copy_that_an_older_manifest_needs_is_kept_and_a_damaged_one_is_made_again():
    first = facebench.prepare(write_zip("a.zip"), "m.parquet", aligned=True)
    shutil.copy(first, "older.parquet")
    [pack] = Path().glob("m.crops/*.pack")
    write(pack, b"rot" + pack.read_bytes()[3:])
    assert not facebench.prepare("a.zip", "m.parquet", aligned=True).up_to_date
    facebench.prepare(write_zip("a.zip", dict(list(FILES.items())[1:])), "m.parquet", aligned=True)
    assert content_of("older.parquet") == CONTENT and len(crops_of("m.parquet")) == 5


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_a_pack_is_read_inside_the_archive_that_it_is_downloaded_in(name):
    pack = write_rec("pack", plain_records())
    files = {f"faces/{path.name}": path.read_bytes() for path in pack.iterdir()} | {
        "faces/property": b"3,112,112"
    }
    found = facebench.prepare(archive(name, files))
    assert content_of(found) == CONTENT and facebench.prepare(name).up_to_date


names = st.lists(st.text("ab李 .", min_size=1, max_size=60), min_size=1, max_size=4).map("/".join)


@given(
    st.dictionaries(names, st.binary(max_size=700), max_size=4),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT]),
)
def test_members_are_those_of_the_standard_library(files, format):
    try:
        write_tar("a.tar", files, format)
    except ValueError:  # too long for ustar
        write_tar("a.tar", files)
    with tarfile.open("a.tar") as theirs, Path("a.tar").open("rb") as stream:
        assert [(m.name, m.offset, m.size) for m in tar.members(stream)] == [
            (m.name, m.offset_data, m.size) for m in theirs
        ]


def test_a_member_of_over_8_gib_has_its_size():
    member = tarfile.TarInfo("train.rec")
    member.size = 130 << 30
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        assert next(tar.members(io.BytesIO(member.tobuf(format)))).size == 130 << 30


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_links_stay_inside_the_archive_and_the_last_of_a_name_counts(name):
    write("secret.png", IMAGES[5])
    links = {"b/hard.png": (tarfile.LNKTYPE, "a/1.png"), "b/soft.png": (tarfile.SYMTYPE, "../a/1.png")}
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as file:
        for key, data in [("a/1.png", IMAGES[0]), ("a/2.png", b"old"), ("a/2.png", IMAGES[1])]:
            member = tarfile.TarInfo(key)
            member.size = len(data)
            file.addfile(member, io.BytesIO(data))
        for key, link in (
            links | {"b/out.png": (tarfile.SYMTYPE, str(Path("secret.png").resolve()))}
        ).items():
            member = tarfile.TarInfo(key)
            member.type, member.linkname = link
            file.addfile(member)
    result = facebench.prepare(name, aligned=True)
    crops = {key: crop.tobytes() for key, crop in crops_of(result).items()}
    assert result.dropped == {"unreadable": 1} and len(crops) == 4
    assert crops["a/1.png"] == crops["b/hard.png"] == crops["b/soft.png"] != crops["a/2.png"]


@pytest.mark.parametrize("name", ARCHIVES)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_cut_archive_is_never_read_as_a_smaller_one(name, share):
    data = archive(name).read_bytes()
    write(name, data[: 512 * int(12 * share) if name == "a.tar" else int(share * len(data))])
    with pytest.raises(FacebenchError, match="not a readable zip or tar"):
        facebench.prepare(name, aligned=True)
    assert not Path("data_manifests").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_an_archive_that_expands_too_far_is_refused(monkeypatch, name):
    monkeypatch.setattr(listing, "EXPANSION_FLOOR", 1 << 20)
    with pytest.raises(FacebenchError, match="more than 200 times its size"):
        listed_rows(archive(name, FILES | {"0/zeros.png": bytes(4 << 20)}))
    assert not list(Path().glob("m.crops/*"))


def test_a_zip_with_a_password_says_so():
    data = bytearray(write_zip("a.zip", compression=zipfile.ZIP_STORED).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    with pytest.raises(FacebenchError, match="needs a password"):
        listed_rows(write("a.zip", bytes(data)))
