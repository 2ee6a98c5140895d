from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import facebench
from facebench.align.template import TEMPLATE
from tests.builders import toy_recogniser
from tests.oracles import nearest_tar, unit

META = Path("IJBC/meta")


def write_pack(real=None, subjects=160, points=None):
    """The real galleries, or small ones; with generated probes, media, scores and pairs."""
    rng = np.random.default_rng(0)
    META.mkdir(parents=True)
    if real:
        galleries = [pd.read_csv(real / f"ijbc/ijbc_1N_gallery_G{n}.csv") for n in (1, 2)]
    else:
        people = np.arange(subjects).repeat(3)
        table = pd.DataFrame(
            {
                "TEMPLATE_ID": 7 * people + 1,
                "SUBJECT_ID": people + 900,
                "SIGHTING_ID": rng.integers(0, 2, len(people)),
            }
        )
        galleries = [table[people % 2 == n] for n in (0, 1)]
    enrolled = pd.concat(galleries)
    people = rng.choice(enrolled.SUBJECT_ID.unique(), 400)
    probes = pd.DataFrame(
        {
            "TEMPLATE_ID": 500_000 + np.arange(400).repeat(2),
            "SUBJECT_ID": people.repeat(2),
            "SIGHTING_ID": rng.integers(0, 2, 800),
        }
    )
    for name, table in {
        "gallery_G1": galleries[0],
        "gallery_G2": galleries[1],
        "probe_mixed": probes,
    }.items():
        table.to_csv(META / f"ijbc_1N_{name}.csv", index=False)

    faces = pd.concat([enrolled, probes]).sample(frac=1, random_state=0)
    faces = faces.assign(
        name=[f"{n + 1}.jpg" for n in range(len(faces))], score=rng.uniform(0.2, 1, len(faces)).round(3)
    )
    faces[["name", "TEMPLATE_ID", "SIGHTING_ID"]].to_csv(
        META / "ijbc_face_tid_mid.txt", sep=" ", header=False, index=False
    )
    points = " ".join(map(str, TEMPLATE.ravel() if points is None else points))
    (META / "ijbc_name_5pts_score.txt").write_text(
        "".join(f"{f.name} {points} {f.score}\n" for f in faces.itertuples())
    )
    subject = dict(zip(faces.TEMPLATE_ID, faces.SUBJECT_ID, strict=True))
    pairs = [
        (a, b, int(subject[a] == subject[b]))
        for a in enrolled.TEMPLATE_ID.unique()
        for b in probes.TEMPLATE_ID.unique()
    ]
    pairs = np.array([pair for pair in pairs if pair[2] or rng.random() < 0.3])
    np.savetxt(META / "ijbc_template_pair_label.txt", pairs, "%d")
    return SimpleNamespace(
        faces=faces,
        pairs=pairs,
        subject=subject,
        galleries=galleries,
        probes=probes,
        people=dict(zip(faces.name, faces.SUBJECT_ID, strict=True)),
    )


def expected_figures(pack, vectors, length=True, score=True):
    media = {}
    for face in pack.faces.itertuples():
        vector = (vectors[face.name] if length else unit(vectors[face.name])) * (face.score if score else 1)
        media.setdefault(face.TEMPLATE_ID, {}).setdefault(face.SIGHTING_ID, []).append(vector)
    templates = {
        name: unit(sum(np.mean(frames, 0) for frames in own.values())) for name, own in media.items()
    }
    scores, same = [templates[a] @ templates[b] for a, b, _ in pack.pairs], pack.pairs[:, 2]
    tars = {
        ("tar", 10.0**-n): nearest_tar(scores, same, 10.0**-n)[0] if 10**n <= sum(same == 0) else None
        for n in range(1, 7)
    }

    ranks, dirs = {}, {0.1: [], 0.01: []}
    for gallery in (table.TEMPLATE_ID.unique() for table in pack.galleries):
        enrolled, people = (
            np.array([templates[name] for name in gallery]),
            np.array([pack.subject[name] for name in gallery]),
        )
        mated, strangers = [], []
        for probe in pack.probes.TEMPLATE_ID.unique():
            found, own = enrolled @ templates[probe], people == pack.subject[probe]
            if own.any():
                ranks[probe] = np.sum(found >= found[own].max())
                mated.append(found[own].max() if ranks[probe] == 1 else -1)
            else:
                strangers.append(found.max())
        for far, rates in dirs.items():
            rates.append(
                np.mean(np.array(mated) > sorted(strangers)[-max(int(far * len(strangers) + 1e-9), 1)])
            )
    ranks = pd.Series(ranks)
    searches = {(f"rank{k}", None): (ranks <= k).mean() for k in (1, 5, 10)}
    searches["rank1_per_identity", None] = (ranks == 1).groupby(pack.subject).mean().mean()
    return {"1:1": tars, "1:N": searches | {("dir", far): np.mean(rates) for far, rates in dirs.items()}}


