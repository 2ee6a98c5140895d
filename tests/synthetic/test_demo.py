import shlex
from pathlib import Path

import numpy as np

from facebench.synthetic.faces import draw_person, draw_photo


def test_the_eye_landmarks_lie_on_the_eyes():
    rng, contrasts = np.random.default_rng(0), []
    for _ in range(40):
        pixels, points = draw_photo(draw_person(rng), rng)
        cheek = (points[0] + points[3]) / 2 - (4, 0)
        eye, skin = (
            pixels[y - 3 : y + 4, x - 3 : x + 4].std((0, 1)).mean() for x, y in np.int32([points[0], cheek])
        )
        contrasts.append(eye > 2 * skin)
    assert np.mean(contrasts) > 0.7


def test_the_printed_commands_are_the_ones_that_ran(cli):
    options = ("demo", "-o", "my demo", "--people", 20, "--epochs", 1)
    done = cli(*options, "--json").json()
    assert done["synthetic"] and len({row["model"] for row in done["results"]}) == 3
    *steps, report, study = (cli(*shlex.split(command)[1:], "--json").json() for command in done["commands"])
    assert len(steps) == 5 and all(step["up_to_date"] for step in steps)
    assert report["results"] == done["results"]
    assert study["up_to_date"] and study["results"] == done["study"]["results"]
    assert "synthetic" in Path("my demo/study/study.html").read_text()
    shown = cli(*options).out
    assert "synthetic" in shown and all(command in shown for command in done["commands"])


def test_a_users_folder_is_not_written_into(cli):
    Path("mine/faces").mkdir(parents=True)
    assert cli("demo", "-o", "mine").code == 2
    assert list(Path("mine").rglob("*")) == [Path("mine/faces")]
