"""Poor crops: blank, small, blurred, or doubted by the detector."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facebench.align.template import TEMPLATE
from facebench.curation.ledger import Finding, Ledger
from facebench.curation.pixels import contrast_and_sharpness
from facebench.errors import FacebenchError
from facebench.manifest.digests import in_storage_order
from facebench.manifest.schema import CROP_SIZE, UNALIGNED

# By column: the reason, and the option that sets its limit.
MEASURES = {
    "face_size": ("small face", "--min-size"),
    "sharpness": ("blurred", "--min-sharpness"),
    "face_score": ("low detector score", "--min-score"),
}
MIN_CONTRAST = 2.0  # the deviation of grey levels, of 255
OUTLIER_DEVIATIONS, OUTLIER_SHARE = 4, 0.005


def check_quality(ledger: Ledger, limits: dict[str, float | None]) -> dict[str, np.ndarray]:
    """Drops what is below a given limit; without one, lists outliers. Returns each row's measures."""
    table, contrast, sharpness = ledger.table, *np.full((2, len(ledger.table)), np.nan, np.float32)
    if ledger.manifest.alignment != UNALIGNED:
        rows = in_storage_order(table, np.flatnonzero(ledger.alive))
        contrast[rows], sharpness[rows] = contrast_and_sharpness(table, ledger.manifest.folder, rows).T
        ledger.add(Finding("unreadable", "", rows[np.isnan(contrast[rows])], "drop"), final=True)
        for row in np.flatnonzero(contrast < MIN_CONTRAST):
            ledger.add(Finding("blank", ledger.key(row), np.array([row]), "drop", float(contrast[row])))
    scores = table["face_score"].to_numpy()
    measures = {"face_size": _face_sizes(table["landmarks"]), "sharpness": sharpness, "face_score": scores}
    for column, values in measures.items():
        (reason, option), limit = MEASURES[column], limits[column]
        known = values[ledger.alive & ~np.isnan(values)]
        if not len(known):
            if limit is not None:
                raise FacebenchError(
                    f"{option} needs {column}, which is known only for faces that `prepare` has aligned."
                )
            continue
        floor = _outlier_floor(known) if limit is None else limit
        for row in np.flatnonzero(ledger.alive & (values < floor)):
            action, value = "keep" if limit is None else "drop", float(values[row])
            ledger.add(Finding(reason, ledger.key(row), np.array([row]), action, value, floor - value))
    return measures


def _outlier_floor(values: np.ndarray) -> float:
    lowest, low, median = np.log(np.quantile(np.maximum(values, 1e-6), [OUTLIER_SHARE, 0.16, 0.5]))
    return float(np.exp(min(lowest, median - OUTLIER_DEVIATIONS * (median - low), median - 0.1)))


def _face_sizes(landmarks: pa.ChunkedArray) -> np.ndarray:
    """The side, in the photo's pixels, of the square that became the crop."""
    five = pc.equal(pc.list_value_length(landmarks), 10).fill_null(False)
    points = pc.list_flatten(landmarks.filter(five)).to_numpy().reshape(-1, 5, 2)
    sizes = np.full(len(landmarks), np.nan, np.float32)
    sizes[five.to_numpy()] = CROP_SIZE * np.sqrt(points.var(1).sum(1) / TEMPLATE.var(0).sum())
    return sizes
