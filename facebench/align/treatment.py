"""Deciding what a source's images need: to be aligned, checked one by one, or just pointed at."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.mean_face import eyes_are_elsewhere
from facebench.errors import FacebenchError
from facebench.manifest.digests import digests_of
from facebench.manifest.images import BadImageError, decode, read_spans
from facebench.manifest.schema import (
    ALIGNMENT,
    CROP_SIZE,
    SCHEMA,
    UNALIGNED,
    repeated,
    take_rows,
    with_columns,
)
from facebench.runtime.ordering import evenly
from facebench.sources.boxes import as_lists
from facebench.sources.landmarks import read_landmarks
from facebench.sources.listing import IS_CROP, Listing

DECODED_SAMPLE = 100
DIGESTED_SAMPLE = 8192
# Images of one size up to this are someone's crops, on a template that we cannot know.
MAX_FOREIGN_CROP = 160
# In crop pixels. Frontal faces give about 3, and left and right swapped about 23.
MAX_MEDIAN_MISFIT = 20.0
CROP = (CROP_SIZE, CROP_SIZE)
SIZE = f"{CROP_SIZE}×{CROP_SIZE}"
NOT_A_CROP = f"not {SIZE}"


@dataclass(frozen=True)
class Wishes:
    alignment: str | None = None  # take the images as they are, under this name
    landmarks: Path | None = None
    realign: bool = False
    verify: bool = False
    keep_faceless: bool = False


@dataclass(frozen=True)
class Treatment:
    rows: pa.Table  # with IS_CROP
    alignment: str
    read_all: bool
    needs_detector: bool
    remark: str = ""


def choose_treatment(listing: Listing, wishes: Wishes, folder: Path) -> Treatment:
    rows = listing.rows
    no_landmarks = repeated(pa.scalar(None, SCHEMA.field("landmarks").type), len(rows))
    if listing.alignment and (wishes.realign or wishes.alignment == UNALIGNED):
        # These places are in the photos that the crops were made from.
        rows = with_columns(rows, landmarks=no_landmarks).drop_columns({"box"} & set(rows.column_names))

    def as_they_are(alignment: str, *, read_all: bool = False, remark: str = "") -> Treatment:
        return Treatment(_flagged(rows, True), alignment, read_all or wishes.verify, False, remark)

    if wishes.landmarks is not None:
        points = as_lists(_checked_landmarks(wishes.landmarks, rows["key"].to_pylist()).reshape(-1, 10))
        return Treatment(_flagged(with_columns(rows, landmarks=points), False), ALIGNMENT, True, False)
    if wishes.realign:
        return Treatment(_flagged(with_columns(rows, landmarks=no_landmarks), False), ALIGNMENT, True, True)
    if wishes.alignment == UNALIGNED:
        return as_they_are(UNALIGNED)
    named = wishes.alignment or listing.alignment
    if named and not listing.packed:
        return as_they_are(named, read_all=not listing.ancestors or named != listing.alignment)

    sizes, faces = _sample(rows, folder, DECODED_SAMPLE * listing.packed)
    crops, seen = sizes[CROP], sizes.total()
    if named and seen and not crops:
        raise nothing_usable({NOT_A_CROP if any(sizes) else "unreadable": seen}, "a sample of the source")
    if not named and 2 * crops > seen and eyes_are_elsewhere(faces):
        raise FacebenchError(
            f"The images are {SIZE}, but their eyes are not where ArcFace crops have them. Add --realign to "
            "align them; or --alignment NAME if they are on another template; or --aligned if they are right."
        )
    if named or 2 * crops > seen:
        remark = (
            "" if named else f"Its {SIZE} images are taken as ArcFace crops. If they are not, add --realign."
        )
        return as_they_are(named or ALIGNMENT, read_all=crops < seen, remark=remark)
    if len(sizes) == 1 and max(size := next(iter(sizes)) or (0, 0)) <= MAX_FOREIGN_CROP:
        problem = (
            f"Its images are {size[0]}×{size[1]}, not ArcFace crops"
            if any(size)
            else "No image of a sample can be decoded"
        )
        remedy = " Add --realign to align them." * any(size)
        return as_they_are(UNALIGNED, remark=f"{problem}, so `train` and `report` will refuse them.{remedy}")

    if IS_CROP not in rows.column_names:
        rows = _flagged(rows, False)
    placed = pc.or_(rows[IS_CROP], pc.equal(pc.list_value_length(rows["landmarks"]), 10).fill_null(False))
    needs_detector = not pc.all(pc.or_(placed, rows["dropped"].is_valid())).as_py()
    remark = ""
    if needs_detector and not listing.packed and set(_sample(rows, folder, 4)[0]) == {CROP}:
        remark = f"Its images are {SIZE}. If they are ArcFace crops, --aligned takes them as they are."
    return Treatment(rows, ALIGNMENT, True, needs_detector, remark)


def _flagged(rows: pa.Table, is_crop: bool) -> pa.Table:
    return with_columns(rows, **{IS_CROP: repeated(pa.scalar(is_crop), len(rows))})


def _spread(rows: pa.Table, count: int) -> np.ndarray:
    """Up to `count` kept rows, evenly spaced."""
    return evenly(np.flatnonzero(rows["dropped"].is_null()), count)


def _sample(rows: pa.Table, folder: Path, count: int) -> tuple[Counter[tuple[int, int] | None], np.ndarray]:
    """Some images' sizes, with None for those that cannot be decoded; and those of a crop's size, in grey."""
    sizes: Counter[tuple[int, int] | None] = Counter()
    faces = []
    for data in read_spans(
        folder, take_rows(rows.select(["file", "offset", "length"]), _spread(rows, count))
    ):
        try:
            image = decode(data if isinstance(data, bytes) else b"")
        except BadImageError:
            sizes[None] += 1
            continue
        sizes[image.size] += 1
        if image.size == CROP:
            faces.append(np.asarray(image.convert("L")))
    return sizes, np.array(faces)


def with_sample_digests(rows: pa.Table, folder: Path) -> pa.Table:
    """Enough to tell this pack from another, and to notice a change, without reading it all."""
    sample = _spread(rows, DIGESTED_SAMPLE)
    if not rows["digest"].null_count or not len(sample):
        return rows
    chosen = np.zeros(len(rows), bool)
    chosen[sample] = True
    found = digests_of(take_rows(rows.select(["key", "file", "offset", "length", "digest"]), sample), folder)
    return with_columns(
        rows, digest=pc.replace_with_mask(rows["digest"].combine_chunks(), pa.array(chosen), found)
    )


def _checked_landmarks(path: Path, keys: list[str]) -> np.ndarray:
    from facebench.align.template import misfit

    points = read_landmarks(path, keys)
    given = points[~np.isnan(points).all((1, 2))]
    sample = given[:: max(1, len(given) // 500)]
    as_written = np.median([misfit(face) for face in sample])
    as_all_x_then_all_y = np.median([misfit(face.reshape(2, 5).T) for face in sample])
    if as_written > min(MAX_MEDIAN_MISFIT, 2 * as_all_x_then_all_y):
        raise FacebenchError(
            f"The points in {path} do not form faces. The order must be x1 y1 ... x5 y5 (not x1..x5 y1..y5): "
            "left eye, right eye, nose, left and right mouth corner, as seen in the image."
        )
    return points


def nothing_usable(drops: dict[str, int], place: object) -> FacebenchError:
    remedy = "Check that it holds photos of faces."
    if "no identity" in drops:
        remedy = "Check its labels; --label-column chooses another column."
    if NOT_A_CROP in drops:
        remedy = "These are not aligned crops: leave out --aligned."
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    return FacebenchError(f"No image in {place} can be used ({reasons}). {remedy}")
