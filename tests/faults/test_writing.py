"""Each command that writes, with no room and with no right to."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import facebench
from facebench.manifest.store import read_manifest
from facebench.training import batches
from tests.builders import start_and_wait
from tests.datasets import picture, plain_records, write_rec
from tests.processes import assert_no_orphans, working_here
from tests.studies.conftest import TINY

COMMANDS = {
    "prepare": "prepare {faces} --landmarks {landmarks} --workers 1 -o {out}/m.parquet",
    "split": "split {manifest} -o {out}/s.parquet",
    "curate": "curate {manifest} -o {out}/c.parquet",
    "inspect": "inspect {manifest} --html {out}/i.html",
    "export": "export {manifest} --format recordio -o {out}/pack",
    "train": "train {split} --steps 1 --batch-size 8 -o {out}/run",
    "report": "report {run} -o {out}/r.json",
    "study": "study s.toml -o {out}/study",
}


@pytest.fixture
def words(drawn, trained):
    Path("room_net.py").write_text(TINY)
    Path("s.toml").write_text(
        f"source = '{drawn.split}'\nsplit = false\nlosses = ['cosface']\nseeds = 2\n"
        "[train]\nbackbone = 'room_net:Net'\nsteps = 1\nbatch_size = 8"
    )
    return lambda name, out: [w.format(**vars(drawn), run=trained, out=out) for w in COMMANDS[name].split()]


def files(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_one_message_and_leaves_no_half(start, words, cli, name):
    (process := start(*words(name, "out"), largest_file=3000)).join(120)
    said = Path("said.txt").read_text()
    assert process.exitcode == 2 and "free space" in said and "Traceback" not in said, said
    assert all(len(content) < 3000 and "partial" not in path.name for path, content in files("out").items())
    assert_no_orphans()
    if name != "study":
        assert cli(*words(name, "out")).code == 0


@pytest.mark.parametrize(("name", "change"), [("split", "--seed 1 --overwrite"), ("report", "--far 0.5")])
def test_a_full_disk_keeps_the_old_output(start, words, cli, name, change):
    assert cli(*words(name, "out")).code == 0
    before = files("out")
    (process := start(*words(name, "out"), *change.split(), largest_file=3000)).join(120)
    assert process.exitcode == 2 and files("out") == before


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="nobody, root included, may write to /proc")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_read_only_place_is_one_message(words, cli, name):
    refused = cli(*words(name, "/proc/facebench"))
    assert refused.code == 2 and "/proc/facebench" in refused.err


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_is_not_replaced(words, cli, name):
    arguments = words(name, "out")
    Path("out").mkdir()
    Path(arguments[-1]).write_text("my own")
    assert cli(*arguments).code == 2 and files("out") == {Path(arguments[-1]): b"my own"}


def pack_with_broken_images(broken):
    """Damage that came after `prepare` looked, in rows that have no digest."""
    images = [picture(n, kind="JPEG") for n in range(24)]
    write_rec(Path("pack"), plain_records([n // 6 for n in range(24)], images))
    frame = pd.read_parquet(facebench.prepare("pack", "m.parquet", aligned=True).manifest)
    frame["digest"] = frame["source_digest"] = None
    frame.to_parquet("m.parquet")
    with Path("pack/train.rec").open("r+b") as file:
        for row in broken:
            file.seek(frame.offset[row])
            file.write(bytes(40))
    return frame.key[broken].tolist()


def test_an_image_that_does_not_decode_is_skipped_counted_and_named(cli, monkeypatch):
    keys = pack_with_broken_images([13])
    options = ("train", "m.parquet", "--epochs", 2, "--batch-size", 8, "--dim", 8, "--device", "cpu")
    done = cli(*options, "-o", "kept", "--json")
    assert done.json()["skipped"] == keys and done.err.count(keys[0]) == 1
    monkeypatch.setattr(batches, "MAX_CACHE_BYTES", 0)
    assert "Skipped 1 images" in cli(*options, "-o", "streamed", "--workers", 1).out
    assert Path("kept/model.safetensors").read_bytes() == Path("streamed/model.safetensors").read_bytes()

    rows = read_manifest("m.parquet").training_rows()
    crops = batches.Crops(batches.ImageReader(rows, Path.cwd()), np.arange(24), 56)
    pixels, labels = crops[np.array([13, 2, 20])]
    assert labels.tolist() == [2, 2, 20] and torch.equal(pixels[0], pixels[1])


def test_too_many_broken_images_stop_the_run(cli):
    keys = pack_with_broken_images([3, 13])
    refused = cli("train", "m.parquet", "--epochs", 1, "--batch-size", 8)
    assert refused.code == 2 and all(key in refused.err for key in keys) and "0.1%" in refused.err


def test_running_out_of_memory_names_an_option(drawn, cli):
    Path("greedy.py").write_text(
        "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self, dim):\n"
        "        super().__init__(2**24, 2**24)\n"
    )
    refused = cli("train", drawn.split, "--backbone", "greedy:Net", "--device", "cpu")
    assert refused.code == 2 and "ran out of memory" in refused.err and "--batch-size" in refused.err


@pytest.mark.parametrize("victims", ["a loader", "all"])
def test_loader_processes_that_are_signalled(drawn, victims):
    Path("sitecustomize.py").write_text("from facebench.training import batches\nbatches.MAX_CACHE_BYTES = 0")
    arguments = ["train", drawn.split, "-o", "run", "--batch-size", 16, "--dim", 8, "--workers", 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
        process = start_and_wait(arguments, Path("run/checkpoint.safetensors").exists)
    if not (found := working_here("facebench")):
        process.kill()
        pytest.skip("finds the processes in /proc")
    assert len(found) == 3
    for number in found if victims == "all" else [max(set(found) - {process.pid})]:
        os.kill(number, 15 if victims == "all" else 9)
    said = process.communicate(timeout=60)[1]
    assert (
        "with a checkpoint" if victims == "all" else "fewer --workers"
    ) in said and "Traceback" not in said
    assert_no_orphans()
