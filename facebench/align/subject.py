"""Finding a photo's subject, with no more detector work than the photo calls for."""

import math
from typing import NamedTuple

import numpy as np

from facebench.align.detector import MIN_SCORE, Box, Detector, Face, overlap
from facebench.runtime.opencv import cv2

# Starting at 96 saves under a tenth of the time, but doubles the number of badly placed landmarks.
SIZES = (128, 256, 640)
PADDING = 0.2
# A face narrower than this many detector pixels gets rough landmarks.
MIN_FACE_PIXELS = 36
# Where two faces overlap by this much, a small input mixes their landmarks: it takes twice the pixels.
CROWDED_OVERLAP = 0.05
# A face that spans more of the frame than this is cut by it, or larger than the detector has learned.
MAX_FRAME_SHARE = 0.85
# A given box is looked at with this many times its side around it, and must overlap the face so much.
BOX_VIEWS = (2.2, 1.5, 3.5)
MIN_BOX_OVERLAP = 0.3
# The box says that a face is there, so a faint one will do.
MIN_SCORE_IN_BOX = 0.2


class Subject(NamedTuple):
    face: Face
    faces: int  # how many were seen, the subject included


class _Sighting(NamedTuple):
    subject: Subject
    sharp: bool  # sure, and of a size at which the landmarks are good


def find_subject(detector: Detector, image: np.ndarray) -> Subject | None:
    height, width = image.shape[:2]
    sightings: list[_Sighting] = []

    def look(size: int, margin: float = 0.0) -> bool:
        """Run one pass. True if that settles it: a sharp face covers the centre, so none smaller can."""
        faces = detector.detect(image, size, margin)
        if not faces:
            return False
        face = max(faces, key=lambda face: _prominence(face, width, height))
        left, top, right, bottom = face.box
        zoom = (1 - 2 * margin) / max(height, width)
        crowded = any(other is not face and overlap(other.box, face.box) > CROWDED_OVERLAP for other in faces)
        sharp = (
            face.score >= detector.sure_score
            and _side(face) * zoom * size >= MIN_FACE_PIXELS * (2 if crowded else 1)
            and max(right - left, bottom - top) * zoom <= MAX_FRAME_SHARE
        )
        sightings.append(_Sighting(Subject(face, len(faces)), sharp))
        return sharp and left <= width / 2 <= right and top <= height / 2 <= bottom

    settled = look(SIZES[0])
    if not settled and (not sightings or _side(sightings[0].subject.face) > max(height, width) / 2):
        settled = look(SIZES[0], PADDING)
    if not settled:
        settled = look(SIZES[1])
    # A face that only the largest input shows is too small to displace a sharp one.
    if not settled and not (sightings and _best(sightings, width, height).sharp):
        look(SIZES[2])
    return _best(sightings, width, height).subject if sightings else None


def find_in_box(detector: Detector, image: np.ndarray, box: Box) -> Subject | None:
    """The face that a dataset's own box means, however small it is or whoever stands beside it."""
    left, top, right, bottom = box
    sightings = []
    for view in BOX_VIEWS:
        side = view * max(right - left, bottom - top)
        corner = np.array([left + right - side, top + bottom - side]) / 2
        zoom = 2 * SIZES[0] / side  # the detector halves it, which averages out most aliasing
        region = cv2.warpAffine(image, np.c_[np.eye(2), -corner] * zoom, (2 * SIZES[0],) * 2)
        faces = [
            Face(
                face.score,
                tuple((np.reshape(face.box, (2, 2)) / zoom + corner).flat),
                face.landmarks / zoom + corner,
            )
            for face in detector.detect(region, SIZES[0], min_score=MIN_SCORE_IN_BOX)
        ]
        if meant := [face for face in faces if overlap(face.box, box) > MIN_BOX_OVERLAP]:
            face = max(meant, key=lambda face: overlap(face.box, box))
            sightings.append(Subject(face, max(1, sum(other.score >= MIN_SCORE for other in faces))))
            if face.score >= detector.sure_score:
                break
    return max(sightings, key=lambda subject: subject.face.score, default=None)


def _best(sightings: list[_Sighting], width: int, height: int) -> _Sighting:
    """The most prominent person of any pass, from the pass that saw them best."""
    if len(sightings) == 1:
        return sightings[0]
    person = max((subject.face for subject, _ in sightings), key=lambda f: _prominence(f, width, height))
    views = [sighting for sighting in sightings if overlap(sighting.subject.face.box, person.box) > 0.4]
    best = max(views or sightings, key=lambda view: (view.sharp, view.subject.face.score))
    return _Sighting(Subject(best.subject.face, max(subject.faces for subject, _ in sightings)), best.sharp)


def _prominence(face: Face, width: int, height: int) -> float:
    """Large and central. The score plays no part, as a bystander is often the clearer face."""
    left, top, right, bottom = face.box
    distance = math.hypot(left + right - width, top + bottom - height) / 2
    return _side(face) / (distance + 0.1 * min(width, height))


def _side(face: Face) -> float:
    left, top, right, bottom = face.box
    return math.sqrt(max(0.0, (right - left) * (bottom - top)))
