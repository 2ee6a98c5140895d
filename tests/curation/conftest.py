import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import facebench
from tests.builders import save_embeddings

DIM = 128


class People:
    """Pictures of random texture, with ready embeddings that say who is in them."""

    def __init__(self):
        self.rng, self.vectors, self.centres = np.random.default_rng(0), {}, {}

    def add(self, key, person=None, noise=0.6, folder="faces"):
        person = person or key.split("/")[0]
        centre = self.centres.setdefault(person, self.rng.normal(size=DIM))
        self.vectors[key] = centre + noise * self.rng.lognormal(0, 0.15) * self.rng.normal(size=DIM)
        texture = Image.fromarray(self.rng.integers(0, 256, (22, 22, 3), np.uint8))
        Path(folder, key).parent.mkdir(parents=True, exist_ok=True)
        texture.resize((112, 112), Image.Resampling.BICUBIC).save(Path(folder, key), quality=90)

    def crowd(self, count=60, size=6, noise=0.6):
        for person in range(count):
            for image in range(size):
                self.add(f"p{person}/{image}.jpg", noise=noise)

    def copy(self, source, key, change=None):
        data = Path("faces", source).read_bytes()
        Path("faces", key).parent.mkdir(exist_ok=True)
        Path("faces", key).write_bytes(data)
        self.vectors[key] = self.vectors[source]
        if change:
            change(Image.open(io.BytesIO(data))).save(Path("faces", key), quality=50)
            self.vectors[key] = self.vectors[source] + 0.2 * self.rng.normal(size=DIM)

    def prepare(self):
        save_embeddings("e.parquet", self.vectors, list(self.vectors.values()))
        return facebench.prepare("faces", "all.parquet", aligned=True)

    def curate(self, model="e.parquet", **options):
        self.result = facebench.curate(
            self.prepare(), "clean.parquet", model=model, overwrite=True, **options
        )
        self.frame = pd.read_parquet("clean.parquet").set_index("key")
        return self.frame.dropped.dropna().to_dict()

    def listed(self):
        found = self.frame[self.frame.dropped.isna()].finding.dropna()
        return found[found != "blurred"].to_dict()


@pytest.fixture
def people():
    return People()
