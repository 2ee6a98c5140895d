"""The `curate` command. docs/curation.md defines each check."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.curation.aliases import find_split_identities
from facebench.curation.calibration import Thresholds
from facebench.curation.copies import find_copies
from facebench.curation.decisions import SPLIT_IDENTITY, Decisions, actions_for
from facebench.curation.embedding import check_suits, embed_manifest, embed_test, open_test
from facebench.curation.exclusions import exclude as exclude_listed
from facebench.curation.labels import check_labels
from facebench.curation.ledger import Finding, Ledger, Members
from facebench.curation.people import find_overlap
from facebench.curation.quality import check_quality
from facebench.curation.review import page_is_current, write_review
from facebench.curation.summary import summarise
from facebench.embed.model import ModelOptions
from facebench.embed.opening import open_model
from facebench.errors import FacebenchError, check_choice, check_range
from facebench.manifest.digests import digests_of
from facebench.manifest.schema import DIGEST, take_rows, with_columns
from facebench.manifest.store import Manifest, previous_output, read_manifest, rebase, write_manifest
from facebench.render.grid import short_paths
from facebench.render.replacing import check_replaceable
from facebench.runtime.files import PathLike, Paths, as_stored, hash_file, hash_json, listed, relative_path
from facebench.sources.lists import check_list
from facebench.version import __version__


@dataclass(frozen=True)
class Curated:
    manifest: Path
    content_hash: str
    images: int  # that the source had kept
    kept: int
    identities: int
    dropped: dict[str, int]  # images, by reason
    to_review: dict[str, int]  # findings that dropped nothing, by kind
    merged: int  # identities that became part of another
    groups: dict[str, dict[str, int]]  # what head, mid and tail had and lost
    thresholds: dict[str, float | None]
    notes: list[str]
    page: Path | None
    up_to_date: bool  # nothing needed doing

    def __fspath__(self) -> str:
        return str(self.manifest)


def curate(
    manifest: PathLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    against: Paths | None = None,
    exclude: Paths | None = None,
    split_identities: str = "keep",
    mixed_identities: str = "keep",
    min_images: int = 1,
    min_size: float | None = None,
    min_sharpness: float | None = None,
    min_score: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    decisions: PathLike | None = None,
    html: PathLike | None = None,
    preprocess: str | None = None,
    bgr: bool = False,
    backbone: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
) -> Curated:
    """Write a manifest with the faults dropped or marked. Options are as in docs/commands.md."""
    check_choice("action for split identities", split_identities, actions_for(SPLIT_IDENTITY))
    check_choice("action for mixed identities", mixed_identities, ("keep", "drop"))
    check_range("--min-images", min_images, 1)
    check_range("--min-size", min_size, 0)
    check_range("--min-sharpness", min_sharpness, 0)
    check_range("--min-score", min_score, 0, 1)
    limits = Thresholds(dict(thresholds or {}))
    model_options = ModelOptions(device, preprocess, bgr, backbone, precision)
    if model is None and (
        listed(against) or limits.given or {split_identities, mixed_identities} != {"keep"}
    ):
        raise FacebenchError(
            "--against, --threshold and the options for identities work by face: give --model."
        )
    if "overlap" in limits.given and not listed(against):
        raise FacebenchError("The threshold overlap is for --against. Name a test.")
    parent, lists = _open(manifest), [check_list(Path(file)) for file in listed(exclude)]
    path = Path(output or parent.path.with_name(f"{parent.path.stem}-curated.parquet"))
    tests, page = [open_test(Path(test), parent) for test in listed(against)], Path(html) if html else None
    others = [manifest, model, decisions, html, *lists, *listed(against)]
    if path.resolve() in [Path(file).resolve() for file in others if file]:
        raise FacebenchError(f"{path} is one of this command's other files. Choose another -o.")
    if page:
        check_replaceable(page, "page", overwrite)
    decided, opened = Decisions(Path(decisions) if decisions else None), None
    if model is not None:
        check_suits(opened := open_model(Path(model), model_options), parent, tests)

    def place(file: PathLike) -> str:
        return relative_path(Path(file), path.parent)

    floors = {"face_size": min_size, "sharpness": min_sharpness, "face_score": min_score}
    options = {
        "manifest": place(parent.path),
        "model": opened and place(opened.path),
        "preprocess": preprocess,
        "bgr": bgr,
        "against": [place(test) for test in listed(against)],
        "exclude": [place(file) for file in lists],
        "split_identities": split_identities,
        "mixed_identities": mixed_identities,
        "min_images": min_images,
        "min_size": min_size,
        "min_sharpness": min_sharpness,
        "min_score": min_score,
    }
    options = as_stored(options)
    # Thresholds and decisions are what a review changes, so they bring the output up to date.
    sources = [parent.content_hash, parent.metadata["inputs"], *(test.content_hash for test in tests)]
    settings = [opened and opened.stamp(), precision, limits.given, decided.entries, __version__]
    inputs = hash_json([options, sources, [hash_file(file) for file in lists], settings])
    previous = previous_output(path, options, overwrite=overwrite)
    if previous and previous.metadata["inputs"] == inputs and (not page or page_is_current(page, inputs)):
        return _result(previous, page, up_to_date=True)

    ledger = Ledger(_with_digests(parent), decided)
    labels = ledger.labels.copy()
    for file in lists:
        exclude_listed(ledger, file)
    measures = check_quality(ledger, floors)
    faces = embed_manifest(opened, ledger, preprocess is not None) if opened and ledger.alive.any() else None
    find_copies(ledger, faces, measures["sharpness"], limits)
    if opened and faces:
        checked = check_labels(ledger, faces, limits, mixed_identities == "drop")
        for test, name in zip(tests, short_paths([str(Path(file)) for file in listed(against)]), strict=True):
            if test.path == parent.path:  # some of its rows may have been excluded
                test = dataclasses.replace(test, table=ledger.table.filter(ledger.alive & ledger.is_test))
            find_overlap(ledger, faces, checked, test, name, embed_test(opened, test), limits)
        find_split_identities(ledger, faces, checked, split_identities, limits)
    else:
        ledger.notes.append("Without --model, re-saved copies and wrong labels are not looked for.")
    _drop_small_identities(ledger, min_images)
    if not ledger.alive[~ledger.held_out | ledger.held_out.all()].any():
        reasons = ", ".join(
            dict.fromkeys(finding.kind for finding in ledger.findings if finding.action == "drop")
        )
        raise FacebenchError(
            f"No image of {parent.path} would be left to train on ({reasons}). Relax the options."
        )
    if decided.unused:
        kind, subject = min(decided.unused)
        ledger.notes.append(f"{len(decided.unused):,} decisions match no finding, such as {kind}: {subject}.")

    summary = summarise(ledger, labels, limits.used)
    measured = {name: pa.array(measures[name], from_pandas=True) for name in ("face_size", "sharpness")}
    table = rebase(with_columns(ledger.result(), **measured), parent.folder, path.parent)
    metadata = {"command": "curate", "options": options, "inputs": inputs, "curation": summary}
    result = _result(write_manifest(path, table, metadata | parent.inheritance()), page, up_to_date=False)
    if page:
        write_review(page, ledger, dataclasses.asdict(result), decided, inputs, overwrite)
    return result


def _open(path: PathLike) -> Manifest:
    manifest = read_manifest(path)
    if manifest.table["draw"].null_count < len(manifest.table):
        raise FacebenchError(
            f"{path} is a split, whose fractions would lose their equal budgets. Curate the manifest that it "
            "was made from, and split that."
        )
    return manifest


def _with_digests(manifest: Manifest) -> Manifest:
    table = manifest.table
    kept = table["dropped"].is_null().combine_chunks()
    rows = take_rows(table.select(["key", "file", "offset", "length", "digest"]), np.flatnonzero(kept))
    digests = pc.replace_with_mask(table["digest"].combine_chunks(), kept, digests_of(rows, manifest.folder))
    return dataclasses.replace(manifest, table=with_columns(table, digest=digests.cast(DIGEST)))


def _drop_small_identities(ledger: Ledger, least: int) -> None:
    rows = np.flatnonzero(ledger.alive & ~ledger.held_out & (ledger.labels >= 0))
    members, sizes = Members(rows, ledger.labels[rows]), np.bincount(ledger.labels[rows])
    for label in np.flatnonzero((sizes > 0) & (sizes < least)):
        size = float(sizes[label])
        ledger.add(Finding("too few images", ledger.name(label), members[label], "drop", size, least - size))


def _result(manifest: Manifest, page: Path | None, *, up_to_date: bool) -> Curated:
    facts = manifest.metadata
    return Curated(
        manifest.path, facts["content_hash"], **facts["curation"], page=page, up_to_date=up_to_date
    )
