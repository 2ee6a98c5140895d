"""Stand-ins for the benchmarks: generated lists with ready embeddings, and real lists with LFW's crops."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.builders import crops_of, save_embeddings, toy_recogniser


class Generated:
    real = None

    def __init__(self, cli):
        self.cli, self.rng = cli, np.random.default_rng(0)

    def make(self, person_of, flip=True):
        """Makes an image for each key, and gives their embeddings."""
        centres = defaultdict(lambda: self.rng.normal(size=12))
        vectors = {
            key: (centres[person] + self.rng.normal(0, 0.7, 12)) * self.rng.uniform(1, 3)
            for key, person in person_of.items()
        }
        self.arguments = [save_embeddings("e.parquet", vectors, list(vectors.values()))]
        return vectors

    def run(self, protocol, *options):
        return self.cli("report", *self.arguments, "--protocol", protocol, *options)

    def report(self, protocol, *options):
        done = self.run(protocol, *options, "--json")
        assert done.code == 0, done.err
        return done.json()

    def figures(self, protocol, *options):
        found = defaultdict(dict)
        for row in self.report(protocol, *options)["results"]:
            assert row["value"] is None or 0 <= row["low"] <= row["value"] <= row["high"] <= 1
            found[row["variant"]][row["metric"], row["far"]] = row["value"]
        return found

    def close(self, expected):
        return pytest.approx(expected, abs=1e-12)


class Real(Generated):
    def __init__(self, cli, lists, faces):
        super().__init__(cli)
        self.real, self.faces = lists, faces

    def make(self, person_of, flip=True):
        matrix, vectors = toy_recogniser("net.onnx").astype(float), {}
        numbers, used = (
            {person: n for n, person in enumerate(dict.fromkeys(person_of.values()))},
            defaultdict(int),
        )
        for key, person in person_of.items():
            faces = self.faces[numbers[person] % len(self.faces)]
            used[person] += 1
            crop = faces[used[person] % len(faces)].copy()
            crop[:4, :8] = self.rng.integers(0, 256, (4, 8, 3))  # so that a crop used twice does not tie
            (path := Path("images", key)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(crop).save(path, "BMP")
            pixels = crop.transpose(2, 0, 1) / 127.5 - 1
            vectors[key] = (pixels + flip * pixels[..., ::-1]).ravel() @ matrix
        assert (
            self.cli("prepare", "images", "--format", "unlabelled", "--aligned", "-o", "m.parquet").code == 0
        )
        self.arguments = ["net.onnx", "--on", "m.parquet", "--preprocess", "arcface"]
        return vectors

    def close(self, expected):
        return pytest.approx(expected, abs=5e-5)  # the model's fp32 may swap a few of 100,000 trials


@pytest.fixture(scope="session")
def lfw_people(lfw_manifest):
    people = defaultdict(list)
    for key, crop in crops_of(lfw_manifest).items():
        people[key.split("/")[0]].append(crop)
    return [crops for crops in people.values() if len(crops) >= 4]


@pytest.fixture
def generated(cli):
    return Generated(cli)


@pytest.fixture(params=["generated", "real"])
def world(request, cli):
    if request.param == "generated":
        yield Generated(cli)
        return
    yield Real(
        cli, request.getfixturevalue("shared").data / "protocols", request.getfixturevalue("lfw_people")
    )
    shutil.rmtree("images")
