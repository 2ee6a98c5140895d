"""Noticing, on a small sample, that an ONNX model is being given the wrong input scaling."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.embed.onnx_model import PREPROCESSING, OnnxModel
from facebench.manifest.identities import number_identities
from facebench.protocols.search import unit_vectors

SAMPLE_PEOPLE = 48
MIN_PEOPLE = 16
# The gain in separation that counts, as a share of its value and in standard errors.
MIN_GAIN = 0.05
MIN_STANDARD_ERRORS = 4.0


def better_preprocessing(model: OnnxModel, rows: pa.Table, folder: Path) -> str | None:
    """A preprocessing that tells the people in `rows` apart clearly better than the model's does, if any."""
    labels = number_identities(rows)[1]
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    starts = starts[sizes >= 2]
    if len(starts) < MIN_PEOPLE:
        return None
    starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), SAMPLE_PEOPLE)).astype(int)]
    sample = rows.take(order[np.r_[starts, starts + 1]])
    separations = {n: _separation(model.with_preprocessing(n).embed(sample, folder)) for n in PREPROCESSING}
    best = max(separations, key=lambda name: separations[name].mean())
    gain = separations[best] - separations[model.preprocess]
    clear = gain.mean() > MIN_STANDARD_ERRORS * gain.std() / np.sqrt(len(gain))
    return best if clear and gain.mean() > MIN_GAIN * separations[best].mean() else None


def _separation(embeddings: np.ndarray) -> np.ndarray:
    """For each person, how many impostor deviations their two images score above the impostors' mean."""
    first, second = np.split(unit_vectors(np.nan_to_num(embeddings, posinf=0, neginf=0)), 2)
    scores = first @ second.T
    impostors = scores[~np.eye(len(scores), dtype=bool)]
    return np.asarray((scores.diagonal() - impostors.mean()) / (impostors.std() + 1e-9))
