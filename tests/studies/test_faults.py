import json
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import facebench
from facebench.training import batches
from tests.builders import start_and_wait
from tests.processes import assert_no_orphans

TROUBLE = """
import os
from facebench.losses import CosineLoss


class Trouble(CosineLoss):
    def __init__(self, class_counts, dim, kind=""):
        super().__init__(class_counts, dim, 10)
        self.kind = kind

    def forward(self, embeddings, labels):
        print("noise on stdout")
        if self.kind == "raises" and not os.path.exists("mended"):
            raise KeyError("mine")
        if self.kind == "dies" and not os.path.exists("mended"):
            os.kill(os.getpid(), 9)
        if self.kind == "edits":
            open(__file__, "a").write("        pass\\n")
        return super().forward(embeddings, labels) * (float("nan") if self.kind == "nan" else 1)
"""


def test_a_failed_cell_is_shown_and_stops_no_other(write_study, cli):
    Path("trouble_loss.py").write_text(TROUBLE)
    losses = (
        "[{name = 'x', loss = 'trouble_loss:Trouble', kind = ['fine', 'raises', 'dies', 'nan']}, 'circle']"
    )
    arguments = (
        "study",
        write_study(f"losses = {losses}\nfractions = [1]\nseeds = 1"),
        "-o",
        "out",
        "--json",
    )
    first = cli(*arguments)
    cells = first.json()["cells"]
    assert first.code == 1 and [c["status"] for c in cells] == [
        "done",
        "failed",
        "failed",
        "diverged",
        "done",
    ]
    assert "KeyError: 'mine'" in cells[1]["reason"] and "died" in cells[2]["reason"]
    assert "Traceback" in Path("out", cells[1]["run"], "../log.txt").read_text()
    assert "| x kind=nan | failed | failed |" in Path("out/table.md").read_text()

    assert "Some cells failed (1 of x kind=raises, 1 of x kind=dies and" in first.json()["method"]

    Path("mended").touch()
    second = cli(*arguments)
    assert second.code == 0 and "2 of 5 runs" in second.err
    assert [c["status"] for c in second.json()["cells"]] == ["done", "done", "done", "diverged", "done"]
    assert cli(*arguments).json()["up_to_date"]


def test_code_that_changes_under_a_study_fills_no_cell(write_study):
    Path("edited_loss.py").write_text(TROUBLE)
    top = "losses = [{loss = 'edited_loss:Trouble', kind = ['edits', 'fine']}]\nfractions = [1]\nseeds = 1"
    first, second = facebench.study(write_study(top), "out", workers=1).cells
    assert first["status"] == "done" and second["status"] == "failed" and "code" in second["reason"]


def test_a_killed_study_carries_on_to_the_same_results(write_study, cli):
    file = write_study(
        "losses = ['cosface', 'adacm', 'circle']\nfractions = ['1/4']\nseeds = 1", "steps = 120"
    )

    def steps():
        return sum(path.read_bytes().count(b"\n") for path in Path("out").glob("cells/*/run/metrics.jsonl"))

    for stop in (signal.SIGKILL, signal.SIGINT):
        goal = steps() + 5
        process = start_and_wait(
            ["study", file, "-o", "out", "--workers", 2], lambda goal=goal: steps() >= goal
        )
        second = cli("study", file, "-o", "out") if stop == signal.SIGKILL else None
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode != 0
        assert second is None or (second.code == 2 and "Another facebench process" in second.err)
        assert_no_orphans()
        assert not list(Path("out").glob("cells/*/failure.json"))
    resumed, whole = (facebench.study(file, folder, workers=2) for folder in ("out", "undisturbed"))
    assert resumed.results == whole.results
    assert any("Carrying on" in log.read_text() for log in Path("out").glob("cells/*/log.txt"))


def test_folders_that_are_not_its_own_are_left_alone(write_study, cli):
    file = write_study("losses = ['cosface']")
    Path("mine").mkdir()
    Path("mine/table.tex").write_text("my own")
    Path("newer").mkdir()
    Path("newer/study.json").write_text(json.dumps({"format_version": 99, "files": []}))
    Path("held").mkdir()
    with FileLock("held/.lock"):
        for folder, cause in (
            ("mine", "other files"),
            ("newer", "Upgrade"),
            ("held", "Another"),
            (file, "other files"),
        ):
            refused = cli("study", file, "-o", folder)
            assert refused.code == 2 and cause in refused.err
    assert [path.name for path in Path("mine").iterdir()] == ["table.tex"]


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("[tests.p]\nprotocol = 'pairs=pairs.csv'", "nobody/1.jpg"),
        ("[tests.identities]\nby = 'height'", "no column 'height'"),
        ("[split]\nidentities = 999", "nearest possible: identities = "),
        ("[tests]\nidentities = false\nheldout = false", "nothing to score"),
    ],
)
def test_what_needs_the_images_is_checked_before_any_training(write_study, cli, tail, cause):
    Path("pairs.csv").write_text("".join(f"nobody/{n}.jpg,nobody/1.jpg,{n % 2}\n" for n in range(1, 41)))
    file = write_study("losses = ['cosface']", f"steps = 1\n{tail}")
    for refused in (cli("study", file, "--dry-run"), cli("study", file, "-o", "out")):
        assert refused.code == 2 and cause in refused.err and not Path("out/cells").exists()


def test_loaders_that_are_spawned_as_on_macos_change_nothing(write_study):
    file = write_study("losses = ['cosface']\nfractions = [1]\nseeds = 1", "steps = 4\nworkers = 1")
    usual = facebench.study(file, "usual")
    with Path("tiny_study_net.py").open("a") as module:
        module.write(
            "import facebench.training.batches as b\nb.START_METHOD, b.MAX_CACHE_BYTES = 'spawn', 0\n"
        )
    sys.modules.pop("tiny_study_net")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("START_METHOD", "MAX_CACHE_BYTES"):  # so that they are put back here
            patch.setattr(batches, name, getattr(batches, name))
        spawned = facebench.study(file, "spawned")
    sys.modules.pop("tiny_study_net")
    assert [row["value"] for row in spawned.results] == [row["value"] for row in usual.results] != []