def test_ijb(world):
    pack = write_pack(world.real)
    expected = expected_figures(pack, world.make(pack.people))
    assert world.figures("ijb=IJBC") == {
        variant: world.close(figures) for variant, figures in expected.items()
    }


@pytest.mark.parametrize("pooling", ["length", "score", "equal"])
def test_other_poolings(generated, pooling):
    pack = write_pack()
    expected = expected_figures(pack, generated.make(pack.people), pooling == "length", pooling == "score")
    assert generated.figures("ijb=IJBC/meta", "--pooling", pooling) == {
        v: generated.close(f) for v, f in expected.items()
    }


def test_files_as_people_save_them(generated):
    generated.make(write_pack().people)
    clean = generated.figures("ijb=IJBC")
    for path in META.glob("*.txt"):
        lines = path.read_text().replace(" ", ";").splitlines()[:: -1 if "5pts" in path.name else 1]
        path.write_text("\ufeffMy copy\r\n\r\n" + "\r\n".join(lines).replace(".5", ",5"))
    assert generated.figures("ijb=IJBC") == clean


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("template_pair_label.txt", "1 2 0", "template 2, which has no image"),
        ("template_pair_label.txt", "1 -99 0", "template -99"),
        ("template_pair_label.txt", "1 8 2", "must be 1 or 0"),
        ("template_pair_label.txt", "1 8", "expected two templates"),
        ("face_tid_mid.txt", "extra.jpg 1 1", "names extra.jpg"),
        ("name_5pts_score.txt", "1.jpg" + " nan" * 11, "line 1281"),
        ("1N_gallery_G2.csv", "1,5,0", "second subject"),
    ],
)
def test_damaged_files_are_named(generated, name, line, message):
    generated.make(write_pack().people)
    with (META / f"ijbc_{name}").open("a") as file:
        print(line, file=file)
    done = generated.run("ijb=IJBC")
    assert done.code == 2 and message in done.err


def test_the_pack_alone_is_enough_and_its_landmarks_are_used(cli):
    from insightface.utils.face_align import norm_crop
    from PIL import Image

    points, rng = TEMPLATE * 0.5 + 4, np.random.default_rng(0)
    pack, matrix, vectors = write_pack(subjects=20, points=points.ravel()), toy_recogniser("net.onnx"), {}
    looks = {person: rng.uniform(60, 200, (4, 4, 3)) for person in set(pack.people.values())}
    Path("IJBC/loose_crop").mkdir()
    for name, person in pack.people.items():
        photo = Image.fromarray((looks[person] + rng.uniform(-55, 55, (4, 4, 3))).astype(np.uint8)).resize(
            (64, 64)
        )
        photo.save(f"IJBC/loose_crop/{name}", "PNG")
        pixels = norm_crop(np.asarray(photo), points).transpose(2, 0, 1) / 127.5 - 1
        vectors[name] = (pixels + pixels[..., ::-1]).ravel() @ matrix
    rows = facebench.report("net.onnx", protocol="ijb=IJBC", preprocess="arcface", far=0.1).results
    expected = expected_figures(pack, vectors)
    assert [rows[0]["value"], rows[1]["value"]] == pytest.approx(
        [expected["1:1"]["tar", 0.1], expected["1:N"]["rank1", None]], abs=0.03
    )

    Path("other.txt").write_text(
        "".join(f"{name} {' '.join(map(str, points.ravel() + 9))}\n" for name in pack.people)
    )
    other = facebench.prepare("IJBC/loose_crop", "other.parquet", format="unlabelled", landmarks="other.txt")
    assert (
        facebench.report("net.onnx", on=other, protocol="ijb=IJBC", preprocess="arcface", far=0.1).results
        == rows
    )
