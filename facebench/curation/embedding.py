"""Opening the tests, and embedding them and the manifest with the user's model."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from facebench.curation.faces import Faces
from facebench.curation.ledger import Ledger
from facebench.curation.people import People, people_of_test
from facebench.embed.model import Model
from facebench.embed.network import Network
from facebench.errors import FacebenchError
from facebench.manifest.schema import take_rows
from facebench.manifest.store import Manifest, read_manifest
from facebench.results.scaling import check_scaling
from facebench.results.shelf import prepared
from facebench.sources.lists import check_list


def open_test(path: Path, curated: Manifest) -> Manifest:
    """Its `test` rows if it has any, as `report` would score; else all that are kept."""
    if path.suffix.lower() == ".bin":
        manifest = prepared(check_list(path), format="bin", aligned=True)
        manifest = dataclasses.replace(manifest, path=manifest.path.with_name(path.name))
    elif path.resolve() == curated.path.resolve():
        if not len((manifest := curated).kept("test")):
            raise FacebenchError(
                f"{path} has no test rows to check its other rows against. Name another test."
            )
    else:
        manifest = read_manifest(path)
    rows = manifest.kept("test")
    return dataclasses.replace(manifest, table=rows if len(rows) else manifest.kept())


def check_suits(model: Model, manifest: Manifest, tests: list[Manifest]) -> None:
    for one in (manifest, *tests):
        if model.alignment is not None:
            one.require_crops(model.alignment, str(model.path))
        elif one is not manifest:
            lengths = manifest.table["length"].take(
                pc.index_in(one.table["key"], manifest.table["key"].combine_chunks())
            )
            if pc.any(pc.not_equal(lengths, one.table["length"])).as_py():
                raise FacebenchError(
                    f"{manifest.path} and {one.path} use the same keys for different images, so ready "
                    "embeddings cannot serve both. Give the network itself as --model."
                )


def embed_manifest(model: Model, ledger: Ledger, scaling_stated: bool) -> Faces:
    rows = np.flatnonzero(ledger.alive)
    table, folder = take_rows(ledger.table, rows), ledger.manifest.folder
    if isinstance(model, Network) and model.foreign:
        ledger.notes += check_scaling(model, [(table, folder, ledger.labels[rows])], stated=scaling_stated)
    if model.trained_on:
        ledger.notes.append(
            f"{model.path} may have learned wrong labels by heart, if it was trained on these."
        )
    return Faces(_floats(model.finite_embeddings(table, folder)), rows, ledger.labels)


def embed_test(model: Model, test: Manifest) -> People:
    rows, people = np.arange(len(test.table)), people_of_test(test)
    return People(
        Faces(_floats(model.finite_embeddings(test.table, test.folder)), rows, people), rows, people
    )


def _floats(embeddings: np.ndarray) -> np.ndarray:
    return embeddings.astype(np.promote_types(embeddings.dtype, np.float32), copy=False)
