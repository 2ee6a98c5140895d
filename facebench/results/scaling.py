"""Noticing, on a small sample, that an ONNX model is being given the wrong input scaling."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.embed.model import Model
from facebench.embed.onnx_model import PREPROCESSING, OnnxModel
from facebench.errors import FacebenchError
from facebench.manifest.identities import number_identities
from facebench.protocols.search import unit_vectors
from facebench.runtime.progress import note

SAMPLE_PEOPLE = 48
MIN_PEOPLE = 16
# Another scaling is better if it gains this many standard errors, and far better if it gains this share.
MIN_STANDARD_ERRORS = 4.0
LARGE_GAIN = 0.25


def check_scaling(model: Model, rows: pa.Table, folder: Path, *, stated: bool) -> list[str]:
    """Notes for the report. Nothing is switched, as that would be choosing by the test set."""
    assert isinstance(model, OnnxModel)
    labels = number_identities(rows)[1]
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    starts = starts[sizes >= 2]
    if len(starts) < MIN_PEOPLE:
        return []
    starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), SAMPLE_PEOPLE)).astype(int)]
    sample = rows.take(order[np.r_[starts, starts + 1]])
    separations = {n: _separation(model.with_preprocessing(n).embed(sample, folder)) for n in PREPROCESSING}
    best = max(separations, key=lambda name: separations[name].mean())
    gain = separations[best] - separations[model.preprocess]
    if gain.mean() <= MIN_STANDARD_ERRORS * gain.std() / np.sqrt(len(gain)):
        return []
    finding = f"{model.path} tells a sample of faces apart better with --preprocess {best} than with"
    if not stated and gain.mean() > LARGE_GAIN * separations[best].mean():
        raise FacebenchError(f"{finding} the default, {model.preprocess}. Say which it takes.")
    warning = f"{finding} {model.preprocess}. Check which it takes: its scores may be too low."
    note(warning)
    return [warning]


def _separation(embeddings: np.ndarray) -> np.ndarray:
    """For each person, how many impostor deviations their two images score above the impostors' mean."""
    first, second = np.split(unit_vectors(np.nan_to_num(embeddings, posinf=0, neginf=0)), 2)
    scores = first @ second.T
    impostors = scores[~np.eye(len(scores), dtype=bool)]
    return np.asarray((scores.diagonal() - impostors.mean()) / (impostors.std() + 1e-9))
