"""Each example runs, shrunk, on drawn faces in the benchmarks' layouts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import facebench
from facebench.studies.design import read_design
from tests.builders import crops_of
from tests.protocols.test_blufr import write_config
from tests.protocols.test_ijb import write_pack
from tests.protocols.test_megaface_protocol import write_lists
from tests.protocols.test_pair_protocols import write_ytf, ytf_frames

EXAMPLES = Path(__file__).parents[2] / "examples"


def write_crops(folder, keys, faces):
    rng = np.random.default_rng(list(folder.encode()))
    for number, key in enumerate(keys):
        crop = faces[number % len(faces)].copy()
        crop[:16, :16] = rng.integers(0, 256, 3)  # so that no two are the same image
        (path := Path(folder, key)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(path, "JPEG")
    return folder


@pytest.fixture(scope="module")
def stand_ins(drawn, tmp_path_factory):
    folder, faces = tmp_path_factory.mktemp("stand-ins"), list(crops_of(drawn.manifest).values())

    def manifest(name, keys, **options):
        return facebench.prepare(
            write_crops(name, keys, faces), f"{name}.parquet", aligned=True, **options
        ).manifest

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        keys, labels, _ = write_config()
        Path("blufr.mat").rename("blufr_lfw_config.mat")
        photos = [[int(key[-8:-4]) for key in np.array(keys)[labels == person]] for person in range(150)]
        lines = [
            f"P{p}\t{photos[p][0]}\t{photos[p][1]}"
            if p % 10 < 5
            else f"P{p}\t{photos[p][0]}\tP{p + 1}\t{photos[p + 1][0]}"
            for p in range(100)
        ]
        Path("pairs.txt").write_text("\n".join(["10\t5", *lines]))
        Path("peopleDevTest.txt").write_text("P100\t3\n")
        Path("peopleDevTrain.txt").write_text("".join(f"P{p}\t3\n" for p in range(100)))
        write_crops("IJBC/loose_crop", write_pack(subjects=100).faces.name, faces)
        probes, lists, _ = write_lists()
        frames = [key for video in ytf_frames(write_ytf())[1].values() for key in video]
        places = {
            "MF2": drawn.manifest,
            "MS1MV2": drawn.manifest,
            "CASIA": manifest("casia", [f"{n % 9:07d}/{n}.jpg" for n in range(45)]),
            "LFW_DIR": manifest("lfw", keys),
            "LFW_LISTS": ".",
            "IJBC": "IJBC",
            "YTF": manifest("ytf", frames, format="unlabelled"),
            "YTF_SPLITS": "splits.txt",
            "MEGAFACE_DEVKIT": "devkit",
            "FACESCRUB": manifest("facescrub", probes),
            "MEGAFACE_DISTRACTORS": manifest(
                "flickr", dict.fromkeys(lists[0] + lists[1]), format="unlabelled"
            ),
        }
    return {name: str(folder / place) for name, place in places.items()}


@pytest.fixture
def variables(stand_ins, monkeypatch):
    for name, place in stand_ins.items():
        monkeypatch.setenv(name, place)


@pytest.mark.parametrize(
    ("name", "changes", "runs", "tables", "figure"),
    [
        (
            "imbalance-as-training",
            {"fractions": ["1/4", 1]},
            12,
            {"identities", "heldout", "megaface"},
            "imbalance",
        ),
        ("imbalance-as-tests", {"split.identities": 20}, 6, {"identities"}, "imbalance"),
        ("benchmarks", {}, 7, {"IJB-C", "LFW", "BLUFR", "YTF"}, "roc"),
        ("sweeps", {}, 21, {"LFW", "BLUFR"}, "sweep-train-scale"),
        ("broadface-queue", {}, 9, {"IJB-C"}, "sweep-train-broadface"),
    ],
)
def test_the_papers_experiments(variables, tiny, name, changes, runs, tables, figure):
    shrunk = {"seeds": 1, "train.steps": 3, "train.batch_size": 16, "train.backbone": tiny, "train.dim": 8}
    done = facebench.study(EXAMPLES / f"paper/{name}.toml", "out", changes=shrunk | changes)
    assert {cell["status"] for cell in done.cells} == {"done"}, done.notes
    assert len({cell["run"] for cell in done.cells}) == runs
    assert {row["test"] for row in done.summary if row["shown"] and row["value"] is not None} == tables
    assert any(file.endswith(f"-{figure}.pdf") for file in done.files)


@pytest.mark.parametrize(
    "path", [EXAMPLES / "lfw-imbalance.toml", *sorted(EXAMPLES.glob("adacm/*.toml"))], ids=lambda p: p.stem
)
def test_the_other_examples_are_valid(variables, monkeypatch, drawn, path):
    shutil.copy(EXAMPLES / "adacm/forms.py", ".")
    for name in ("CFP", "LONG_TAIL"):
        monkeypatch.setenv(name, str(drawn.manifest))
    design = read_design(path, {}, "cpu", facebench.__version__)
    assert len(design.seeds) >= 3 and "adacm" in {variant.recipe.loss for variant in design.variants}
