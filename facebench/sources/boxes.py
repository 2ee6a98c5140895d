"""MegaFace's and FaceScrub's IMAGE.jpg.json files, which say which face in a photo is meant."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.manifest.schema import with_columns
from facebench.runtime.progress import progress
from facebench.sources.listing import Listing
from facebench.sources.tree import Tree

# Their names for the left eye, right eye and nose, as seen in the image.
POINT_NAMES = ("1", "0", "2")
NO_BOX, NO_POINTS = [math.nan] * 4, [math.nan] * 6


def add_boxes(listing: Listing, tree: Tree) -> None:
    """Adds `box`, and three `landmarks`, to rows that have a `name` and such a file."""
    sidecars = tree.having(".json")
    positions = pc.index_in(listing.rows["name"], pc.utf8_slice_codeunits(sidecars["name"], 0, -5))
    if not len(having := np.flatnonzero(positions.is_valid())):
        return
    values = np.full((len(positions), 10), np.nan, np.float32)
    damaged = np.zeros(len(positions), bool)
    with progress("Reading boxes", len(having)) as advance, np.errstate(over="ignore"):
        for count, (row, data) in enumerate(
            zip(having, tree.sidecars(sidecars.take(positions.drop_null())), strict=True), 1
        ):
            try:
                values[row] = _parse(data)
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                damaged[row] = True
            if not count % 4096:
                advance(4096)
    boxes, points = as_lists(values[:, :4]), as_lists(values[:, 4:])
    listing.rows = with_columns(listing.rows, box=boxes, landmarks=points)
    listing.drop(pa.array(damaged), "bad box file")
    listing.found += f", with JSON boxes for {len(boxes) - boxes.null_count:,} images"


def _parse(data: bytes) -> list[float]:
    record = json.loads(data)
    box, points = NO_BOX, NO_POINTS
    if given := record.get("bounding_box"):
        x, y, width, height = (float(given[name]) for name in ("x", "y", "width", "height"))
        if not (width > 0 and height > 0 and abs(x) + abs(y) + width + height < 1e9):
            raise ValueError
        box = [x, y, x + width, y + height]
    marks = record.get("landmarks")
    if isinstance(marks, dict) and all(name in marks for name in POINT_NAMES):
        points = [float(marks[name][axis]) for name in POINT_NAMES for axis in "xy"]
    return box + points


def as_lists(values: np.ndarray) -> pa.Array:
    """A list of float32 for each row; null for a row that is all NaN."""
    present = ~np.isnan(values).all(1)
    offsets = (np.r_[0, present.cumsum()] * values.shape[1]).astype(np.int32)
    return pa.ListArray.from_arrays(
        offsets, values[present].astype(np.float32).ravel(), mask=pa.array(~present)
    )
