import io
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image

import facebench
from facebench import registry
from facebench.cli.main import app
from facebench.runtime import model_packs
from tests.builders import crops_of, toy_detector, toy_recogniser
from tests.datasets import plain_records, write, write_files, write_rec, write_zip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data_manifests/README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_every_option_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for command in typer.main.get_command(app).commands.values():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        assert [flag for flag in flags if f"`{flag}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(errors="ignore"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_python_example(monkeypatch):
    for person in range(6):
        for n in range(6):
            Path(f"photos/{person}").mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (64, 64), (255, 6 * person, 6 * n)).save(f"photos/{person}/{n}.png")
    monkeypatch.setenv("FACEBENCH_DETECTOR", str(toy_detector("det.onnx", (64, 64))))
    exec(examples("docs/commands.md")[0], scope := {})
    assert scope["table"].model.nunique() == 2


def test_the_config_file_example(drawn):
    Path("recipe.toml").write_text(examples("docs/training.md", "toml")[0])
    config = facebench.train(drawn.split, config="recipe.toml", steps=2).config
    assert (config["sampler"], config["loss_options"]["margin"]) == ("sqrt", 0.4)


def test_the_study_example(drawn, monkeypatch):
    Path("study.toml").write_text(examples("docs/studies.md", "toml")[0])
    monkeypatch.setenv("FACES", str(drawn.manifest))
    assert facebench.study("study.toml", dry_run=True).estimate["runs"] == 5 * 3 * 5


def test_every_loss_and_its_options_are_documented():
    page = (ROOT / "docs/losses.md").read_text()
    assert [
        w
        for loss in facebench.losses().losses
        for w in (loss["name"], *loss["options"])
        if f"`{w}`" not in page
    ] == []


def test_the_loss_examples(drawn, cli):
    loop, own_loss = examples("docs/losses.md")
    net, batch = torch.nn.Linear(4, 512), (torch.randn(3, 4), torch.tensor([0, 1, 1]))
    scope = {"facebench": facebench, "torch": torch, "net": net, "class_counts": [1, 20], "batches": [batch]}
    before = net.weight.clone()
    exec(loop, scope)
    assert not torch.equal(net.weight, before)

    Path("my_module.py").write_text(own_loss)
    done = cli("train", drawn.split, "--loss", "my_module:MyLoss", "--margin", 0.4, "--steps", 2, "--json")
    assert done.json()["config"]["loss_options"] == {"scale": 64, "margin": 0.4}


def test_every_command_in_the_docs_parses():
    program, seen = typer.main.get_command(app), 0
    for page in [*PAGES, *ROOT.glob("examples/**/*.toml")]:
        for line in re.findall(
            r"(?m)^(?:[#$ ]|[A-Z_]+=\S+ )*facebench (.*)", page.read_text().replace("\\\n", "")
        ):
            name, *words = shlex.split(line, comments=True)
            program.commands[name].make_context(name, words)
            seen += 1
    assert seen > 50


@pytest.fixture
def researchers_files(drawn, monkeypatch):
    """The tutorial's inputs, as drawn faces, with a toy pack in buffalo_l's place."""
    monkeypatch.setattr(model_packs, "INSIGHTFACE_ROOT", "home")
    toy_detector("home/models/buffalo_l/det.onnx", (128, 128))
    toy_recogniser("home/models/buffalo_l/net.onnx")
    crops = {key: encoded(crop) for key, crop in crops_of(drawn.manifest).items()}
    labels = [int(key[10:14]) for key in crops]
    write_rec("faces_webface", plain_records(labels, crops.values()))

    def photos(people, first):
        """The toy detector sees a face in a red square."""
        files = {}
        for person, n in np.ndindex(people, 3):
            pixels = np.random.default_rng([first, person, n]).integers(0, 90, (64, 64, 3), np.uint8)
            files[f"P{person}/P{person}_{n + 1:04d}.jpg"] = encoded(pixels + np.uint8([165, 0, 0]))
        return files

    write_zip("photos.zip", photos(3, 0) | {"__MACOSX/._P0": b"", "P0/broken.jpg": b"\xff\xd8"})
    write_files("lfw", photos(20, 1))
    Path("pairs.txt").write_text("10 1\n" + "".join(f"P{n} 1 2\nP{n} 1 P{n + 10} 1\n" for n in range(10)))


def encoded(pixels):
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def run_commands(cli, script):
    for line in script.splitlines():
        done = cli(*shlex.split(line)[1:])
        assert done.code == 0, done.err
        assert "Next: " in done.out or "--dry-run" in line


def test_the_tutorial(researchers_files, cli):
    page = (ROOT / "docs/tutorial.md").read_text()
    for name, text in re.findall(r"Save this as `(.*?)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        shrunk = text.replace("seeds = 5", "seeds = 2").replace("[train]", "[train]\nsteps = 1")
        Path(name).write_text(shrunk)
    for script in examples("docs/tutorial.md", "sh"):
        run_commands(cli, script.replace("--preset cpu", "--preset cpu --device cpu"))
    exec(examples("docs/tutorial.md")[-1], scope := {})
    assert scope["run"].up_to_date and set(scope["table"].name) == {"cosface", "ours"}
    assert all(list(Path().glob(f"{name}.*")) for name in re.findall(r"\{(studies/.*)\}", page))
    if shutil.which("pdflatex"):
        log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], text=True)
        assert "Overfull" not in log


def test_the_readmes_commands(researchers_files, cli):
    (script,) = (block for block in examples("README.md", "sh") if block.startswith("facebench prepare"))
    run_commands(cli, script.replace("facebench train", "facebench train --steps 2"))
    assert "rank-1" in Path("report.html").read_text()


def test_the_exports_and_the_edit(drawn, trained, cli):
    whole = facebench.prepare(drawn.manifest, "data_manifests/lfw.parquet")
    facebench.split(whole, "data_manifests/quarter.parquet", test_identities=22, per_identity=3)
    _, _, images, model = examples("docs/export.md", "sh")
    run_commands(cli, images + model.replace("runs/quarter", str(trained)))
    assert all(Path(name).exists() for name in ("quarter/train.rec", "test-pairs.bin", "model.onnx"))
    exec(examples("data_manifests/README.md")[0], {})
    assert facebench.inspect("data_manifests/sure.parquet").edited


def test_one_file_and_one_line_extend_it(drawn, cli, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    form = r"`facebench/(\w+)/(\w+\.py)`.*?```python\n(.*?)```\s+In `(\w+)`: `\"(.*?)\": \"(.*?)\"`"
    for package, file, code, table, name, place in re.findall(form, page, re.DOTALL):
        write(f"new/{package}/{file}", code)
        module = import_module(f"facebench.{package}")
        monkeypatch.setattr(module, "__path__", [*module.__path__, str(Path("new", package).absolute())])
        monkeypatch.setitem(getattr(registry, table).places, name, place)
    crops = crops_of(drawn.manifest)
    with closing(sqlite3.connect("faces.db")) as database, database:
        database.execute("CREATE TABLE faces (person, image)")
        database.executemany(
            "INSERT INTO faces VALUES (?, ?)", [(k[:14], encoded(c)) for k, c in crops.items()]
        )

    faces = facebench.prepare("faces.db")
    assert (faces.kept, faces.identities) == (len(crops), 40)
    split = facebench.split(faces)
    run = facebench.train(split, loss="rare-margin", steps=2)
    rank1 = facebench.report(run, protocol="first-shot").results[0]
    assert (rank1["gallery"], rank1["probes"]) == (8, split.images["test"] - 8)
