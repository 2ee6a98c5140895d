import math
import sys
import types
from pathlib import Path

import pytest
import torch

import facebench
from facebench import FacebenchError
from facebench.losses.cosface import CosFace
from tests.training.test_train import QUICK

SOURCE = """
from facebench.losses.cosface import CosFace
GAP = 0.1
def shrink(cosine):
    return cosine - GAP
class Mine(CosFace):
    def target(self, cosine, labels):
        return shrink(cosine)
"""


def test_a_run_notices_an_edit_to_its_loss_but_not_to_the_rest_of_the_file(drawn):
    options = QUICK | {"loss": "edited:Mine", "steps": 1}
    Path("edited.py").write_text(SOURCE)
    facebench.train(drawn.split, "run", **options)
    Path("edited.py").write_text(f"# A comment\n{SOURCE}\nclass Another(Mine):\n    pass\n")
    assert facebench.train(drawn.split, "run", **options).up_to_date
    Path("edited.py").write_text(SOURCE.replace("0.1", "0.25"))
    with pytest.raises(FacebenchError, match="code of edited:Mine has changed"):
        facebench.train(drawn.split, "run", **options)


class Unsavable(CosFace):
    def get_extra_state(self):
        return {"steps": 1}


class Scalar(CosFace):
    def class_state(self):
        return {"scale": torch.tensor(1.0)}


class Infinite(CosFace):
    def __init__(self, class_counts, dim):
        super().__init__(class_counts, dim)
        self.register_buffer("lowest", torch.tensor(math.inf))


@pytest.mark.parametrize(
    ("name", "message"), [("Unsavable", "only tensors"), ("Scalar", "must give tensors of shape")]
)
def test_state_that_cannot_be_stored_fails_before_the_first_step(drawn, name, message):
    with pytest.raises(FacebenchError, match=message):
        facebench.train(drawn.split, "run", loss=f"{__name__}:{name}", **QUICK)
    assert not Path("run").exists()


def test_a_buffer_that_starts_infinite_is_no_divergence(drawn):
    assert facebench.train(drawn.split, loss=f"{__name__}:Infinite", steps=2, **QUICK).final_loss > 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def targets(self, cosine, labels): return cosine - 1", "Did you mean `target`"),
        ("def target(self, cosine, labels): cosine - 1", "returns None"),
        ("def target(self, cosine, labels): return cosine - labels.ravel()", "must return their shape"),
        ("def target(self, cosine, labels): return cosine - self.margin", "line 3, `def target"),
        ("def target(self, cosine, labels): return (50 * cosine).acos()", "gives NaN"),
        ("def target(self, cosine, labels) return cosine", "line 3). Mend it"),
        ("def __init__(self): pass", "cannot be made from (class_counts, dim)"),
    ],
)
def test_a_mistake_in_ones_own_loss_is_named(drawn, cli, tmp_path, body, message):
    Path(f"{tmp_path.name}.py").write_text(
        f"import facebench\nclass Mine(facebench.losses.CosineLoss):\n    {body}"
    )
    done = cli("train", drawn.split, "--loss", f"{tmp_path.name}:Mine", "--steps", 2)
    assert done.code == 2 and message in done.err


def test_a_class_from_a_notebook_trains_and_its_edits_are_noticed(drawn, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))

    def train(margin, factor):
        cell = f"import facebench\nMARGIN = {margin}\nclass Mine(facebench.losses.CosineLoss):\n"
        exec(
            cell + f"    def target(self, cosine, labels): return cosine - {factor} * MARGIN", vars(notebook)
        )
        return facebench.train(drawn.split, "run", loss=notebook.Mine, steps=1)

    assert train(0.1, 2).config["loss"] == "notebook:Mine" and train(0.1, 2).up_to_date
    for edit in ((0.2, 2), (0.1, 3)):
        with pytest.raises(facebench.FacebenchError, match="has changed"):
            train(*edit)
