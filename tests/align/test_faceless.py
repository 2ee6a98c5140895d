import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import facebench
from facebench import FacebenchError
from tests.builders import crops_of, toy_detector, toy_recogniser


@pytest.fixture
def options():
    """The toy detector sees a face in red, so a's second photo has none. Its middle square is blue."""
    for number, key in enumerate(["a/1", "a/2", "b/1", "b/2"]):
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), (255, 9 * number, 0)).save(f"photos/{key}.png")
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:, 100:300, 2], pixels[20:80, 10:70, 1] = 200, 150
    Image.fromarray(pixels).save("photos/a/2.png")
    return {"detector": toy_detector("det.onnx"), "overwrite": True}


def test_a_benchmark_can_be_scored_though_a_face_is_not_found(options):
    toy_recogniser("net.onnx")
    Path("pairs.txt").write_text("a/1.png a/2.png 1\na/1.png b/1.png 0\n")
    with pytest.raises(FacebenchError, match="--keep-faceless"):
        facebench.report("net.onnx", on=facebench.prepare("photos", **options), protocol="pairs=pairs.txt")
    kept = facebench.prepare("photos", keep_faceless=True, **options)
    assert np.abs(crops_of(kept.manifest)["a/2.png"] - np.array([0, 0, 200])).max() < 5
    notes = facebench.report("net.onnx", on=kept, protocol="pairs=pairs.txt").notes
    assert "pairs: 1 images in which no face was found are scored as plain crops." in notes


def test_a_box_is_what_is_cropped(options):
    box = {"x": 10, "y": 20, "width": 59, "height": 59}
    Path("photos/a/2.png.json").write_text(json.dumps({"bounding_box": box}))
    kept = facebench.prepare("photos", keep_faceless=True, **options)
    assert np.abs(crops_of(kept.manifest)["a/2.png"] - np.array([0, 150, 0])).max() < 5
