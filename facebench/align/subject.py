"""Finding a photo's subject, with no more detector work than the photo calls for."""

import math
from typing import NamedTuple

import numpy as np

from facebench.align.scrfd import Face, Scrfd, overlap

# Starting at 96 saves under a tenth of the time, but doubles the number of badly placed landmarks.
SIZES = (128, 256, 640)
PADDING = 0.2
SURE_SCORE = 0.6
# A face narrower than this many detector pixels gets rough landmarks.
MIN_FACE_PIXELS = 36
# Where two faces overlap by this much, a small input mixes their landmarks: it takes twice the pixels.
CROWDED_OVERLAP = 0.05
# A face that spans more of the frame than this is cut by it, or larger than the detector has learned.
MAX_FRAME_SHARE = 0.85


class Subject(NamedTuple):
    face: Face
    faces: int  # how many were seen, the subject included


class _Sighting(NamedTuple):
    subject: Subject
    sharp: bool  # sure, and of a size at which the landmarks are good


def find_subject(detector: Scrfd, image: np.ndarray) -> Subject | None:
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
            face.score >= SURE_SCORE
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
