"""SIGKILL at seeded moments. FACEBENCH_KILLS=25 makes that many kills of each command."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from facebench.manifest.store import read_manifest
from facebench.runs.tensors import load_tensors
from tests.processes import assert_no_orphans
from tests.studies.conftest import TINY

KILLS = int(os.environ.get("FACEBENCH_KILLS", "2"))
LEARNED = ["--loss", "adacm", "--broadface", 40, "--loss-option", "freeze=false", "--batch-size", 16]


def prepare(drawn, trained, out):
    return ["prepare", drawn.faces, "--landmarks", drawn.landmarks, "--workers", 2, "-o", f"{out}/m.parquet"]


def train(drawn, trained, out):
    return ["train", drawn.split, *LEARNED, "--dim", 16, "--epochs", 4, "--device", "cpu", "-o", out]


def report(drawn, trained, out):
    os.environ["FACEBENCH_CACHE"] = str(Path(out, "cache").resolve())
    return ["report", trained, "--on", drawn.split, "-o", f"{out}/r.json", "--html", f"{out}/r.html"]


def study(drawn, trained, out):
    Path("kill_net.py").write_text(TINY)
    Path("s.toml").write_text(
        f"source = '{drawn.manifest}'\nlosses = [{{loss = 'adacm', broadface = 40}}]\nfractions = ['1/4']\n"
        "seeds = 3\ntests.heldout = false\ntests.identities.show = []\n"
        "[train]\nbackbone = 'kill_net:Net'\ndim = 16\nbatch_size = 16\nepochs = 8"
    )
    return ["study", "s.toml", "--device", "cpu", "--workers", 1, "-o", out]


def contents(folder):
    """Opens all that can be seen, so that half a file fails. Times and places are left out."""
    found = {}
    for path in Path(folder).rglob("[!.]*.*"):
        name = path.relative_to(folder).as_posix()
        if path.suffix == ".safetensors":
            found[name] = {key: tensor.numpy().tobytes() for key, tensor in load_tensors(path)[0].items()}
        elif path.name in ("m.parquet", "manifest.parquet"):
            found[name] = read_manifest(path).content_hash
        elif path.suffix == ".json":
            found[name] = json.loads(path.read_text()).get("results")
        elif path.suffix == ".html":
            found[name] = path.read_text().endswith("</html>")
        elif path.suffix in (".csv", ".tex", ".pdf"):
            found[name] = path.read_bytes()
    return found


@pytest.mark.parametrize("command", [prepare, train, report, study])
def test_nothing_is_lost(start, drawn, trained, command):
    def run(out, seconds=300):
        process = start(*command(drawn, trained, out))
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9), Path("said.txt").read_text()
        return process.exitcode == 0

    began = time.monotonic()
    assert run("whole")
    length, expected = time.monotonic() - began, contents("whole")
    assert expected and False not in expected.values()

    moments, kills = random.Random(command.__name__), 0
    while kills < KILLS:
        for _ in range(3):  # a command that is carried on is killed again
            if kills == KILLS or run("out", moments.uniform(0, length)):
                break
            kills += 1
            assert_no_orphans()
            for name, content in contents("out").items():
                assert "checkpoint" in name or content in (None, expected[name]), name
        assert run("out")
        assert contents("out") == expected
        shutil.rmtree("out")
