import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from insightface.model_zoo.scrfd import SCRFD
from PIL import Image

from facebench import FacebenchError
from facebench.align import weights
from facebench.align.detector import Face
from facebench.align.subject import find_subject
from facebench.align.template import TEMPLATE, fit_similarity, warp
from facebench.runtime import model_packs
from tests.builders import toy_detector, toy_recogniser, toy_yunet


def assert_equals_insightface(path, image, size):
    peer = SCRFD(str(path))
    boxes, landmarks = peer.detect(image[..., ::-1], input_size=(size, size))
    faces = weights.open_detector(path).detect(image, size)
    assert len(faces) == len(boxes) > 0
    assert np.allclose([[*face.box, face.score] for face in faces], boxes, atol=1e-2)
    assert np.allclose([face.landmarks for face in faces], landmarks, atol=1e-2)


@pytest.mark.parametrize(
    ("shape", "declared"), [((256, 256), "hw"), ((256, 128), "hw"), ((128, 256), (128, 128))]
)
def test_decoding_equals_insightfaces(shape, declared):
    image = np.random.default_rng(0).integers(0, 40, (*shape, 3), np.uint8)
    image[20:90, 30:110, 0] += 210
    assert_equals_insightface(toy_detector(Path("det.onnx"), declared), image, 128)


def assert_equals_opencv(path, image):
    peer = cv2.FaceDetectorYN.create(str(path), "", image.shape[1::-1], 0.5, 0.4)
    expected = peer.detect(np.ascontiguousarray(image[..., ::-1]))[1]
    faces = weights.open_detector(path).detect(image, max(image.shape))
    assert len(faces) == len(expected) > 0
    expected[:, 2:4] += expected[:, :2]
    assert np.allclose([[*f.box, *f.landmarks.flat, f.score] for f in faces], expected, atol=1e-2)


def test_yunets_decoding_equals_opencvs():
    image = np.random.default_rng(0).integers(0, 40, (96, 128, 3), np.uint8)
    image[32:64, 64:96, 0] += 210
    assert_equals_opencv(toy_yunet(Path("yunet.onnx")), image)


def test_yunet_equals_opencv_on_real_faces(shared):
    for path in sorted(shared.lfw.glob("images/*/*.jpg"))[::1000]:
        assert_equals_opencv(shared.yunet, np.array(Image.open(path).resize((256, 256))))


class Shortsighted:
    """Sees a face only if it spans 12 input pixels, and no more than 90% of the input."""

    sure_score = 0.6

    def __init__(self, *faces):
        self.faces = [Face(score, (x - r, y - r, x + r, y + r), TEMPLATE) for x, y, r, score in faces]
        self.passes = []

    def detect(self, image, size, margin=0.0):
        self.passes.append((size, margin > 0))
        zoom = size * (1 - 2 * margin) / len(image)
        return [face for face in self.faces if 12 <= (face.box[2] - face.box[0]) * zoom <= 0.9 * size]


@pytest.mark.parametrize(
    ("faces", "passes"),
    [
        ([(500, 500, 200, 0.9)], [(128, False)]),
        ([(500, 500, 490, 0.9)], [(128, False), (128, True)]),
        ([(500, 500, 90, 0.9)], [(128, False), (256, False)]),
        ([(500, 500, 15, 0.9)], [(128, False), (128, True), (256, False), (640, False)]),
        ([(500, 480, 150, 0.7), (820, 500, 180, 0.99)], [(128, False)]),
        ([(500, 480, 190, 0.7), (790, 500, 210, 0.99)], [(128, False), (256, False)]),
        ([(500, 500, 45, 0.7), (850, 800, 150, 0.99)], [(128, False), (256, False), (640, False)]),
    ],
    ids=["plain", "fills the frame", "small", "tiny", "bystander", "crowded", "bystander seen first"],
)
def test_the_subject_is_found_with_no_needless_pass(faces, passes):
    detector = Shortsighted(*faces)
    subject = find_subject(detector, np.zeros((1000, 1000, 3), np.uint8))
    assert (subject.face.box, subject.faces) == (detector.faces[0].box, len(faces))
    assert detector.passes == passes


