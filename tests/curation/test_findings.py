import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter, ImageOps

import facebench
from facebench import FacebenchError
from tests.builders import toy_recogniser

COPY, CONTESTED, STRANGER = "duplicate", "duplicate under two identities", "not its identity"
SPLIT, MIXED, OVERLAP = "same person as another identity", "second person", "in a test set"


def test_clean_data_loses_nothing(people):
    people.crowd()
    assert people.curate() == people.listed() == {}


def test_exact_copies_need_no_model(people):
    people.crowd(3)
    people.copy("p0/0.jpg", "p0/again.jpg")
    people.copy("p1/0.jpg", "p2/theirs.jpg")
    assert people.curate(None) == {"p0/again.jpg": COPY, "p1/0.jpg": CONTESTED, "p2/theirs.jpg": CONTESTED}
    assert list(people.frame.loc["p0/again.jpg", ["finding_score", "clashed_with"]]) == [1, "p0/0.jpg"]
    assert "Without --model" in people.result.notes[0]


def test_one_of_each_picture_stays_however_it_was_saved(people):
    people.crowd()
    changes = [
        lambda image: image,
        ImageOps.mirror,
        lambda image: image.resize((70, 70)).resize((112, 112)),
        lambda image: image.rotate(3, Image.Resampling.BILINEAR, translate=(2, -1)),
        lambda image: image.convert("L").point(lambda grey: 30 + grey * 0.7),
    ]
    for number, change in enumerate(changes * 3):
        people.copy("p0/0.jpg", f"p0/0-{number}.jpg", change)
    people.add("p1/other.jpg")
    people.vectors["p1/other.jpg"] = people.vectors["p1/0.jpg"]  # the model cannot tell, but the pixels can
    dropped = people.curate()
    assert len(dropped) == 15 and all(key.startswith("p0/0") for key in dropped)
    assert not people.frame.clashed_with[list(dropped)].isin(list(dropped)).any()


def test_a_contested_picture_stays_with_the_identity_that_it_shows(people):
    people.crowd()
    people.copy("p5/0.jpg", "p1/theirs.jpg", ImageOps.mirror)
    people.add("ann/1.jpg")
    people.copy("ann/1.jpg", "bob/1.jpg")
    assert people.curate() == dict.fromkeys(["ann/1.jpg", "bob/1.jpg", "p1/theirs.jpg"], CONTESTED)


def test_a_copied_folder_and_a_misfiled_photo_lose_no_one(people):
    people.crowd()
    copies = {f"p0 - Copy/{n}.jpg": f"p0/{n}.jpg" for n in range(6)} | {"p1/misfiled.jpg": "ann/1.jpg"}
    people.add("ann/1.jpg")
    for key, source in copies.items():
        people.copy(source, key)
    assert people.curate() == dict.fromkeys(copies, CONTESTED)


def test_strangers_go_but_the_tail_has_the_benefit_of_the_doubt(people):
    people.crowd()
    for number in range(20):  # more than the identity's own, but they do not agree
        people.add(f"p0/s{number}.jpg", f"stranger {number}")
    for key in ("two/1.jpg", "three/1.jpg", "three/2.jpg"):
        people.add(key)
    people.add("two/s.jpg", "someone"), people.add("three/s.jpg", "someone else")
    dropped = people.curate()
    assert len(dropped) >= 19 and all(key.startswith("p0/s") for key in dropped)
    assert {"two/s.jpg": STRANGER, "three/s.jpg": STRANGER}.items() <= people.listed().items()
    lost = {name: group["images_lost"] for name, group in people.result.groups.items()}
    assert lost == {"head": len(dropped), "mid": 0, "tail": 0}
    assert people.curate(thresholds={"stranger": -1}) == {}


@pytest.mark.parametrize("noise", [1.6, 2.5, 100])
def test_a_weak_model_drops_no_good_image(people, noise):
    people.crowd(noise=noise)
    assert people.curate(split_identities="merge") == {} and people.result.merged == 0


