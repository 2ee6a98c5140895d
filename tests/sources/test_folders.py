from pathlib import Path

import pytest

from facebench import FacebenchError
from tests.datasets import FILES, listed_rows, plain_records, samples, write_files, write_rec, write_tar


def listed(*files, depth=None):
    for name in files:
        Path("src", name).parent.mkdir(parents=True, exist_ok=True)
        Path("src", name).write_bytes(b"x")
    return [(row["key"], row["identity"]) for row in listed_rows("src", identity_depth=depth)]


@pytest.mark.parametrize("wrapper", ["", "lfw/", "download/lfw/"])
def test_clutter_and_wrapping_folders_change_nothing(wrapper):
    real = ["007/b.PNG", "Zoë Ñ/a.JPG", "李/c.webp"]
    clutter = ["Thumbs.db", ".DS_Store", "007/._b.PNG", "007/notes.txt", "007/.ipynb_checkpoints/b.png"]
    found = listed(*(wrapper + name for name in real + clutter), "__MACOSX/007/b.PNG")
    assert found == [(key, key.split("/")[0]) for key in real]


def test_a_lone_identity_is_not_a_wrapper():
    assert listed("top/ann/1.jpg", "top/ann/2.jpg") == [("ann/1.jpg", "ann"), ("ann/2.jpg", "ann")]


def test_a_few_subfolders_belong_to_their_person_and_strays_to_no_one():
    found = listed("ann/1.jpg", "ann/2019/1.jpg", "bob/1.jpg", "stray.jpg")
    assert [identity for _, identity in found] == ["ann", "ann", "bob", None]


def test_deep_nesting_is_asked_about_not_guessed():
    with pytest.raises(FacebenchError, match="--identity-depth 2 if 'ann'"):
        listed("2019/ann/1.jpg", "2020/bob/1.jpg")
    assert [identity for _, identity in listed(depth=2)] == ["ann", "bob"]
    assert [identity for _, identity in listed(depth=1)] == ["2019", "2020"]


def test_links_are_followed_but_not_in_circles():
    listed("ann/1.jpg")
    Path("src/bob").symlink_to("ann")
    Path("src/ann/loop").symlink_to("..")
    assert listed() == [("ann/1.jpg", "ann"), ("bob/1.jpg", "bob")]


@pytest.mark.parametrize(("name", "message"), [("a.txt", "no images"), ("a.jpg", "no identity folders")])
def test_other_folders_are_refused(name, message):
    with pytest.raises(FacebenchError, match=message):
        listed(name)


def test_role_folders_give_roles_and_are_never_people():
    listed("test/ann/1.jpg", "train/bob/1.jpg")
    assert [(row["identity"], row["role"]) for row in listed_rows("src")] == [
        ("ann", "test"),
        ("bob", "train"),
    ]
    with pytest.raises(FacebenchError, match="not people"):
        listed_rows(write_files("flat", {"train/1.jpg": b"x", "val/1.jpg": b"x"}))


@pytest.mark.parametrize(
    "write_set", [lambda: write_rec("src", plain_records()), lambda: write_tar("src/0.tar", samples())]
)
def test_a_few_figures_beside_a_pack_are_not_the_dataset_but_whole_folders_are(write_set):
    write_set()
    assert len(listed("assets/a.png", "samples/b.png")) == 6
    write_files("src", {key: data * 4 for key, data in FILES.items()})
    assert len(listed()) == 8
