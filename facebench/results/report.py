"""The `report` command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.embed.model import Model
from facebench.embed.opening import ModelOptions, open_model
from facebench.embed.ready import ReadyEmbeddings
from facebench.errors import FacebenchError, check_choice
from facebench.manifest.hashing import hash_rows
from facebench.manifest.schema import ROLES
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import PROTOCOLS, ProtocolArgument, parse_protocols
from facebench.protocols.base import Protocol, Request
from facebench.protocols.search import unit_vectors
from facebench.results.overlap import count_trained_identities, mark_trained_images
from facebench.runtime.files import PathLike, hash_file, hash_json

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    results: list[dict[str, Any]]  # one row a figure: docs/protocols.md lists the fields
    notes: list[str] = field(default_factory=list)  # what a reader must know about them
    format_version: int = FORMAT_VERSION

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.results)


def report(
    *models: PathLike | Sequence[PathLike],
    on: PathLike | None = None,
    role: str | None = None,
    protocol: ProtocolArgument = (),
    far: float | Sequence[float] = (),
    preprocess: str | None = None,
    bgr: bool = False,
    flip: bool = True,
    backbone: str | None = None,
    device: str | None = None,
    allow_overlap: bool = False,
) -> Report:
    """Score runs, ONNX files and ready embeddings. Options are as in docs/commands.md."""
    names = [
        os.fspath(m) for entry in models for m in ([entry] if isinstance(entry, str | os.PathLike) else entry)
    ]
    if not names:
        raise FacebenchError("Name at least one model: a run folder, an .onnx file or ready embeddings.")
    if role is not None:
        check_choice("role", role, ROLES)
    fars = _parse_fars(far)
    asked = parse_protocols(protocol)
    options = ModelOptions(flip, device, preprocess, bgr, backbone)
    opened = {name: open_model(Path(name), options) for name in dict.fromkeys(names)}

    # Every protocol is set up before any embedding, so that a mistake costs no time.
    plans: dict[str, tuple[Manifest, dict[str, Protocol]]] = {}
    for manifest, members in _manifests(opened, on):
        for name in members:
            if opened[name].alignment is not None:
                manifest.require_crops(opened[name].alignment, name)
        # Models that share a manifest get the same test: an image that any of them saw is no part of it.
        marked = mark_trained_images(manifest, [m for name in members for m in opened[name].trained_on])
        wanted = asked or _default_protocols(manifest, own_split=on is None and role is None)
        tests = {
            label: PROTOCOLS[name](Request(marked, file, role, allow_overlap))
            for label, (name, file) in wanted.items()
        }
        plans |= dict.fromkeys(members, (marked, tests))

    found = Report([])
    for name, model in opened.items():
        _score(name, model, *plans[name], fars, preprocess is not None, found)
    for label in dict.fromkeys(row["protocol"] for row in found.results):
        if len({row["test_hash"] for row in found.results if row["protocol"] == label}) > 1:
            found.notes.append(
                f"{label}: the models were scored on different images. Use --on to compare them."
            )
    return Report(found.results, list(dict.fromkeys(found.notes)))


def _parse_fars(far: float | Sequence[float]) -> list[float]:
    fars = sorted({float(value) for value in np.atleast_1d(far)}, reverse=True)
    if bad := [value for value in fars if not 0 < value <= 1]:
        raise FacebenchError(f"--far must be a fraction above 0 and at most 1, such as 1e-4, not {bad[0]:g}.")
    return fars


def _manifests(models: dict[str, Model], on: PathLike | None) -> list[tuple[Manifest, list[str]]]:
    """Each manifest with the models to score on it: --on; else a run's own; else the first run's."""
    if on is not None:
        return [(read_manifest(on), list(models))]
    first = next((model.trained_on[0] for model in models.values() if model.trained_on), None)
    groups: dict[str, tuple[Manifest, list[str]]] = {}
    for name, model in models.items():
        manifest = model.trained_on[0] if model.trained_on else first
        if manifest is None and isinstance(model, ReadyEmbeddings):
            manifest = model.as_manifest()
        if manifest is None:
            raise FacebenchError(f"Say which images to score {name} on, with --on MANIFEST.")
        groups.setdefault(manifest.content_hash, (manifest, []))[1].append(name)
    return list(groups.values())


def _default_protocols(manifest: Manifest, *, own_split: bool) -> dict[str, tuple[str, Path | None]]:
    roles = {"identities": "test", "heldout": "val"} if own_split else {}
    names = [name for name, role in roles.items() if len(manifest.kept(role))] or ["identities"]
    return {name: (name, None) for name in names}


def _score(
    name: str,
    model: Model,
    manifest: Manifest,
    tests: dict[str, Protocol],
    fars: list[float],
    preprocess_given: bool,
    found: Report,
) -> None:
    """Add one model's rows and notes to `found`."""
    found.notes.extend(model.caveats)
    rows = pa.concat_tables(test.rows for test in tests.values())
    keys = rows["key"].combine_chunks().dictionary_encode()
    rows = rows.take(np.unique(keys.indices.to_numpy(), return_index=True)[1])
    if model.path.suffix.lower() == ".onnx":
        from facebench.results.scaling import check_scaling

        found.notes.extend(check_scaling(model, rows, manifest.folder, stated=preprocess_given))
    embeddings = model.embed(rows, manifest.folder)
    if len(broken := np.flatnonzero(~np.isfinite(embeddings).all(1))):
        raise FacebenchError(
            f"{name} gives NaN or infinite embeddings for {len(broken):,} images, such as "
            f"{rows['key'][int(broken[0])]}. Check the model and its input scaling."
        )

    for label, test in tests.items():
        vectors = unit_vectors(embeddings[pc.index_in(test.rows["key"], rows["key"]).to_numpy()])
        file = test.request.file
        # Of what the figure depends on, so that it is equal across the fractions of a split.
        test_hash = hash_json([hash_rows(test.rows), file and hash_file(file)])
        provenance = model.describe() | {
            "manifest_hash": manifest.content_hash,
            "test_hash": test_hash,
            "overlap_kept" if test.request.allow_overlap else "overlap_left_out": test.overlap,
        }
        for figure in test.score(vectors, fars or test.default_fars):
            row = {"model": name, "protocol": label, "metric": figure.metric, "far": figure.far}
            row |= {"group": figure.group, "value": figure.value, "low": None, "high": None}
            found.results.append(row | figure.details | provenance)
        if test.overlap:
            fate = "are IN this test, which flatters it" if test.request.allow_overlap else "were left out"
            found.notes.append(f"{label}: {test.overlap:,} images that were trained on {fate}.")
        if test.expects_new_people and (people := count_trained_identities(manifest, test.rows)):
            found.notes.append(f"{label}: {people:,} of the people scored were among those trained on.")