def test_a_collapsed_model_drops_nothing(people):
    people.crowd()
    people.vectors = dict.fromkeys(people.vectors, np.ones(4))
    assert people.curate(split_identities="drop", mixed_identities="drop") == {}


def test_two_people_under_one_label(people):
    people.crowd()
    guests = [f"p3/guest{n}.jpg" for n in range(4)]
    for key in guests:
        people.add(key, "guest")
    assert people.curate() == {} and people.listed() == dict.fromkeys(guests, MIXED)
    assert people.curate(mixed_identities="drop") == dict.fromkeys(guests, MIXED)


def test_one_person_under_several_labels(people):
    people.crowd()
    aliases = [f"{name}/{n}.jpg" for name, count in (("alias", 4), ("pen name", 3)) for n in range(count)]
    for key in aliases:
        people.add(key, "p7", 0.4)
    assert people.curate() == {} and people.listed() == dict.fromkeys(aliases, SPLIT)
    assert people.curate(split_identities="drop") == dict.fromkeys(aliases, SPLIT)
    assert people.curate(split_identities="merge") == {} and people.result.merged == 2
    assert set(people.frame.identity[aliases]) == {"p7"}
    assert people.frame.merged_from.dropna().to_dict() == {key: key.split("/")[0] for key in aliases}


def test_identities_that_the_user_keeps_apart_are_not_joined_by_a_third(people):
    people.crowd()
    for key in (f"{name}/{n}.jpg" for name in ("r", "s") for n in range(3)):
        people.add(key, "p7", 0.4)
    decision = {"finding": SPLIT, "subject": "p7 = r", "action": "keep"}
    Path("d.json").write_text(json.dumps({"format_version": 1, "decisions": [decision]}))
    people.curate(split_identities="merge", decisions="d.json")
    assert people.frame.identity["r/0.jpg"] != people.frame.identity["p7/0.jpg"] and people.result.merged == 1


def test_merging_moves_val_rows_and_never_trains_a_test_person(people):
    people.crowd()
    for key, person in [
        (f"{name}/{n}.jpg", person) for name, person in (("r", "p7"), ("s", "p8")) for n in range(4)
    ]:
        people.add(key, person, 0.4)
    frame = pd.read_parquet(people.prepare())
    frame["role"] = np.select(
        [frame.identity == "p8", frame.key.str.endswith("0.jpg")], ["test", "val"], "train"
    )
    frame.to_parquet("roles.parquet")
    clean = pd.read_parquet(facebench.curate("roles.parquet", model="e.parquet", split_identities="merge"))
    assert set(clean.identity[clean.key.str.startswith("r/")]) == {"p7"}
    assert list(clean.key[clean.dropped.notna()]) == ["s/1.jpg", "s/2.jpg", "s/3.jpg"]


@pytest.mark.parametrize("unlabelled", ["faces", "test"])
def test_test_people_are_found_without_labels(people, unlabelled):
    people.crowd(30, 15)
    for key, person in [(f"t{p}/{n}.jpg", f"p{p + 20}") for p in range(15) for n in range(15)]:
        people.add(key, person, folder="test")
    people.prepare()
    ours, test = (
        facebench.prepare(
            name, f"{name}.parquet", aligned=True, format="unlabelled" if name == unlabelled else None
        )
        for name in ("faces", "test")
    )
    clean = pd.read_parquet(facebench.curate(ours, model="e.parquet", against=test))
    leaked = clean.key.str.match(r"p2\d/")
    assert clean.dropped[leaked].notna().all() and clean.dropped[~leaked].notna().mean() < 0.06


