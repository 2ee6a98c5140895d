import base64
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import facebench
from facebench import FacebenchError
from tests.datasets import (
    CONTENT,
    FILES,
    IMAGES,
    content_of,
    picture,
    pixels,
    plain_records,
    write,
    write_files,
    write_rec,
)


def test_the_figures_and_the_lineage(cli, drawn, trained):
    write_files("set", FILES | {"2/bad.png": b"junk"})
    found = cli("inspect", facebench.prepare("set", aligned=True).manifest, "--json").json()
    assert [found[name] for name in ("images", "kept", "identities", "dropped")] == [
        7,
        6,
        3,
        {"unreadable": 1},
    ]
    assert found["imbalance"]["ratio"] == 3 and found["imbalance"]["gini"] == pytest.approx(8 / 36)
    assert found["check"] == {"images": 6, "unchanged": 6}

    result, frame = facebench.inspect(trained), pd.read_parquet(drawn.split)
    assert {role: n["images"] for role, n in result.roles.items()} == frame.role.value_counts().to_dict()
    assert result.imbalance.largest == frame[frame.role == "train"].identity.value_counts().max()
    hashes = [
        pd.read_parquet(path).attrs["facebench"]["content_hash"] for path in (drawn.manifest, drawn.split)
    ]
    assert [(step["command"], step["content_hash"]) for step in result.lineage] == list(
        zip(["prepare", "split"], hashes, strict=True)
    )
    out = cli("inspect", drawn.split).out
    assert all(word in out for word in ("Gini", "--uniform-frac 1/4", "█", "unchanged"))


def test_a_sample_is_checked_by_default_and_all_on_request(monkeypatch, cli):
    monkeypatch.setattr("facebench.inspection.check.SAMPLE", 2)
    manifest = facebench.prepare(write_files("set"), aligned=True).manifest
    write("set/0/1.png", IMAGES[1][:-1] + b"!")
    assert cli("inspect", manifest).code == 0
    done = cli("inspect", manifest, "--check", "all")
    assert done.code == 2 and "Of 6 images checked, 1 have changed, such as 0/1.png" in done.err
    assert facebench.inspect(manifest, check="none").check is None


def test_a_pack_with_few_digests_says_what_it_cannot_know_and_notices_a_cut(monkeypatch):
    monkeypatch.setattr("facebench.align.treatment.DIGESTED_SAMPLE", 2)
    monkeypatch.setattr("facebench.inspection.check.SAMPLE", 1)
    manifest = facebench.prepare(write_rec("pack", plain_records()))
    result = facebench.inspect(manifest, check="all")
    assert (result.check.images, result.check.unchanged, result.notes) == (6, 2, [])
    os.utime("pack/train.rec", (2e9, 2e9))
    assert "may go unseen" in facebench.inspect(manifest).notes[0]
    write("pack/train.rec", Path("pack/train.rec").read_bytes()[:-9])
    with pytest.raises(FacebenchError, match="have changed, such as 2/0"):
        facebench.inspect(manifest)


@pytest.mark.parametrize("place", ["disk/renamed", "disk/renamed/train.rec"])
def test_a_moved_pack_is_named_and_found_again(place):
    first = facebench.prepare(write_rec("pack", plain_records()))
    split = facebench.split(first, test_identities=0)
    Path("disk").mkdir()
    Path("pack").rename("disk/renamed")
    for command in (facebench.inspect, facebench.train):
        with pytest.raises(FacebenchError, match=r"pack/train\.rec.*--moved-to PLACE"):
            command(first)
    result = facebench.inspect(first, moved_to=place)
    assert (result.content_hash, result.edited) == (first.content_hash, False) and content_of(
        first
    ) == CONTENT
    assert facebench.split(first, test_identities=0).content_hash == split.content_hash
    assert facebench.inspect(split).check.unchanged == 4


def test_one_of_two_merged_sources_can_move_but_not_to_other_images():
    merged = facebench.prepare([write_files("a"), write_files("b")], "m.parquet", aligned=True)
    shutil.move("b", "c")
    write_files("wrong", {key: data[:-1] + b"!" for key, data in FILES.items()})
    before = Path("m.parquet").read_bytes()
    for place, message in [
        ("wrong", "not hold the same images"),
        ("nowhere", "does not exist"),
    ]:
        with pytest.raises(FacebenchError, match=message):
            facebench.inspect(merged, moved_to=place)
    assert Path("m.parquet").read_bytes() == before
    facebench.inspect(merged, moved_to="c", check="all")
    assert sorted({file[0] for file in pd.read_parquet(merged).file}) == ["a", "c"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_shows_head_and_tail_and_keeps_names_as_text():
    name = '<script>alert("x")&amp;'
    files = {
        f"{name if n == 29 else n}/{i}.png": picture(100 * n + i)
        for n in range(30)
        for i in range(1 + n // 3)
    }
    manifest = facebench.prepare(write_files("set", files), aligned=True)
    facebench.inspect(manifest, html="page.html")
    page = Page("page.html")
    assert name in page.text and "script" not in page.tags and "embeds pictures of faces" in page.text
    plot, *faces = page.sources
    assert plot.startswith("data:image/svg+xml") and all(face.startswith("data:image/jpeg") for face in faces)
    for face, key in ((faces[0], "27/0.png"), (faces[-1], "2/0.png")):
        assert (
            np.abs(pixels(base64.b64decode(face.split(",")[1])).astype(int) - pixels(files[key])).mean() < 5
        )
    facebench.inspect(manifest, html="page.html")
    with pytest.raises(FacebenchError, match="not a facebench page"):
        facebench.inspect(manifest, html=write("notes.html", "mine"))
