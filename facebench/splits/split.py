"""The `split` command. docs/split.md defines the construction."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.errors import FacebenchError, check_range
from facebench.manifest.digests import digests_of, without_copies
from facebench.manifest.hashing import hash_extras
from facebench.manifest.identities import Imbalance, count_values, number_identities, places_in_runs
from facebench.manifest.schema import GROUPS, ROLES, take_rows, with_columns
from facebench.manifest.store import Manifest, previous_output, read_manifest, rebase, write_manifest
from facebench.runtime.files import PathLike, as_stored, relative_path
from facebench.runtime.ordering import seeded_order, stable_order
from facebench.runtime.progress import note
from facebench.splits.allocation import GROUPING_FRACTION, Shape, allocate
from facebench.splits.budget import choose_budget

MAX_TEST_IMAGES = 20
MAX_DEFAULT_TEST_IDENTITIES = 1000
DEFAULT_TEST_SHARE = 0.2
RANGES = {
    "per_identity": (1, None),
    "identities": (2, None),
    "test_identities": (0, None),
    "val_per_identity": (0, 1_000_000),
    "seed": (0, None),
}


@dataclass(frozen=True)
class Split:
    manifest: Path
    content_hash: str
    uniform_frac: float
    identities: int
    per_identity: int
    uniform_identities: int
    test_identities: int
    images: dict[str, int]  # by role
    groups: dict[str, int]  # identities in head, mid and tail
    copies_left_out: int
    imbalance: Imbalance
    up_to_date: bool  # nothing needed doing

    def __fspath__(self) -> str:
        return str(self.manifest)


def split(
    manifest: PathLike,
    output: PathLike | None = None,
    *,
    uniform_frac: float | str | Fraction = 1,
    per_identity: int | None = None,
    identities: int | None = None,
    test_identities: int | None = None,
    val_per_identity: int = 1,
    shape: str = "power",
    exponent: float = 1.0,
    seed: int = 0,
    overwrite: bool = False,
) -> Split:
    """Write a manifest of train, val and test rows. Options are as in docs/commands.md."""
    fraction = parse_fraction(uniform_frac)
    curve = Shape(shape, exponent)
    check_options(
        per_identity=per_identity,
        identities=identities,
        test_identities=test_identities,
        val_per_identity=val_per_identity,
        seed=seed,
    )
    parent = read_manifest(manifest)
    path = Path(output or parent.path.with_name(f"{parent.path.stem}-uniform-{float(fraction):.4g}.parquet"))
    if path.resolve() == parent.path.resolve():
        raise FacebenchError(f"The split would replace its own source, {path}. Choose another -o.")
    options = {
        "manifest": relative_path(parent.path, path.parent),
        "uniform_frac": str(fraction),
        "per_identity": per_identity,
        "identities": identities,
        "test_identities": test_identities,
        "val_per_identity": val_per_identity,
        "shape": shape,
        "exponent": exponent,
        "seed": seed,
    }
    options = as_stored(options)
    # Where the images lie is an input too, though it is no part of the content hash.
    inputs = parent.metadata["inputs"]
    known = {"parent_hash": parent.content_hash, "inputs": inputs, "parent_extras": hash_extras(parent.table)}
    previous = previous_output(path, options, overwrite=overwrite)
    if previous and all(previous.metadata.get(name) == value for name, value in known.items()):
        return _summarise(previous, up_to_date=True)

    table, facts = _draw(parent, fraction, curve, options)
    metadata = {"command": "split", "options": options, "split": facts} | known
    metadata |= parent.inheritance()
    table = rebase(table, parent.folder, path.parent)
    del parent  # its rows are most of the memory
    return _summarise(write_manifest(path, table, metadata), up_to_date=False)


def check_options(**options: Any) -> None:
    Shape(options.pop("shape", Shape.name), options.pop("exponent", Shape.exponent))
    for name, value in options.items():
        check_range("--" + name.replace("_", "-"), value, *RANGES[name])


def parse_fraction(value: float | str | Fraction) -> Fraction:
    try:
        if 0 <= float(Fraction(str(value)) if "/" in str(value) else value) <= 1:
            return Fraction(value if "/" in str(value) else str(float(value)))
    except (ValueError, TypeError, ZeroDivisionError, OverflowError):
        pass
    raise FacebenchError(
        f"--uniform-frac must be one number between 0 and 1, such as 0.25 or 1/4, not '{value}'."
    )


def _draw(
    parent: Manifest, fraction: Fraction, shape: Shape, options: dict[str, Any]
) -> tuple[pa.Table, dict[str, int]]:
    kept = _rows_to_split(parent)
    names, labels = number_identities(kept)
    labels = labels.astype(np.int32)
    kept = with_columns(kept, digest=digests_of(kept, parent.folder))
    rows = without_copies(kept["key"], labels, kept["digest"].chunk(0))
    copies = len(kept) - len(rows)
    if copies > len(rows):
        note(f"{copies:,} of the {len(kept):,} images are exact copies of others, and are left out.")
    seed, held_out = options["seed"], options["val_per_identity"]

    # Each identity's images, in one seeded order that does not depend on the order of the rows.
    rows = rows[seeded_order(len(rows), seed, 0)]
    rows = rows[stable_order(labels[rows])]
    person = labels[rows]
    sizes = np.bincount(person, minlength=len(names))
    place = places_in_runs(person)

    people = seeded_order(len(names), seed, 1)
    test = _draw_test_identities(people[sizes[people] >= 2], options["test_identities"])
    ranked = people[~np.isin(people, test)]
    ranked = ranked[np.argsort(-sizes[ranked], kind="stable")]
    count, k = choose_budget(sizes[ranked] - held_out, options["identities"], options["per_identity"])
    ranked = ranked[:count]
    available = sizes[ranked] - held_out

    quota, group = np.zeros(len(names), np.int32), np.zeros(len(names), np.int8)
    quota[ranked] = allocate(available, k, fraction, shape)
    group[ranked] = 1 - np.sign(allocate(available, k, GROUPING_FRACTION, shape) - k)
    uniform = round(fraction * count)
    if uniform < count and (quota[ranked] == k).all():
        raise _no_imbalance(count, k, int(available[0]), fraction)

    training = (quota > 0)[person]
    by_role = [
        np.flatnonzero(training & (place >= held_out) & (place < held_out + quota[person])),
        np.flatnonzero(training & (place < held_out)),
        np.flatnonzero(np.isin(np.arange(len(names)), test)[person] & (place < MAX_TEST_IMAGES)),
    ]
    used = np.concatenate(by_role)
    role = np.repeat(np.arange(len(ROLES), dtype=np.int8), [len(members) for members in by_role])
    table = with_columns(
        take_rows(kept, rows[used]),
        role=pa.array(ROLES).take(role),
        group=pa.array(GROUPS).take(pa.array(group[person[used]], mask=~training[used])),
        draw=pa.array(place[used] - np.int32(held_out) * (role == ROLES.index("train"))),
    )
    return table, {"per_identity": k, "uniform_identities": uniform, "copies_left_out": copies}


def _rows_to_split(parent: Manifest) -> pa.Table:
    kept = parent.labelled()
    if kept["draw"].null_count < len(kept):
        raise FacebenchError(f"{parent.path} is split already. Split the manifest that it was made from.")
    rows = parent.training_rows()
    if others := len(parent.kept()) - len(rows):
        note(f"{others:,} images have no identity, or are the source's own val or test images: left out.")
    return rows


def _draw_test_identities(eligible: np.ndarray, count: int | None) -> np.ndarray:
    if count is None:
        count = min(max(2, round(DEFAULT_TEST_SHARE * len(eligible))), MAX_DEFAULT_TEST_IDENTITIES)
    if count > len(eligible):
        raise FacebenchError(
            f"Cannot set aside {count:,} test identities: {len(eligible):,} have two or more distinct "
            f"images. The nearest possible: --test-identities {max(0, len(eligible) - 2)}."
        )
    return eligible[:count]


def _no_imbalance(count: int, k: int, most: int, fraction: Fraction) -> FacebenchError:
    if k == most and k > 2:
        remedy = f"--per-identity {k - 1}; about {max(2, k // 2)} leaves room for a real head"
    elif k == 1 and most > 2:
        remedy = "--per-identity 2"
    else:
        remedy = "--uniform-frac 1"
    return FacebenchError(
        f"At --uniform-frac {fraction}, {count:,} identities with a mean of {k} images would all get "
        f"exactly {k}, which is no imbalance. The nearest possible: {remedy}."
    )


def _summarise(manifest: Manifest, *, up_to_date: bool) -> Split:
    rows = manifest.table.select(["identity", "role", "group", "draw"])
    train, test = (rows.filter(pc.equal(rows["role"], role)) for role in ("train", "test"))
    names, labels = number_identities(train)
    groups = count_values(train["group"].filter(pc.equal(train["draw"], 0)))
    roles = count_values(rows["role"])
    return Split(
        manifest=manifest.path,
        content_hash=manifest.metadata["content_hash"],
        uniform_frac=float(Fraction(manifest.metadata["options"]["uniform_frac"])),
        identities=len(names),
        test_identities=len(pc.unique(test["identity"])),
        images={role: roles.get(role, 0) for role in ROLES},
        groups={group: groups.get(group, 0) for group in GROUPS},
        imbalance=Imbalance.of(np.bincount(labels)),
        up_to_date=up_to_date,
        **manifest.metadata["split"],
    )
