import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import facebench
from facebench import FacebenchError
from facebench.align.template import TEMPLATE
from tests.builders import crops_of, toy_detector
from tests.datasets import listed_rows, picture, pixels, write, write_files, write_tar

DISTRACTORS = [f"FlickrFinal2/{n}75/{n}7531198@N00/41746_{face}.jpg" for n in (3, 4) for face in range(2)]


def box_file(x, y, width, height, **more):
    return json.dumps({"bounding_box": {"x": x, "y": y, "width": width, "height": height}, **more})


@pytest.mark.parametrize(
    ("names", "identities"),
    [
        (
            ["ids_0/469/46976970@N00_identity_8/2_0.jpg", "ids_1/5/5@N01_identity_8/2_0.jpg"],
            ["46976970@N00_identity_8", "5@N01_identity_8"],
        ),
        (["CASIA-WebFace/0000045/001.jpg", "CASIA-WebFace/0000099/001.jpg"], ["0000045", "0000099"]),
        (["actors/Al B/Al B_1.png", "actresses/Di C/Di C_2.jpeg"], ["Al B", "Di C"]),
        (["0/0_0_0000000/0_0.jpg", "1/1_0_0000007/0_0.jpg"], ["0_0_0000000", "1_0_0000007"]),
        ([*DISTRACTORS, "facescrub_images/Al_B/Al_B_1.png"], [None] * 4 + ["Al_B"]),
    ],
)
def test_published_layouts_need_no_options(names, identities):
    rows = listed_rows(write_files("set", dict.fromkeys(names, b"x")))
    assert [(row["identity"], row["dropped"]) for row in rows] == [(name, None) for name in identities]


def test_distractors_are_kept_under_the_names_of_the_lists_but_never_trained_or_split(trained):
    write_files("mf", {name: picture(n) for n, name in enumerate(DISTRACTORS)})
    result = facebench.prepare("mf", aligned=True)
    assert (result.kept, result.identities) == (4, 0)
    assert pd.read_parquet(result).key[0] == "375/37531198@N00/41746_0.jpg"
    for command in (
        facebench.split,
        facebench.train,
        lambda manifest: facebench.report(trained, on=manifest),
    ):
        with pytest.raises(FacebenchError, match=r"no identities.*MF2"):
            command(result)
    pd.read_parquet(result)[:3].to_parquet("data_manifests/fewer.parquet")
    assert facebench.inspect("data_manifests/fewer.parquet").unlabelled == 3


def test_mf2_goes_from_its_archives_to_the_three_splits():
    counts = [3 + 60 // (n + 2) for n in range(60)]
    for part in range(2):
        files = {
            f"identities_{part}/{n // 3}@N00_identity_{n % 3}/{photo}_0.jpg": picture(
                100 * n + photo, kind="JPEG"
            )
            for n in range(part, 60, 2)
            for photo in range(counts[n])
        }
        write_tar(f"mf2/identities_{part}.tar.gz", files)
    whole = facebench.prepare("mf2", aligned=True)
    assert (whole.identities, whole.kept) == (60, sum(counts))
    splits = [facebench.split(whole, uniform_frac=fraction) for fraction in ("1/4", "1/2", 1)]
    assert splits[0].imbalance.gini > splits[1].imbalance.gini > splits[2].imbalance.gini == 0


def test_without_a_face_in_the_box_three_points_align_it_or_it_is_dropped():
    image = Image.new("RGB", (300, 300), "white")
    image.paste(Image.open(io.BytesIO(picture(0))).convert("L"), (100, 50))
    image.save(data := io.BytesIO(), "PNG")
    points = {
        name: {"x": x + 100, "y": y + 50} for name, (x, y) in zip("102", TEMPLATE.tolist(), strict=False)
    }
    sidecars = [
        box_file(110, 60, 90, 90, landmarks=points),
        box_file(110, 60, 90, 90),
        "{cut",
        box_file(0, 0, -1, 1),
    ]
    for n, sidecar in enumerate(sidecars):
        write(f"set/a/{n}.png", data.getvalue()), write(f"set/a/{n}.png.json", sidecar)
    result = facebench.prepare("set", detector=toy_detector("det.onnx"))
    assert result.dropped == {"bad box file": 2, "no face in its box": 1}
    assert (
        np.abs(crops_of(result)["a/0.png"].astype(int) - pixels(data.getvalue())[50:162, 100:212]).mean() < 1
    )


@pytest.mark.parametrize("detector", ["detector", "yunet"])
def test_the_box_picks_the_face_and_not_the_larger_one_in_the_centre(shared, detector):
    lines = dict(line.split(maxsplit=1) for line in (shared.lfw / "landmarks.txt").read_text().splitlines())
    centre, *others = list(lines)[::1000]
    expected = []
    for n, key in enumerate(others):
        photo = Image.new("RGB", (1200, 700), "grey")
        photo.paste(Image.open(shared.lfw / "images" / centre).resize((600, 600)), (300, 50))
        photo.paste(Image.open(shared.lfw / "images" / key), (930, 20))
        write(f"set/p{n:02d}/1.jpg.json", box_file(930 + 70, 20 + 70, 110, 120))
        photo.save(f"set/p{n:02d}/1.jpg", quality=95)
        expected.append(np.array(lines[key].split(), float).reshape(5, 2) + np.array([930, 20]))
    crops = facebench.prepare("set", detector=getattr(shared, detector))
    assert facebench.prepare(crops, "again.parquet", realign=True, detector=shared.detector).dropped == {}
    frame = pd.read_parquet(crops)
    assert np.linalg.norm(np.stack(frame.landmarks).reshape(-1, 5, 2) - expected, axis=2).mean(1).max() < 8
