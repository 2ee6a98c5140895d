"""Drawn faces with known landmarks. A person is a set of traits; a photo adds pose, light and expression."""

from dataclasses import dataclass

import numpy as np

from facebench.runtime.opencv import cv2

SIDE = 160
SUBPIXEL_BITS = 4
TRAITS = (
    *("width", "chin", "jaw", "skin", "ruddy", "hair", "hair_red", "fringe", "parting", "hair_length"),
    *("eye_gap", "eye_width", "eye_height", "iris", "brow_height", "brow_slope", "brow_weight"),
    *("nose_length", "nose_width", "mouth_width", "mouth_height", "lips", "beard", "mole_x", "mole_y"),
)
# How far each trait strays from one photo to the next, against a range of 2 between people.
TRAIT_NOISE = 0.16

Colour = np.ndarray


@dataclass
class Canvas:
    """Draws in face coordinates: x right and y down from between the eyes, which lie about 1 apart."""

    pixels: np.ndarray
    view: np.ndarray  # 2×4: (x, y, depth, 1) -> pixel

    def project(self, points: np.ndarray, depth: float) -> np.ndarray:
        return np.asarray(points @ self.view[:, :2].T + depth * self.view[:, 2] + self.view[:, 3])

    def fill(self, points: np.ndarray, depth: float, colour: Colour) -> None:
        cv2.fillPoly(self.pixels, [self._fixed(points, depth)], colour.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)

    def stroke(self, points: np.ndarray, depth: float, colour: Colour, weight: int) -> None:
        line = [self._fixed(points, depth)]
        cv2.polylines(self.pixels, line, False, colour.tolist(), weight, cv2.LINE_AA, SUBPIXEL_BITS)

    def _fixed(self, points: np.ndarray, depth: float) -> np.ndarray:
        return (self.project(points, depth) * 2**SUBPIXEL_BITS).astype(np.int32)


_ANGLES = np.linspace(0, 2 * np.pi, 29)
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
_SWEEP = np.linspace(-1, 1, 9)


def _ellipse(x: float, y: float, half_width: float, half_height: float) -> np.ndarray:
    return _CIRCLE * (half_width, half_height) + (x, y)


def _arc(x: float, y: float, half_width: float, sag: float, slope: float = 0.0) -> np.ndarray:
    return np.c_[x + half_width * _SWEEP, y + sag * (1 - _SWEEP**2) + slope * _SWEEP]


def draw_person(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1, 1, len(TRAITS))


