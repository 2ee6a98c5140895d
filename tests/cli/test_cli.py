import dataclasses
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import facebench
from facebench.cli import data, report
from tests.builders import save_embeddings


def run_without(modules, *arguments):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules})); import facebench.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_imports_nothing_heavy():
    heavy = ["torch", "insightface", "numpy", "pyarrow", "cv2"]
    assert "prepare" in run_without(heavy, "--help")
    assert "--loss" in run_without(heavy, "train", "--help")


def test_each_command_needs_only_its_own_libraries(drawn):
    run_without(["torch"], "prepare", drawn.faces, "--landmarks", drawn.landmarks, "-o", "m.parquet")
    assert "Gini" in run_without(["torch"], "split", "m.parquet", "--uniform-frac", "1/4", "-o", "s.parquet")
    vision = ["insightface", "cv2", "onnxruntime", "onnx"]
    run_without(vision, "train", "s.parquet", "-o", "run", "--epochs", 1)
    assert "rank-1" in run_without(vision, "report", "run")


def test_a_server_without_libgl_gets_the_remedy():
    Path("cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-m", "facebench", "demo"], capture_output=True, text=True)
    assert done.returncode == 2 and "libGL" in done.stderr and "opencv-python-headless" in done.stderr


def test_a_data_command_loads_pandas_only_for_nanoseconds(drawn):
    script = "import sys, atexit; atexit.register(lambda: print('pandas' in sys.modules))\n"
    command = [sys.executable, "-c", script + "import facebench.__main__", "export", "m.parquet"]
    command += ["--format", "webdataset", "-o"]
    frame = pd.read_parquet(facebench.prepare(drawn.manifest, "m.parquet"))
    assert subprocess.check_output([*command, "plain"], text=True).endswith("False\n")
    frame.assign(taken=pd.Timestamp("2020-01-02 03:04:05.123456789")).to_parquet("m.parquet")
    subprocess.check_output([*command, "timed"])
    assert b"05.123456789" in Path("timed/train-000000.tar").read_bytes()


@pytest.mark.parametrize(
    "command", [data.prepare, data.inspect, data.split, data.export, report.report, report.demo]
)
def test_commands_and_functions_have_the_same_options_and_defaults(command):
    theirs = inspect.signature(getattr(facebench, command.__name__)).parameters
    ours = dict(inspect.signature(command).parameters)
    assert list(ours) == [*theirs, "as_json"]
    for name, parameter in theirs.items():
        assert parameter.default == () or str(ours[name].default) == str(parameter.default)


def test_json_is_one_document_equal_to_the_functions_result(cli, trained):
    done = cli("report", trained, "--far", "1e-2", "--far", "1e-9", "--json")
    assert done.json() == dataclasses.asdict(facebench.report(trained, far=[1e-2, 1e-9]))
    assert {row["value"] for row in done.json()["results"] if row["far"] == 1e-9} == {None}


def test_losses_lists_each_with_its_options(cli):
    listed = {loss["name"]: loss for loss in cli("losses", "--json").json()["losses"]}
    assert list(listed.values()) == facebench.losses().losses and len(listed) == 17
    assert listed["ldam"]["options"] == {"scale": 30, "margin": 0.5}
    assert [listed[name]["kind"] for name in ("adacm", "center", "triplet")] == ["cosine", "linear", "pairs"]
    assert "sub_centers=3" in cli("losses", "subcenter").out


def test_loss_options_reach_the_run(cli, drawn):
    options = ["--scale", 32, "--loss-option", "freeze=False", "--loss-option", "max-margin=.5"]
    given = cli("train", drawn.split, "--steps", 1, *options, "--json").json()["config"]["loss_options"]
    assert (given["scale"], given["freeze"], given["max_margin"], given["kappa"]) == (32, False, 0.5, 0.3)


def test_the_table_shows_every_model_and_what_stands_behind_each_figure(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    keys, names = [f"p{n // 2}/{n}.jpg" for n in range(20)], ["[red]a", "b", "c", "d", "e"]
    models = [save_embeddings(f"{name}.parquet", keys, np.eye(10).repeat(2, 0)) for name in names]
    out = cli("report", *models, "--far", 0.1, "--far", 1e-6).out
    assert all(model in out for model in models) and max(map(len, out.splitlines())) <= 80
    assert out.count(" 100.00 ") == 15 and out.count("not measurable") == 5
    for fact in ("identities", "TAR@1e-1", "strict", "10 genuine, 180 impostor", "flip", "1,000,000"):
        assert fact in " ".join(out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("prepare nowhere --aligned", "nowhere does not exist"),
        ("prepare FACES --aligned --landmarks x", "only one of"),
        ("prepare FACES --aligned --format rec", "Unknown format"),
        ("prepare FACES --landmarks nowhere.txt", "nowhere.txt does not exist"),
        ("prepare FACES --aligned --workers 0", "at least 1"),
        ("prepare FACES --aligned -o .", "is a folder"),
        ("split FACES", "is a folder"),
        ("split WHOLE -o file/x.parquet", "Check the path"),
        ("split WHOLE -o x.parquet --test-identities 999", "nearest possible"),
        ("train file", "not a readable manifest"),
        ("train WHOLE -o file", "is a file"),
        ("train WHOLE --loss adcm", "Did you mean 'adacm'"),
        ("train WHOLE --backbone resnet50", "Did you mean 'iresnet50'"),
        ("train WHOLE --accumulate 3", "does not divide"),
        ("train WHOLE --batch-size 4 --accumulate 4", "1 images at a time"),
        ("train WHOLE --loss triplet --broadface 8", "needs a cosine classifier"),
        ("train WHOLE --validate heldout", "needs val and train rows"),
        ("train WHOLE --init nowhere", "does not exist"),
        ("train WHOLE --config nowhere.toml", "not a file"),
        ("losses arcfase", "Did you mean 'arcface'"),
        ("train WHOLE --preset fast", "Choose from"),
        ("train WHOLE --device cuda:99", "no device"),
        ("train WHOLE --epochs 1 --steps 1", "not both"),
        ("train WHOLE --lr nan", "--lr"),
        ("train WHOLE --loss arcface --margin 28.6", "radians"),
        ("train WHOLE --loss-option scale", "NAME=VALUE"),
        ("report WHOLE", "give it with --on"),
        ("report RUN --far 5", "--far must be"),
        ("report RUN --protocol pairs", "pairs=PATH"),
        ("report RUN --protocol lfw=x", "Unknown protocol"),
        ("report RUN --on WHOLE --protocol heldout", "needs val and train rows"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(cli, drawn, trained, arguments, message):
    Path("file").write_text("text")
    places = {"FACES": drawn.faces, "WHOLE": drawn.manifest, "RUN": trained}
    done = cli(*(places.get(word, word) for word in arguments.split()), "--json")
    assert (done.code, done.out) == (2, "")
    assert message in done.err and len(done.err.splitlines()) == 1
    assert [path.name for path in Path().iterdir()] == ["file"]


def test_an_ascii_log_and_a_quiet_end(drawn):
    script = "import onnx, facebench.__main__"
    command = [sys.executable, "-c", script, "split", drawn.manifest, "-o", "s.parquet"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"") and b"####" in done.stdout


def test_a_result_prints_as_its_table_with_short_names(trained):
    runs = [
        shutil.copytree(trained, Path(trained).with_name(f"faces-uniform-0.25-{n}")) for n in ("ab", "cd")
    ]
    text = repr(facebench.report(runs))
    assert "cd - ab" in text and "uniform" not in text and len(text.splitlines()) < 120
