"""Giving each protocol its images: from the manifests at hand, or those that come with its own files."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError
from facebench.manifest.hashing import hash_rows
from facebench.manifest.store import Manifest, read_manifest, rebase
from facebench.protocols.base import Protocol
from facebench.protocols.locating import MissingImagesError
from facebench.results.overlap import count_trained_identities, mark_trained_images
from facebench.runtime.files import cache_folder, hash_file, hash_json


@dataclass(frozen=True)
class Test:
    protocol: Protocol  # with its images selected
    manifest: Manifest  # with the column TRAINED_ON

    @cached_property
    def hash(self) -> str:
        """Of what the figures depend on, so that it is equal across the fractions of a split."""
        files: list[str | None] = [hash_file(file) for file in self.protocol.files]
        return hash_json([hash_rows(self.protocol.rows), *(files or [None])])

    @cached_property
    def notes(self) -> list[str]:
        protocol, notes = self.protocol, list(self.protocol.notes)
        if protocol.overlap:
            fate = (
                "are IN this test, which flatters it" if protocol.choices.allow_overlap else "were left out"
            )
            notes.append(f"{protocol.overlap:,} images that were trained on {fate}.")
        faceless = pc.and_(pc.equal(protocol.rows["faces"], 0), protocol.rows["landmarks"].is_null())
        if count := pc.sum(faceless).as_py():
            notes.append(f"{count:,} images in which no face was found are scored as plain crops.")
        if protocol.expects_new_people and (people := count_trained_identities(self.manifest, protocol.rows)):
            notes.append(f"{people:,} of the people scored were among those trained on.")
        return notes


class Shelf:
    """Manifests to test on. An image that any of `trainings` has is no part of a test."""

    def __init__(self, manifests: Sequence[Manifest], trainings: Sequence[Manifest]) -> None:
        self._unmarked, self._trainings = manifests, trainings

    @cached_property
    def _manifests(self) -> list[Manifest]:
        return [mark_trained_images(manifest, self._trainings) for manifest in self._unmarked]

    def test_for(self, protocol: Protocol) -> Test:
        """On the one manifest that has all its images; else on all together; else on its own."""
        failure = FacebenchError(
            f"Say which images to score{f' {protocol.path} on' * bool(protocol.takes)}, with --on MANIFEST."
        )
        for choice in self._choices(protocol):
            tests = []
            for manifest in choice:
                try:
                    tests.append(_bound(protocol, manifest))
                except MissingImagesError as error:
                    failure = error
            if len(tests) > 1:
                raise FacebenchError(
                    f"Both {tests[0].manifest.path} and {tests[1].manifest.path} have the images of "
                    f"{protocol.path}. "
                    "Give --on only one of them."
                )
            if tests:
                return tests[0]
        raise failure

    def _choices(self, protocol: Protocol) -> Iterator[list[Manifest]]:
        if not protocol.only_own_images:
            yield self._manifests
            if len(self._manifests) > 1:
                yield [self._together]
        if protocol.own_images:
            yield [mark_trained_images(prepared(**protocol.own_images), self._trainings)]

    @cached_property
    def _together(self) -> Manifest:
        first = self._manifests[0]
        if odd := next((other for other in self._manifests if other.alignment != first.alignment), None):
            raise FacebenchError(
                f"{first.path} holds {first.alignment} images, and {odd.path} {odd.alignment}. "
                "Align them alike."
            )
        tables = [rebase(manifest.table, manifest.folder, first.folder) for manifest in self._manifests]
        types = {field.name: field.type for table in tables for field in table.schema}
        clashing = {
            field.name for table in tables for field in table.schema if field.type != types[field.name]
        }
        tables = [table.drop_columns(clashing & set(table.column_names)) for table in tables]
        name = " + ".join(manifest.path.name for manifest in self._manifests)
        return Manifest(
            first.folder / name, pa.concat_tables(tables, promote_options="default"), first.metadata
        )


def _bound(protocol: Protocol, manifest: Manifest) -> Test:
    protocol = copy.copy(protocol)
    protocol.select(manifest)
    return Test(protocol, manifest)


def prepared(source: Path, **options: Any) -> Manifest:
    """A benchmark's own images, by way of the cache."""
    from filelock import FileLock

    from facebench.align.prepare import prepare

    folder = cache_folder() / "images" / hash_json(str(source.resolve()))[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # several reports may want the same images at once
        try:
            return read_manifest(
                prepare(source, folder / f"{source.stem}.parquet", overwrite=True, **options)
            )
        except FacebenchError as error:
            raise FacebenchError(str(error).replace(": leave out --aligned", "")) from None
