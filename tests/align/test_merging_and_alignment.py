import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import facebench
from facebench import FacebenchError
from tests.builders import crops_of, toy_detector, toy_recogniser
from tests.datasets import (
    CONTENT,
    IMAGES,
    content_of,
    picture,
    plain_records,
    write,
    write_files,
    write_hf,
    write_rec,
    write_zip,
)


def test_two_sources_with_the_same_labels_are_different_people(cli):
    (
        write_rec("casia", plain_records()),
        write_rec("old/casia", plain_records()),
        write_hf("hf.parquet", name=range(6)),
    )
    write("casia/names.txt", "a\nb\nc\n")
    assert (
        cli("prepare", "casia/train.rec", "old/casia", "hf.parquet", "-o", "m.parquet", "--json").json()[
            "identities"
        ]
        == 9
    )
    frame = pd.read_parquet("m.parquet")
    assert frame.key.is_unique and frame.groupby("identity").source.nunique().max() == 1
    assert frame.groupby("source").size().tolist() == [6, 6, 6]
    assert sorted((identity[-1], crop) for identity, crop in content_of("m.parquet")) == sorted(CONTENT * 3)


def test_numbered_archives_are_not_taken_for_shards():
    assert facebench.prepare([write_zip("set1.zip"), write_zip("set2.zip")], aligned=True).identities == 6


def test_photos_are_aligned_while_a_pack_beside_them_is_left_alone(drawn):
    write_files("photos", {f"{n}/1.png": picture(n, (200, 200)) for n in range(30)})
    pack = write_rec("pack", plain_records())
    frame = pd.read_parquet(
        facebench.prepare([pack, "photos", drawn.manifest], "m.parquet", detector=toy_detector("d.onnx"))
    )
    files = frame.dropna(subset="file").groupby("source").file.first()
    assert (
        files["pack"] == "pack/train.rec"
        and files["photos"].startswith("m.crops/")
        and "all.crops" in files["all"]
    )


def test_a_source_without_roles_trains_beside_one_with_roles():
    write_hf("hf/train.parquet", range(5)), write_hf("hf/test.parquet", [5])
    assert facebench.prepare(["hf", write_rec("pack", plain_records())]).roles == {"train": 11, "test": 1}


def test_a_model_is_scored_only_on_crops_of_its_own_template(drawn, trained):
    facebench.export(drawn.manifest, "crops")
    other = facebench.prepare("crops", "other.parquet", alignment="sphereface-112")
    photos = facebench.prepare(drawn.faces, "photos.parquet", alignment="none")
    toy_recogniser("net.onnx")
    for model in (trained, "net.onnx"):
        with pytest.raises(FacebenchError, match=r"holds sphereface-112 crops, and .* takes arcface-112"):
            facebench.report(model, on=other)
        with pytest.raises(FacebenchError, match="not aligned crops"):
            facebench.report(model, on=photos)
    with pytest.raises(FacebenchError, match="must share an alignment"):
        facebench.prepare([other, drawn.manifest])
    run = facebench.train(facebench.split(other), steps=1)
    assert facebench.report(run).results
    with pytest.raises(FacebenchError, match="takes sphereface-112"):
        facebench.report(run, on=drawn.manifest)


def test_photos_can_be_split_first_and_only_the_chosen_aligned(drawn):
    photos = facebench.prepare(drawn.faces, "photos.parquet", alignment="none")
    split = facebench.split(photos, uniform_frac="1/4", per_identity=5)
    aligned = facebench.prepare(split, "aligned.parquet", landmarks=drawn.landmarks)
    assert [step["command"] for step in facebench.inspect(aligned).lineage] == ["prepare", "split", "prepare"]
    assert aligned.content_hash == pd.read_parquet(drawn.split).attrs["facebench"]["content_hash"]


def test_copies_in_a_pack_without_digests_never_cross_a_split_or_pass_as_a_test(monkeypatch):
    monkeypatch.setattr("facebench.align.treatment.DIGESTED_SAMPLE", 1)
    images = [picture(n) for n in range(40)]
    images[5], images[9] = images[4], images[30]
    whole = facebench.prepare(write_rec("pack", plain_records([n // 4 for n in range(40)], images)))
    assert pd.read_parquet(whole).digest.count() == 1
    split = facebench.split(whole, test_identities=8)
    assert split.copies_left_out == 3 and pd.read_parquet(split).digest.is_unique

    run = facebench.train(whole, steps=1)
    shutil.rmtree("pack")
    seen = write_files(
        "test", {f"{n // 3}/{n}.png": images[30 + n] if n < 2 else picture(99 + n) for n in range(9)}
    )
    assert facebench.report(run, on=facebench.prepare(seen, aligned=True)).results[0]["overlap_left_out"] == 2


def test_another_detector_needs_overwrite_only_where_one_was_used():
    write_files("photos", {f"{n}/1.png": IMAGES[n] for n in range(6)})
    first, second = toy_detector("a.onnx"), toy_detector("b.onnx", (128, 128))
    facebench.prepare(write_rec("pack", plain_records()), detector=first)
    assert facebench.prepare("pack", detector=second).up_to_date
    facebench.prepare("photos", detector=first)
    with pytest.raises(FacebenchError, match=r"other options \(detector"):
        facebench.prepare("photos", detector=second)
    assert Path("data_manifests/photos.parquet").exists()


def packed(images):
    encoded = []
    for image in images:
        image.resize((112, 112)).save(data := io.BytesIO(), "JPEG")
        encoded.append(data.getvalue())
    return write_rec("pack", plain_records([n // 5 for n in range(len(encoded))], encoded))


def test_crops_with_their_eyes_elsewhere_are_asked_about(drawn):
    crops = [Image.fromarray(crop) for crop in list(crops_of(drawn.manifest).values())[::4]]
    assert facebench.prepare(packed(crops), "a.parquet").alignment == "arcface-112"
    with pytest.raises(FacebenchError, match="eyes are not where"):
        facebench.prepare(packed(crop.crop((10, 24, 102, 112)) for crop in crops))
    assert facebench.prepare("pack", aligned=True).kept == len(crops)


@pytest.mark.parametrize("box", [(0, 0, 250, 250), (70, 70, 180, 190)])
def test_real_photos_that_were_only_resized_are_asked_about(shared, box):
    photos = sorted(shared.lfw.glob("images/*/*.jpg"))[7::130]
    with pytest.raises(FacebenchError, match="eyes are not where"):
        facebench.prepare(packed(Image.open(path).crop(box) for path in photos))
