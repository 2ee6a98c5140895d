"""From surveyed sources to a manifest's rows: read, choose a treatment, align, merge."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.treatment import Treatment, Wishes, choose_treatment, nothing_usable, with_sample_digests
from facebench.errors import FacebenchError
from facebench.manifest.hashing import hash_columns
from facebench.manifest.identities import count_values
from facebench.manifest.schema import UNALIGNED, conform
from facebench.runtime.files import PathLike, hash_file, hash_json, relative_path
from facebench.runtime.progress import note
from facebench.sources.listing import IS_CROP, MODIFIED, Listing, Reading
from facebench.sources.lists import check_list
from facebench.sources.merging import merge
from facebench.sources.people import read_people
from facebench.sources.published import recognise
from facebench.sources.roles import role_of_path
from facebench.sources.source import Source


@dataclass
class Job:
    sources: dict[str, Source]  # by name
    reading: Reading
    wishes: Wishes
    only: Path | None
    detector: PathLike | None
    detector_hash: str | None = None  # once it has been used
    _listed: dict[str, Listing] = field(default_factory=dict)
    _ancestors: list[dict[str, Any]] = field(default_factory=list)
    _progress_packs: list[Path] = field(default_factory=list)

    @cached_property
    def weights(self) -> tuple[Path, str]:
        """The detector's file and its hash. Not sought, or fetched, until an image needs it."""
        from facebench.align.weights import locate_detector

        path = locate_detector(self.detector).resolve()
        return path, hash_file(path)

    def stamp(self) -> str:
        """Changes when any input does."""
        stamps = [hash_file(check_list(file)) for file in (self.only, self.wishes.landmarks) if file]
        for name, source in self.sources.items():
            stamps.append(source.stamp)
            if source.kind == "list":  # the images are not among its own files
                self._listed[name] = source.read(self.reading)
                stamps.append(hash_columns(self._listed[name].rows, ["key", "length", MODIFIED]))
        return hash_json(stamps)

    def run(self) -> tuple[pa.Table, dict[str, Any]]:
        """The rows, and the metadata that describes them."""
        before = set(self.reading.packs.iterdir())
        try:
            # Every source is read before any is aligned, so that a mistake costs no time.
            plans = {name: self._plan(name, source) for name, source in self.sources.items()}
            alignments = {treatment.alignment: name for name, (treatment, _) in plans.items()}
            if len(alignments) > 1:
                kinds = ", and ".join(f"{name} has '{alignment}'" for alignment, name in alignments.items())
                raise FacebenchError(f"Sources to merge must share an alignment, but {kinds}. Add --realign.")
        except FacebenchError:
            self._remove(set(self.reading.packs.glob("*.pack")) - before)
            raise
        described = [description for _, description in plans.values()]
        roles = [
            None if self.reading.ignore_roles else role_of_path(s.tree.path) for s in self.sources.values()
        ]
        table = conform(merge({name: self._treat(name, plans.pop(name)[0]) for name in self.sources}, roles))
        parent = self._ancestors[-1]["content_hash"] if self._ancestors and len(described) == 1 else None
        lineage = {"parent_hash": parent, "ancestors": self._ancestors, "sources": described}
        return table, lineage | {"alignment": next(iter(alignments))}

    def remove_packs(self, keeping: list[Path]) -> None:
        """Those of this job that held only its progress, or photos that are now aligned."""
        origins = [
            source.tree.location(file)
            for source in self.sources.values()
            if source.kind not in ("folders", "unlabelled", "webdataset")
            for file in source.tree.files["file"].to_pylist()
        ]
        self._remove(
            {*self._progress_packs, *map(self.reading.copy_of, filter(Path.exists, origins))} - set(keeping)
        )

    @staticmethod
    def _remove(packs: set[Path]) -> None:
        for pack in packs:
            pack.unlink(missing_ok=True)

    def _plan(self, name: str, source: Source) -> tuple[Treatment, dict[str, Any]]:
        listing = self._listed.pop(name, None) or source.read(self.reading)
        self._ancestors += listing.ancestors
        identities = pc.unique(listing.rows["identity"]).drop_null()
        published, difference = recognise(len(identities), len(listing.rows), source.name)
        of_people = f" of {len(identities):,} identities" * (len(identities) > 0)
        exactly = f" Those are the counts of {published}." * bool(published)
        note(f"{source.tree.path}: found {listing.found}: {len(listing.rows):,} images{of_people}.{exactly}")
        description = {
            "name": name,
            "path": relative_path(source.tree.path, self.reading.folder),
            "found": listing.found,
            "images": len(listing.rows),
            "identities": len(identities),
            "published": published,
            "unlabelled": listing.unlabelled,
            "modified_ns": pc.max(source.tree.files[MODIFIED]).as_py(),
        }
        if self.only is not None:
            people = pa.array(read_people(self.only, identities.sort().to_pylist()), pa.string())
            listing.rows = listing.rows.filter(pc.is_in(listing.rows["identity"], people))
        listing.drop(pc.equal(listing.rows["length"], 0), "unreadable")
        treatment = choose_treatment(listing, self.wishes, self.reading.folder)
        description["notes"] = [text for text in (*listing.notes, difference, treatment.remark) if text]
        for text in description["notes"]:
            note(text)
        if treatment.needs_detector:
            self.detector_hash = self.weights[1]
        return treatment, description

    def _treat(self, name: str, treatment: Treatment) -> pa.Table:
        if treatment.read_all:
            from facebench.align.batch import align_rows

            detector = self.weights if treatment.needs_detector else None
            rows, packs = align_rows(
                treatment.rows,
                self.reading,
                detector,
                any_size=treatment.alignment == UNALIGNED,
                keep_faceless=self.wishes.keep_faceless,
            )
            if pc.all(rows[IS_CROP]).as_py():
                self._progress_packs += packs
        else:
            rows = with_sample_digests(treatment.rows, self.reading.folder)
        if not rows["dropped"].null_count:
            if treatment.read_all:
                self._remove(set(packs))
            raise nothing_usable(count_values(rows["dropped"]), self.sources[name].tree.path)
        return rows.drop_columns([column for column in (IS_CROP, MODIFIED) if column in rows.column_names])