def test_a_detector_is_found_by_file_folder_name_or_environment(monkeypatch):
    monkeypatch.setattr(model_packs, "INSIGHTFACE_ROOT", "home")
    pack = Path("home/models/buffalo_l")
    toy_recogniser(pack / "a_recogniser.onnx")
    expected = toy_detector(pack / "z.onnx")
    assert [weights.locate_detector(how) for how in (expected, pack, "buffalo_l", None)] == [expected] * 4
    monkeypatch.setenv("FACEBENCH_DETECTOR", str(toy_detector("other.onnx")))
    assert weights.locate_detector(None) == Path("other.onnx")


def test_a_packs_manifest_names_its_detector():
    toy_detector("pack/a.onnx")
    tasks = {"detection": {"file": toy_detector(Path("pack/b.onnx")).name}}
    document = {"manifest_version": 2, "model_id": "pack", "license": "MODEL.LICENSE", "tasks": tasks}
    Path("pack/manifest.json").write_text(json.dumps(document))
    assert weights.locate_detector("pack").name == "b.onnx"
    tasks["detection"]["sha256"] = "0" * 64
    Path("pack/manifest.json").write_text(json.dumps(document))
    with pytest.raises(FacebenchError, match="no usable model"):
        weights.locate_detector("pack")


def test_a_first_fetch_states_the_licence_and_a_failed_one_the_remedy(monkeypatch, capsys):
    def fetch(folder, name, root):
        print("insightface prints to stdout")
        if name != "buffalo_l":
            Path(root, folder, name).mkdir(parents=True)
            raise RuntimeError("cut off while unpacking")
        toy_detector(Path(root, folder, name, "det_10g.onnx"))

    monkeypatch.setattr(model_packs, "INSIGHTFACE_ROOT", "home")
    monkeypatch.setattr("insightface.utils.ensure_available", fetch)
    assert weights.locate_detector(None).name == "det_10g.onnx"
    out, err = capsys.readouterr()
    assert out == "" and "non-commercial" in err
    with pytest.raises(FacebenchError, match="pack folder or an ONNX file"):
        weights.locate_detector("bufalo")
    assert [path.name for path in Path("home/models").iterdir()] == ["buffalo_l"]


def test_other_files_are_not_detectors():
    toy_recogniser("net.onnx")
    Path("junk.onnx").write_text("junk")
    for name, message in [
        ("net.onnx", "not an SCRFD"),
        ("junk.onnx", "not a usable"),
        ("no.onnx", "not exist"),
    ]:
        with pytest.raises(FacebenchError, match=message):
            weights.locate_detector(name)


@pytest.fixture
def photos(shared):
    """Some LFW photos, with the landmarks that another project found in them."""
    lines = [line.split() for line in (shared.lfw / "landmarks.txt").read_text().splitlines()[::331]]
    return [
        (np.array(Image.open(shared.lfw / "images" / key)), np.array(values, float).reshape(5, 2))
        for key, *values in lines
    ]


def test_real_weights_give_insightfaces_faces(shared, photos):
    for image, _ in photos[:3]:
        assert_equals_insightface(shared.detector, image, 320)


def as_aligned_crop(image, points, other):
    matrix = fit_similarity(points)
    return warp(image, matrix), points @ matrix[:, :2].T + matrix[:, 2]


def as_frame_filler(image, points, other):
    return np.array(Image.fromarray(image[75:185, 75:175]).resize((800, 880))), (points - 75 + 0.5) * 8


def as_speck(image, points, other):
    return np.pad(image, ((500, 500), (800, 800), (0, 0))), points + np.array([800, 500])


def beside_a_clearer_face(image, points, other):
    blurred = np.array(Image.fromarray(image).resize((70, 70)).resize((250, 250)))
    return np.hstack([np.zeros_like(image)[:, :170], blurred, other[:, 40:210]]), points + np.array([170, 0])


@pytest.mark.parametrize("stage", [as_aligned_crop, as_frame_filler, as_speck, beside_a_clearer_face])
def test_real_faces_in_hard_frames(shared, photos, stage):
    detector, errors = weights.open_detector(shared.detector), []
    for image, points in photos:
        staged, truth = stage(image, points, photos[0][0])
        subject = find_subject(detector, staged)
        assert subject.faces >= (2 if stage is beside_a_clearer_face else 1)
        eye_distance = np.linalg.norm(truth[0] - truth[1])
        errors.append(np.linalg.norm(subject.face.landmarks - truth, axis=1).mean() / eye_distance)
    assert np.median(errors) < 0.1 and max(errors) < 0.35
