"""Telling ArcFace crops from other 112×112 faces, with no detector: by where a sample's eyes lie."""

import numpy as np

from facebench.manifest.schema import CROP_SIZE

TEMPLATE_EYES = (36, 52)  # their distance apart, and their height
# Eyes are darker than the bridge, forehead and cheeks. Of 100 faces, by 13 to 24 standard errors.
MIN_STANDARD_ERRORS = 8.0
MIN_SPREAD = 1.0  # grey levels
MIN_FACES = 20


def eyes_are_elsewhere(faces: np.ndarray) -> bool:
    """Whether grey images (count, 112, 112) show clear eyes, and none where the template has them."""
    if len(faces) < MIN_FACES:
        return False
    apart, height = (grid.ravel() for grid in np.mgrid[14:60:2, 24:72:2])
    left, right = (CROP_SIZE - apart) // 2, (CROP_SIZE + apart) // 2
    sums = faces.cumsum(1, np.int32).cumsum(2, np.int32)

    def patch(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each image's mean over 5×5 pixels, for each candidate."""
        return (
            np.asarray(
                sums[:, y + 2, x + 2] - sums[:, y - 3, x + 2] - sums[:, y + 2, x - 3] + sums[:, y - 3, x - 3]
            )
            / 25
        )

    eyes = (patch(left, height) + patch(right, height)) / 2
    below, above = height + apart * 2 // 5, np.maximum(height - apart * 3 // 5, 3)
    centre = np.full_like(left, CROP_SIZE // 2)
    bridge, forehead = patch(centre, height), patch(centre, above)
    cheeks = (patch(left, below) + patch(right, below)) / 2
    contrasts = np.stack([bridge, forehead, cheeks]) - eyes
    evidence = (contrasts.mean(1) / (contrasts.std(1) + MIN_SPREAD) * np.sqrt(len(faces))).min(0)
    on_template = (apart == TEMPLATE_EYES[0]) & (height == TEMPLATE_EYES[1])
    return bool(evidence.max() > MIN_STANDARD_ERRORS and evidence[on_template][0] < 0)
