"""A folder of drawn people, with its landmark list."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from facebench.runtime.files import atomic
from facebench.runtime.progress import progress
from facebench.runtime.workers import fan_out
from facebench.synthetic.faces import draw_person, draw_photo

PEOPLE_A_TASK = 16


def write_faces(folder: Path, landmarks: Path, counts: Sequence[int], seed: int = 0) -> None:
    """Draw counts[i] photos of person i. The landmark list comes last, so it marks a finished set."""
    people = list(enumerate(counts))
    tasks = [(folder, seed, people[at : at + PEOPLE_A_TASK]) for at in range(0, len(people), PEOPLE_A_TASK)]
    lines: list[str] = []
    with progress("Drawing", sum(counts)) as advance:
        for drawn in fan_out(_draw_people, tasks, 1 if sum(counts) < 500 else None):
            lines += drawn
            advance(len(drawn))
    with atomic(landmarks) as draft:
        draft.write_text("".join(sorted(lines)), encoding="utf-8")


def _draw_people(task: tuple[Path, int, list[tuple[int, int]]]) -> list[str]:
    folder, seed, people = task
    lines = []
    for number, count in people:
        rng = np.random.default_rng([seed, number])
        name, person = f"synthetic_{number:04d}", draw_person(rng)
        (folder / name).mkdir(parents=True, exist_ok=True)
        for photo in range(1, count + 1):
            pixels, points = draw_photo(person, rng)
            key = f"{name}/{name}_{photo:04d}.jpg"
            Image.fromarray(pixels).save(folder / key, quality=90)
            lines.append("\t".join([key, *(f"{value:.2f}" for value in points.ravel())]) + "\n")
    return lines
