import re
from pathlib import Path

import pytest
import torch
import typer
from PIL import Image

import facebench
from facebench.cli.main import app
from tests.builders import toy_detector

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data_manifests/README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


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
    monkeypatch.setenv("FACEBENCH_DETECTOR", str(toy_detector("det.onnx")))
    exec(examples("docs/commands.md")[0], scope := {})
    assert scope["table"].model.nunique() == 2


def test_the_config_file_example(drawn):
    Path("recipe.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1]
    )
    config = facebench.train(drawn.split, config="recipe.toml", steps=2).config
    assert (config["sampler"], config["loss_options"]["margin"]) == ("sqrt", 0.4)


def test_the_study_example(drawn, monkeypatch):
    Path("study.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)[1]
    )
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
