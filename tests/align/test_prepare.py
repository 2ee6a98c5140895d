import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from insightface.utils.face_align import norm_crop
from PIL import Image

import facebench
from facebench import FacebenchError
from tests.builders import crops_of, save_noise, start_and_wait, toy_detector


def snapshot(folder="."):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def test_crops_are_insightfaces_crops_in_rgb(drawn):
    crops = crops_of(drawn.manifest)
    for key, *values in (line.split() for line in drawn.landmarks.read_text().splitlines()[::40]):
        expected = norm_crop(np.array(Image.open(drawn.faces / key)), np.array(values, float).reshape(5, 2))
        assert np.abs(crops[key].astype(int) - expected).mean() < 2  # JPEG's loss


def test_bad_images_become_dropped_rows_that_the_summary_counts(cli):
    Path("faces/ann").mkdir(parents=True)
    Image.new("RGB", (90, 120), "red").save("faces/ann/face.png")
    Image.new("RGB", (90, 120), "white").save("faces/ann/blank.png")
    Image.new("RGB", (1, 900), "white").save("faces/ann/sliver.png")
    Image.new("RGB", (90, 120), "red").save("faces/stray.png")
    Path("faces/ann/text.jpg").write_text("not an image")
    Path("faces/ann/link.jpg").symlink_to("nowhere")
    done = cli("prepare", "faces", "--detector", toy_detector("det.onnx"), "-o", "m.parquet")
    assert pd.read_parquet("m.parquet").set_index("key").dropped.fillna("kept").to_dict() == {
        "ann/blank.png": "no face",
        "ann/face.png": "kept",
        "ann/link.jpg": "unreadable",
        "ann/sliver.png": "no face",
        "ann/text.jpg": "unreadable",
        "stray.png": "no identity folder",
    }
    assert "Kept 1 of 6" in done.out and "Dropped 2: no face" in done.out


def test_missing_and_impossible_landmarks_are_dropped(drawn):
    lines = drawn.landmarks.read_text().splitlines()
    keys = [line.split()[0] for line in lines]
    far_away = [keys[1], *(str(float(value) + 900) for value in lines[1].split()[1:])]
    Path("l.txt").write_text("\n".join([keys[0] + "\t5" * 10, "\t".join(far_away), *lines[3:]]))
    result = facebench.prepare(drawn.faces, "m.parquet", landmarks="l.txt")
    assert result.dropped == {"bad landmarks": 2, "no landmarks": 1}


@pytest.mark.parametrize("order", [[0, 1, 3, 5, 7, 9, 2, 4, 6, 8, 10], [0, 3, 4, 1, 2, 5, 6, 9, 10, 7, 8]])
def test_landmarks_in_another_order_are_refused(drawn, order):
    rows = [line.split() for line in drawn.landmarks.read_text().splitlines()]
    Path("l.txt").write_text("\n".join(" ".join(row[i] for i in order) for row in rows))
    with pytest.raises(FacebenchError, match="do not form faces"):
        facebench.prepare(drawn.faces, "m.parquet", landmarks="l.txt")


def test_aligned_images_are_pointed_at_and_others_never_resized():
    save_noise("faces/a/big.png", (250, 250))
    with pytest.raises(FacebenchError, match="leave out --aligned"):
        facebench.prepare("faces", "out/m.parquet", aligned=True)
    assert not list(Path("out").glob("*"))
    save_noise("faces/a/crop.png")
    assert facebench.prepare("faces", "out/m.parquet", aligned=True).dropped == {"not 112×112": 1}
    assert pd.read_parquet("out/m.parquet").file.dropna().tolist() == ["../faces/a/crop.png"]
    assert list(Path("out").iterdir()) == [Path("out/m.parquet")]


def test_only_takes_the_listed_people(drawn):
    Path("people.txt").write_text("2\nsynthetic_0003\t9\nsynthetic_0007\t9\n")
    facebench.prepare(drawn.faces, landmarks=drawn.landmarks, only="people.txt")
    assert set(pd.read_parquet("data_manifests/faces.parquet").identity) == {
        "synthetic_0003",
        "synthetic_0007",
    }


