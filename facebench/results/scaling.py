"""Noticing, on a small sample, that a foreign model is being given the wrong input scaling."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.embed.model import PREPROCESSING
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.manifest.images import ImageReader
from facebench.runtime.ordering import evenly
from facebench.runtime.progress import note
from facebench.scoring.vectors import unit_vectors

SAMPLE_PEOPLE = 48
MIN_PEOPLE = 16
# Another scaling is better if it gains this many standard errors, and far better if it gains this share.
MIN_STANDARD_ERRORS = 4.0
LARGE_GAIN = 0.25


def check_scaling(
    model: Network, tests: Sequence[tuple[pa.Table, Path, np.ndarray]], *, stated: bool
) -> list[str]:
    """Notes for the report. Nothing is switched, as that would be choosing by the test set.

    Each test is some rows, their folder, and their people.
    """
    rows, folder, mates = max(((*test[:2], _mates(test[2])) for test in tests), key=lambda test: len(test[2]))
    if len(mates) < MIN_PEOPLE:
        return []
    sample = rows.take(mates.T.ravel())
    model.settle_precision(ImageReader(sample, folder))
    separations = {
        n: _separation(model.with_preprocessing(n).embed(sample, folder, flip=False)) for n in PREPROCESSING
    }
    best = max(separations, key=lambda name: separations[name].mean())
    gain = separations[best] - separations[model.preprocess]
    if gain.mean() <= MIN_STANDARD_ERRORS * gain.std() / np.sqrt(len(gain)):
        return []
    finding = f"{model.path} tells a sample of faces apart better with --preprocess {best} than with"
    if not stated and gain.mean() > LARGE_GAIN * separations[best].mean():
        raise FacebenchError(f"{finding} the default, {model.preprocess}. Say which it takes.")
    note(f"Check --preprocess: {model.path} may take {best}.")  # at once, since embedding may take hours
    return [f"{finding} {model.preprocess}. Check which it takes: its scores may be too low."]


def _mates(people: np.ndarray) -> np.ndarray:
    """The first and the last image of some of the people."""
    order = np.argsort(people, kind="stable")
    names, starts, sizes = np.unique(people[order], return_index=True, return_counts=True)
    chosen = evenly(np.flatnonzero((sizes >= 2) & (names >= 0)), SAMPLE_PEOPLE)
    return order[np.c_[starts, starts + sizes - 1][chosen]]


def _separation(embeddings: np.ndarray) -> np.ndarray:
    """For each person, how many impostor deviations their two images score above the impostors' mean."""
    first, second = np.split(unit_vectors(np.nan_to_num(embeddings, posinf=0, neginf=0)), 2)
    scores = first @ second.T
    impostors = scores[~np.eye(len(scores), dtype=bool)]
    return np.asarray((scores.diagonal() - impostors.mean()) / (impostors.std() + 1e-9))