def test_test_people_are_found_by_face_and_not_by_name(people):
    people.crowd()
    for number in range(50):
        people.add(f"p{number}/test.jpg", {1: "p40", 2: "p41"}.get(number, f"other {number}"), folder="test")
    test = facebench.prepare("test", "test.parquet", aligned=True)
    dropped = {key for key, reason in people.curate(against=test).items() if reason == OVERLAP}
    assert dropped >= {f"p{person}/{n}.jpg" for person in (40, 41) for n in range(6)} and len(dropped) <= 18
    assert people.frame.clashed_with["p41/3.jpg"] == "p2/test.jpg"
    look_alikes = [note.split()[0] for note in people.result.notes]
    assert look_alikes == [str(len(dropped) // 6 - 2)] and "overlap test.parquet" in people.result.thresholds
    with pytest.raises(FacebenchError, match="give --model"):
        people.curate(None, against=test)

    people.crowd(noise=3)
    people.curate(against=test)
    assert any("may be left in" in note for note in people.result.notes)


def test_against_a_bin(people):
    people.crowd(40, 1)
    for number in range(39):
        people.add(f"q{number}/0.jpg", folder="test")
    images = [path.read_bytes() for path in [Path("faces/p9/0.jpg"), *sorted(Path("test").glob("*/*"))]]
    Path("test.bin").write_bytes(pickle.dumps((images, [False] * 20)))
    toy_recogniser("net.onnx")
    options = {"against": "test.bin", "preprocess": "arcface", "thresholds": {"overlap": 0.99}}
    assert people.curate("net.onnx", **options) == {"p9/0.jpg": OVERLAP}


def test_ready_embeddings_are_not_shared_by_different_images(people):
    people.crowd(3)
    people.add("p0/0.jpg", folder="test"), people.add("p1/0.jpg", folder="test")
    with pytest.raises(FacebenchError, match="same keys for different images"):
        people.curate(against=facebench.prepare("test", "test.parquet", aligned=True))


def test_a_sources_own_test_rows_stay_and_their_copies_leave_training(people):
    people.crowd()
    people.copy("p1/0.jpg", "p1/z.jpg")
    people.add("p2/z.jpg", "stranger")
    frame = pd.read_parquet(people.prepare())
    frame.assign(role=np.where(frame.key.str.endswith("z.jpg"), "test", "train")).to_parquet("roles.parquet")
    clean = pd.read_parquet(facebench.curate("roles.parquet", model="e.parquet"))
    assert list(clean.key[clean.dropped.notna()]) == ["p1/0.jpg"]


def test_poor_crops_and_small_identities(people):
    people.crowd()
    Image.open("faces/p1/0.jpg").filter(ImageFilter.GaussianBlur(4)).save("faces/p1/0.jpg", quality=90)
    Image.new("RGB", (112, 112), "grey").save("faces/p2/0.jpg")
    assert people.curate(None) == {"p2/0.jpg": "blank"} and people.frame.finding["p1/0.jpg"] == "blurred"
    limit = people.frame.sharpness.nsmallest(3)[1:].mean()
    expected = {f"p{person}/{n}.jpg": "too few images" for person in (1, 2) for n in range(6)}
    expected |= {"p1/0.jpg": "blurred", "p2/0.jpg": "blank"}
    assert people.curate(None, min_sharpness=limit, min_images=6) == expected
    with pytest.raises(FacebenchError, match="--min-size needs"):
        people.curate(None, min_size=40)


def test_face_size_is_in_the_photos_pixels(drawn):
    from facebench.align.template import TEMPLATE

    frame = pd.read_parquet(drawn.manifest).assign(face_score=0.9)
    frame["file"] = [str(drawn.folder / file) for file in frame.file]
    frame["file"] = "../" * len(Path.cwd().parts) + frame.file.str.lstrip("/")
    frame.at[0, "landmarks"], frame.loc[1, "face_score"] = (TEMPLATE / 4 + 9).ravel().astype("f4"), 0.4
    frame.to_parquet("m.parquet")
    clean = pd.read_parquet(facebench.curate("m.parquet", min_size=30, min_score=0.5))
    assert clean.dropped.dropna().to_dict() == {0: "small face", 1: "low detector score"}
    assert clean.face_size[0] == pytest.approx(28)
