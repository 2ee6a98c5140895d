from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import facebench
from facebench import FacebenchError
from facebench.training.config import configure
from facebench.training.config_file import merge_config_file

RECIPE = """loss = "curricularface"
batch-size = 16
epochs = 9
margin = 0.4
[loss_options]
rate = 0.5
scale = 8
"""


@pytest.mark.parametrize(
    "text", [RECIPE, "\ufeff" + RECIPE.replace("\n", "\r\n\r\n").replace("epochs", "Epochs")]
)
def test_the_command_line_overrides_the_file(drawn, cli, text):
    Path("recipe.toml").write_bytes(text.encode())
    config = cli(
        "train", drawn.split, "--config", "recipe.toml", "--steps", 1, "--scale", 32, "--json"
    ).json()["config"]
    assert (config["loss"], config["batch_size"], config["epochs"], config["steps"]) == (
        "curricularface",
        16,
        None,
        1,
    )
    assert config["loss_options"] == {"scale": 32, "margin": 0.4, "rate": 0.5}


def test_one_losss_options_do_not_pass_to_another(drawn):
    Path("recipe.toml").write_text(RECIPE)
    with pytest.raises(FacebenchError, match="are for curricularface, not arcface"):
        facebench.train(drawn.split, config="recipe.toml", loss="arcface")


def test_an_option_that_does_nothing_is_noted_and_makes_no_other_run(capsys):
    assert configure("cpu", {"compensate": False, "per_identity": 2}) == configure("cpu", {})
    assert "compensate does nothing without --broadface" in capsys.readouterr().err


def test_paths_start_from_the_files_folder():
    Path("recipes").mkdir()
    Path("recipes/a.toml").write_text('init = "run"\nvalidate = ["heldout", "pairs=p.txt"]')
    options = merge_config_file(Path("recipes/a.toml"), {}, ["init", "validate"])
    assert options["init"] == Path("recipes/run")
    assert options["validate"] == ["heldout", f"pairs={Path('recipes/p.txt')}"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss: arcface", "not UTF-8 TOML"),
        ("a = " + "[" * 5000, "not UTF-8 TOML"),
        ("epoch = 3", "Did you mean 'epochs'"),
        ('epochs = "3"', "must be a whole number"),
        ("lr = true", "must be a number"),
        ("lr = 2020-01-01", "must be a number"),
        ("batch-size = 8\nbatch_size = 4", "twice"),
        ("loss_options = 3", "must be a table"),
        ("preset = [1]", "must be text"),
        ("margin = 0.1\n[loss_options]\nmargin = 0.2", "twice"),
        ('[loss]\nname = "arcface"', "write loss ="),
        ('loss = "shutil:rmtree"', "name it yourself with --loss"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_named(drawn, text, message):
    Path("recipe.toml").write_text(text)
    with pytest.raises(FacebenchError, match=message):
        facebench.train(drawn.split, config="recipe.toml")


@given(
    st.sampled_from(["loss", "dim", "lr", "sampler", "broadface", "loss_options", "accumulate"]),
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.floats()
    | st.text("abc", max_size=3)
    | st.lists(st.integers()),
)
def test_any_value_is_taken_as_it_is_or_refused(name, value):
    try:
        config = configure("cpu", {name: value})
    except FacebenchError:
        return
    assert value is None or getattr(config, name) == value
