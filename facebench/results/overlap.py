"""Marking the test images that a run was trained on."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.digests import digests_of
from facebench.manifest.schema import with_columns
from facebench.manifest.store import Manifest
from facebench.protocols.base import TRAINED_ON


def mark_trained_images(test: Manifest, trainings: Sequence[Manifest]) -> Manifest:
    """Adds the column TRAINED_ON."""
    trained = same_images(test, [(manifest.training_rows(), manifest) for manifest in trainings])
    return dataclasses.replace(test, table=test.table.append_column(TRAINED_ON, pa.array(trained)))


def same_images(test: Manifest, others: Sequence[tuple[pa.Table, Manifest]]) -> np.ndarray:
    """Which rows of `test` are among those rows of other manifests: by their bytes, as photos or as crops."""
    found = np.zeros(len(test.table), bool)
    if digest_lists := [
        digests for rows, manifest in others if len(rows) for digests in _digests(rows, manifest)
    ]:
        known = pa.concat_arrays(digest_lists).drop_null()
        kept = test.table["dropped"].is_null().to_numpy()
        for digests in _digests(test.kept(), test):
            # The test is the smaller side, so it is the one that goes into a hash table.
            seen = known.filter(pc.is_in(known, digests.drop_null()))
            found[kept] |= pc.is_in(digests, seen).to_numpy(zero_copy_only=False)
    return found


def count_trained_identities(marked: Manifest, rows: pa.Table) -> int:
    """How many of the people in `rows` have an image, anywhere in the manifest, that was trained on."""
    trained = marked.table["identity"].filter(marked.table[TRAINED_ON]).combine_chunks()
    return int(pc.is_in(pc.unique(rows["identity"]), trained).true_count)


def _digests(rows: pa.Table, manifest: Manifest) -> tuple[pa.Array, pa.Array]:
    """Of the crops and of their photos. A crop that was never copied is its own photo."""
    photos = rows["source_digest"].combine_chunks()
    either = with_columns(rows, digest=pc.coalesce(rows["digest"], photos))
    return digests_of(either, manifest.folder), photos