def test_repeating_does_nothing_and_a_changed_source_is_followed(drawn):
    shutil.copytree(drawn.faces, "faces")
    first = facebench.prepare("faces", "m.parquet", landmarks=drawn.landmarks, workers=1)
    assert first.content_hash == pd.read_parquet(drawn.manifest).attrs["facebench"]["content_hash"]
    facebench.split("m.parquet", "split.parquet")
    before, split_crops = snapshot(), crops_of("split.parquet")
    assert facebench.prepare("faces", "m.parquet", landmarks=drawn.landmarks).up_to_date
    assert snapshot() == before

    shutil.rmtree("faces/synthetic_0000")
    assert facebench.prepare("faces", "m.parquet", landmarks=drawn.landmarks).identities == 39
    assert all(np.array_equal(crop, split_crops[key]) for key, crop in crops_of("split.parquet").items())


def test_a_damaged_pack_is_made_again(drawn):
    facebench.prepare(drawn.faces, "m.parquet", landmarks=drawn.landmarks)
    pack = next(Path("m.crops").glob("*.pack"))
    whole = pack.read_bytes()
    pack.write_bytes(whole[:900] + b"rot" + whole[903:])
    facebench.prepare(drawn.faces, "m.parquet", landmarks=drawn.landmarks)
    assert pack.read_bytes() == whole


def test_nothing_else_is_overwritten_unasked(drawn):
    Path("m.parquet").write_text("my notes")
    with pytest.raises(FacebenchError, match="--overwrite"):
        facebench.prepare(drawn.faces, "m.parquet", landmarks=drawn.landmarks)
    assert Path("m.parquet").read_text() == "my notes"
    facebench.prepare(drawn.faces, "m.parquet", landmarks=drawn.landmarks, overwrite=True)
    with pytest.raises(FacebenchError, match="other options"):
        facebench.prepare(drawn.faces, "m.parquet", aligned=True)


def test_a_killed_run_carries_on_and_leaves_no_worker():
    Path("faces/0").mkdir(parents=True)
    for n in range(40):
        Image.new("RGB", (64, 64), "white" if n else "red").save(f"faces/0/{n}.png")
    for n in range(1, 12):
        shutil.copytree("faces/0", f"faces/{n}")
    options = {"detector": toy_detector("det.onnx", (128, 128)), "workers": 2}
    arguments = ["prepare", "faces", "-o", "m.parquet", "--detector", "det.onnx", "--workers", 2]
    process = start_and_wait(arguments, lambda: list(Path().glob("m.crops/*.pack")))
    process.kill()
    process.communicate(timeout=20)  # returns only once the workers, which share its pipes, have gone
    finished = {path: time for path, time in snapshot("m.crops").items() if path.suffix == ".pack"}
    assert not Path("m.parquet").exists()

    resumed = facebench.prepare("faces", "m.parquet", **options)
    assert finished.items() < snapshot("m.crops").items()
    assert resumed.content_hash == facebench.prepare("faces", "whole.parquet", **options).content_hash


@pytest.mark.parametrize("zoom", [1, 2, 6])
def test_a_large_phone_photo_gives_the_crop_that_its_full_pixels_would(shared, zoom):
    face = Image.open(shared.lfw / "images/Aaron_Eckhart/Aaron_Eckhart_0001.jpg").resize((250 * zoom,) * 2)
    photo = Image.new("RGB", (2800, 2000), "grey")
    photo.paste(face, (1400 - 125 * zoom, 1000 - 125 * zoom))
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("faces/a").mkdir(parents=True)
    photo.rotate(90, expand=True).save("faces/a/turned.JPG", exif=exif, quality=98)
    photo.save("faces/a/plain.png", compress_level=1)
    manifest = facebench.prepare("faces", detector=shared.detector).manifest
    for points, crop in zip(pd.read_parquet(manifest).landmarks, crops_of(manifest).values(), strict=True):
        assert np.abs(crop.astype(int) - norm_crop(np.array(photo), points.reshape(5, 2))).mean() < 2
