import math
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