def draw_photo(person: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image, and its five landmarks."""
    traits = dict(zip(TRAITS, (person + rng.normal(0, TRAIT_NOISE, len(person))).tolist(), strict=True))
    yaw, pitch, roll = rng.normal(0, (0.28, 0.12, 0.15))
    turn = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    pose = turn @ np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, np.cos(pitch), np.sin(pitch)]])
    view = np.c_[pose * rng.uniform(30, 38), rng.normal((SIDE / 2, SIDE * 0.45), 3)]
    backdrop = cv2.resize(rng.integers(20, 235, (4, 4, 3), np.uint8), (SIDE, SIDE))
    canvas = Canvas(backdrop, view)

    skin = np.array([185.0, 142, 115]) + traits["skin"] * 55 + traits["ruddy"] * np.array([10, -5, -7])
    hair = np.array([95.0, 75, 58]) + traits["hair"] * 55 + traits["hair_red"] * np.array([22, 0, -12])
    _head(canvas, traits, skin, hair, rng)
    landmarks = np.r_[_eyes(canvas, traits, hair, rng), _nose_and_mouth(canvas, traits, skin, rng)]
    return _photograph(canvas.pixels, rng), landmarks + rng.normal(0, 0.6, (5, 2))


def _head(canvas: Canvas, t: dict[str, float], skin: Colour, hair: Colour, rng: np.random.Generator) -> None:
    width, chin = 1.12 + 0.12 * t["width"], 1.8 + 0.14 * t["chin"]
    canvas.fill(_ellipse(0, 0.35 * t["hair_length"], width + 0.22, 1.6 + 0.35 * t["hair_length"]), -0.6, hair)
    canvas.fill(_ellipse(0, 3.1, 2.0, 1.3), -0.6, rng.uniform(20, 235, 3))
    outline = _ellipse(0, (chin - 1.25) / 2, width, (chin + 1.25) / 2)
    outline[:, 0] *= 1 + 0.2 * t["jaw"] * _CIRCLE[:, 1].clip(0) ** 2
    canvas.fill(outline, -0.3, skin)
    if t["beard"] > 0.4:
        canvas.fill(outline[outline[:, 1] > 0.85], -0.3, skin + (hair - skin) * (t["beard"] - 0.3))
    fringe = _arc(0, -0.55 + 0.18 * t["fringe"], width, -0.32, 0.2 * t["parting"] + rng.normal(0, 0.05))
    canvas.fill(np.r_[fringe, _arc(0, -0.75, width, -0.72)[::-1]], -0.3, hair)
    canvas.fill(_ellipse(0.75 * t["mole_x"], 0.5 + 0.22 * t["mole_y"], 0.04, 0.04), -0.1, skin * 0.55)


def _eyes(canvas: Canvas, t: dict[str, float], hair: Colour, rng: np.random.Generator) -> np.ndarray:
    gap, width = 0.5 + 0.05 * t["eye_gap"], 0.21 + 0.05 * t["eye_width"]
    height = (0.1 + 0.03 * t["eye_height"]) * rng.uniform(0.6, 1.15)
    gaze, raised = rng.normal(0, 0.04), rng.normal(0, 0.035)
    iris = np.array([75.0, 80, 85]) + t["iris"] * np.array([-25, 20, 55])
    sunglasses = rng.random() < 0.06
    for side in (-1, 1):
        canvas.fill(_ellipse(side * gap, 0, width, height), 0, np.full(3, 232.0))
        canvas.fill(_ellipse(side * gap + gaze, 0, 0.09, min(0.09, height)), 0, iris)
        brow = _arc(
            side * gap, -0.27 - 0.07 * t["brow_height"] - raised, 0.26, -0.05, side * 0.06 * t["brow_slope"]
        )
        canvas.stroke(brow, 0.05, hair * 0.6, max(1, round(2.5 + 1.5 * t["brow_weight"])))
        if sunglasses:
            canvas.fill(_ellipse(side * gap, 0.02, 0.4, 0.26), 0.12, np.full(3, 25.0))
    return canvas.project(np.array([[-gap, 0], [gap, 0]]), 0)


def _nose_and_mouth(
    canvas: Canvas, t: dict[str, float], skin: Colour, rng: np.random.Generator
) -> np.ndarray:
    tip, nostrils = 0.57 + 0.09 * t["nose_length"], 0.19 + 0.06 * t["nose_width"]
    canvas.fill(np.array([[0, 0.05], [-nostrils, tip + 0.06], [nostrils, tip + 0.06]]), 0.22, skin * 0.86)
    canvas.stroke(_arc(0, tip + 0.05, nostrils, 0.05), 0.25, skin * 0.55, 1)

    smile, opening = rng.uniform(-0.3, 1), max(0.0, rng.normal(0, 0.09))
    level, width = 1.13 + 0.08 * t["mouth_height"], 0.39 + 0.08 * t["mouth_width"] + 0.05 * smile
    for reach, colour in ((0.085 + 0.045 * t["lips"], skin * (0.92, 0.58, 0.62)), (0.01, skin * 0.25)):
        upper = _arc(0, level, width, 0.1 * smile - reach)
        canvas.fill(np.r_[upper, _arc(0, level, width, 0.1 * smile + reach + opening)[::-1]], 0.08, colour)
    corners = canvas.project(np.array([[-width, level], [width, level]]), 0.08)
    return np.r_[canvas.project(np.array([[0, tip]]), 0.3), corners]


def _photograph(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Coloured light from one side, a soft lens and sensor noise."""
    ramp = np.linspace(-1, 1, SIDE, dtype=np.float32)
    across, down = rng.normal(0, (0.3, 0.15)).tolist()
    tint = (rng.uniform(0.7, 1.2) * rng.normal(1, 0.05, 3)).astype(np.float32)
    lit = pixels * (1 + across * ramp + down * ramp[:, None])[..., None] * tint
    lit = cv2.GaussianBlur(lit, (5, 5), rng.uniform(0.4, 1.3))
    lit += rng.standard_normal((SIDE, SIDE, 1), np.float32) * rng.uniform(1, 6)
    return np.asarray(lit.clip(0, 255), np.uint8)
