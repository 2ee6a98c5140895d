"""Writes the folder named after the installed facebench. Those of released versions are never rewritten."""

import os
import shutil
from pathlib import Path

import facebench
from facebench.synthetic.dataset import write_faces

NET = """from torch import nn


def net(dim):
    return nn.Sequential(nn.AvgPool2d(28), nn.Flatten(), nn.Linear(48, dim))
"""
STUDY = """source = "faces.parquet"
losses = ["cosface", "adacm"]
fractions = ["1/4"]
seeds = 2

[split]
per_identity = 2

[train]
preset = "cpu"
backbone = "stored_net:net"
steps = 2
dim = 4

[tests]
heldout = false

[tests.identities]
far = 0.2
"""
TRAINING = {"preset": "cpu", "backbone": "stored_net:net", "steps": 2, "dim": 4, "device": "cpu"}

if __name__ == "__main__":
    (folder := Path(__file__).with_name(facebench.__version__)).mkdir()
    os.chdir(folder)
    Path("stored_net.py").write_text(NET)
    Path("study.toml").write_text(STUDY)
    write_faces(Path("photos"), Path("points.txt"), [5, 4, 3, 3, 3, 3], seed=2)
    faces = facebench.prepare("photos", "faces.parquet", landmarks="points.txt")
    quarter = facebench.split(faces, "quarter.parquet", uniform_frac="1/4", per_identity=2)
    run = facebench.train(quarter, "run", **TRAINING)
    facebench.report(run, backbone=TRAINING["backbone"], far=0.2, output="results.json")
    study = facebench.study("study.toml", "study", device="cpu")
    for name in ("photos", "study/figures"):
        shutil.rmtree(name)
    for path in [Path("points.txt"), Path("study/study.html"), *Path().rglob(".lock")]:
        path.unlink()
