from pathlib import Path

import pytest

TINY = """
from torch import nn


class Net(nn.Sequential):
    def __init__(self, dim):
        super().__init__(nn.AvgPool2d(16), nn.Flatten(), nn.Dropout(0.1), nn.Linear(147, dim))
"""


@pytest.fixture
def tiny():
    """A backbone that costs nothing, in the working folder."""
    Path("tiny_study_net.py").write_text(TINY)
    return "tiny_study_net:Net"


@pytest.fixture
def write_study(drawn, tiny):
    """Lines for the top of the file, and for its [train] table and after."""

    def write(top, train="steps = 4", name="study.toml"):
        small = f"backbone = '{tiny}'\ndim = 16\nbatch_size = 16"
        Path(name).write_text(f"source = '{drawn.manifest}'\n{top}\n[train]\n{small}\n{train}\n")
        return name

    return write
