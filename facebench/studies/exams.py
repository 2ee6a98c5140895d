"""The tests of a study: what each scores, and which of its figures the tables show."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facebench.embed.model import ModelOptions
from facebench.errors import FacebenchError, check_choice
from facebench.manifest.store import Manifest, read_manifest
from facebench.protocols import open_protocols
from facebench.protocols.base import Choices, Protocol
from facebench.results.choices import parse_choices
from facebench.results.rows import Row
from facebench.results.shelf import Shelf, Test
from facebench.runtime.files import hash_file
from facebench.runtime.toml import plain_name
from facebench.studies.datasets import Source
from facebench.studies.reading import as_list, as_table, checked, find_protocol, within

CHOICES = {"role": str, "allow_overlap": bool, "rule": str, "by": str, "pooling": str}
KINDS = CHOICES | {"flip": bool, "precision": str}
OWN_ROLES = {"identities": "test", "heldout": "val"}  # the tests of a split, and their rows
USUAL_FAR = 1e-3


@dataclass(frozen=True)
class Scoring:
    """All that decides a test's figures, but for the model and the images."""

    protocol: str  # as `report --protocol` takes it
    choices: Choices
    flip: bool | None
    precision: str | None

    def open(self) -> Protocol:
        return next(iter(open_protocols(self.protocol, self.choices).values()))

    def bind(self, on: Sequence[Path], trained_on: Sequence[Manifest]) -> Test:
        test = Shelf([read_manifest(path) for path in on], trained_on).test_for(self.open())
        test.manifest.require_crops(trained_on[0].alignment, "the backbone")
        if self.choices.by and not test.protocol.groups:
            raise FacebenchError(f"{test.manifest.path} has no column '{self.choices.by}'.")
        return test


@dataclass(frozen=True)
class Shown:
    metric: str
    far: float | None
    parts: list[str]  # a variant, a group, both or neither

    @classmethod
    def read(cls, text: Any) -> "Shown":
        *parts, last = checked("show", text, str).split("/")
        metric, _, far = last.strip().lower().replace("rank-", "rank").partition("@")
        if bool(far) != (metric in ("tar", "dir")):
            raise FacebenchError(f"'{text}': only tar and dir take a FAR, and they need one: tar@1e-3.")
        return cls(metric, parse_choices(far=far).fars[0] if far else None, parts)

    def fits(self, row: Row) -> bool:
        labels = {row["variant"], row["group"]}
        return (
            (row["metric"], row["far"]) == (self.metric, self.far)
            and row["group"] in ("all", *self.parts)
            and labels.issuperset(self.parts)
        )


@dataclass(frozen=True)
class Exam:
    name: str
    scoring: Scoring
    on: list[Source] | None  # None for the cell's own split
    stamp: Any  # of the scoring and the protocol's files
    own_images: int  # about how many come with the protocol
    show: list[Shown] | None  # None for the usual ones
    optional: bool  # left out where the split has no rows for it

    def shown(self, rows: list[Row]) -> list[Row]:
        """Of one cell's figures, those for the tables."""
        largest = max(row.get("distractors", 0) for row in rows)
        featured = [row for row in rows if row.get("distractors", largest) == largest]
        if self.show is not None:
            return [
                row
                for wanted in self.show
                for row in [row for row in featured if wanted.fits(row)] or filter(wanted.fits, rows)
            ]
        usual = [row for row in featured if row["group"] == "all"]
        nearest: dict[tuple[str, str], float] = {}
        for row in sorted(
            (row for row in usual if row["far"]), key=lambda row: abs(row["far"] / USUAL_FAR - 1)
        ):
            nearest.setdefault((row["variant"], row["metric"]), row["far"])
        return [
            row
            for row in usual
            if row["metric"] in ("rank1", "accuracy")
            or (
                row["far"]
                and (self.scoring.choices.fars or row["far"] == nearest[row["variant"], row["metric"]])
            )
        ]


def read_exams(value: Any, base: Path, whole: Source, *, splits_are_tests: bool) -> list[Exam]:
    if not isinstance(value, dict):
        raise FacebenchError("Write each test as a table: [tests.NAME], then its options.")
    own = {"identities": {"role": "train"}} if splits_are_tests else {"identities": {}, "heldout": {}}
    given = {name.lower() if name.lower() in own else name: table for name, table in value.items()}
    exams = []
    for name in own | given:
        keys = set(map(plain_name, given[name])) if isinstance(given.get(name), dict) else set()
        if name not in own and not keys & {"on", "protocol"}:
            with within(f"[tests.{name}] has no `on` or `protocol`"):
                check_choice("test of the split", name, own)
        if given.get(name) is not False:
            with within(f"[tests.{name}]"):
                table = as_table(given.get(name, {}), ["protocol", "on", "far", *KINDS, "show"])
                table = (own.get(name, {}) if "on" not in table else {}) | table
                exams.append(_read_exam(name, table, base, whole, optional=name not in given))
    return exams


def _read_exam(name: str, table: dict[str, Any], base: Path, whole: Source, optional: bool) -> Exam:
    for key in table.keys() & KINDS.keys():
        checked(key, table[key], KINDS[key])
    fars = [checked("far", far, float) for far in as_list(table["far"])] if "far" in table else None
    choices = parse_choices(far=fars, **{key: table[key] for key in table.keys() & CHOICES.keys()})
    text = find_protocol(table.get("protocol", "heldout" if name == "heldout" else "identities"), base)
    precision = ModelOptions(precision=table.get("precision")).precision
    scoring = Scoring(text, choices, table.get("flip"), precision)
    protocol = scoring.open()

    own_images = protocol.own_image_count if protocol.own_images else 0
    on = [Source.read(each, base) for each in as_list(table["on"])] if "on" in table else None
    if on is None and protocol.takes:
        on = [] if own_images else [whole]
    if on and len(on) > 1 and not protocol.takes:
        raise FacebenchError(f"{text} takes one set of images. To merge some, write on = {{source = [...]}}.")

    show = None
    if "show" in table:
        show = [Shown.read(each) for each in (as_list(table["show"]) if table["show"] != [] else [])]
        for wanted in show:
            check_choice(f"metric of {text.partition('=')[0]}", wanted.metric, protocol.metrics)
            if wanted.metric == "tar" and wanted.far not in protocol.asked.fars:
                raise FacebenchError(f"show has tar@{wanted.far:g}, which is not measured. Add it to `far`.")
    kind = dataclasses.replace(scoring, protocol=text.partition("=")[0])
    stamp = [dataclasses.asdict(kind), [hash_file(file) for file in protocol.files]]
    return Exam(name, scoring, on, stamp, own_images, show, optional)
