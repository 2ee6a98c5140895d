import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import facebench
from tests.builders import crops_of, toy_recogniser
from tests.oracles import contiguous_folds, pair_figures, unit


def scores_of(vectors, pairs):
    return [unit(vectors[first]) @ unit(vectors[second]) for first, second in pairs]


def write_calfw(count=150):
    same = [f"P{n}_Q_000{k}.jpg {n * 10 // count + 1}" for n in range(count) for k in (1, 2)]
    different = [f"P{(n + k) % count}_Q_000{k + 2}.jpg 0" for n in range(count) for k in (0, 1)]
    Path("pairs.txt").write_text("\n".join(same + different))
    return Path("pairs.txt")


def images_of(path):
    lines = [line.split() for line in path.read_text().splitlines() if line[-1].isdigit()]
    return {name: name.rpartition("_")[0] for name, _ in lines}, lines


@pytest.mark.parametrize("name", ["calfw/pairs_CALFW.txt", "cplfw/pairs_CPLFW.txt"])
def test_two_lines_a_pair(world, name):
    path = world.real / name if world.real else write_calfw()
    people, lines = images_of(path)
    vectors, half = world.make(people), len(lines) // 4
    scores = scores_of(vectors, [(a[0], b[0]) for a, b in zip(lines[::2], lines[1::2], strict=True)])
    expected = pair_figures(scores, np.arange(2 * half) < half, np.tile(np.arange(half) * 10 // half, 2))
    assert world.figures(f"pairs={path}") == {None: world.close(expected)}
    assert world.report(f"pairs={path}")["results"][0]["resampled"] == "identities"


def test_a_lost_line_never_shifts_the_pairs(generated):
    generated.make(images_of(path := write_calfw())[0])
    path.write_text(path.read_text().partition("\n")[2])
    assert "line 29, starts a pair" in generated.run(f"pairs={path}").err


@pytest.mark.parametrize(
    ("header", "labels", "folder"), [("", "01", ""), ("a;b;Same\n", ["FALSE", "TRUE"], "C:\\data\\")]
)
def test_a_users_own_list(generated, header, labels, folder):
    vectors = generated.make({f"set/{n // 2}x/{n}.png": n // 2 for n in range(400)})
    keys = list(vectors)
    pairs, same = [(keys[n], keys[(n + 1) % 400]) for n in range(400)], np.arange(400) % 2 == 0
    Path("mine.csv").write_text(
        header
        + "".join(
            f"{folder}{a};{folder}{b};{labels[int(s)]}\n" for (a, b), s in zip(pairs, same, strict=True)
        )
    )
    expected = pair_figures(scores_of(vectors, pairs), same, contiguous_folds(400))
    assert generated.figures("pairs=mine.csv") == {None: generated.close(expected)}


@pytest.mark.parametrize(
    ("columns", "labels", "options"),
    [
        (["a", "b", "y"], (False, True), {"header": False, "index": False}),
        (["a", "b", "y"], ("different", "same"), {"header": False, "index": False}),
        (["a", "b", "same"], ("no", "yes"), {}),
        (["label", "img.1", "img.2"], (-1, 1), {"index": False}),
        (["Fold", "path A", "score", "path B", "Is Same"], (0.0, 1.0), {"sep": ";"}),
    ],
)
def test_a_list_as_pandas_saves_it(generated, columns, labels, options):
    keys = list(vectors := generated.make({f"Ann ({n}).png": n // 2 for n in range(400)}))
    pairs, same = [(keys[n], keys[(n + 1) % 400]) for n in range(400)], np.arange(400) % 2 == 0
    folds = np.arange(400) // 2 % 5 + 1 if "Fold" in columns else contiguous_folds(400)
    sides, known = iter(zip(*pairs, strict=True)), {"Fold": folds, "score": 0.5}
    known |= dict.fromkeys(("y", "same", "label", "Is Same"), np.take(labels, same.astype(int)))
    pd.DataFrame({c: known[c] if c in known else next(sides) for c in columns}).to_csv("mine.csv", **options)
    expected = pair_figures(scores_of(vectors, pairs), same, folds)
    assert generated.figures("pairs=mine.csv") == {None: generated.close(expected)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/1.jpg,a/1.png,1\na/1.jpg,b/1.jpg,0", "has only a/1.jpg"),
        ("a/1.jpg,a/2.jpg,0\na/1.jpg,b/1.jpg,1", "reverse"),
        ("a/1.jpg,a/2.jpg,1\na/1.jpg,b/1.jpg,0\n#a/2.jpg,b/1.jpg,0", "a row or a comment"),
        ("fold,a,b,label\n#N/A,a/1.jpg,a/2.jpg,1", "a row or a comment"),
        ("1,2,1\n1,3,0", "add the header"),
        ("a,b,c,label\na/1.jpg,a/2.jpg,x,1", "which columns"),
        ("a,b,label,fold\na/1.jpg,a/2.jpg,1,1\na/1.jpg,b/1.jpg,0,n/a", "line 3: the fold"),
        ("a,b,label\na/1.jpg,a/2.jpg,1\na/1.jpg,,0", "line 3: expected"),
    ],
)
def test_a_doubtful_list_is_refused(generated, text, message):
    generated.make({"a/1.jpg": 0, "a/2.jpg": 0, "b/1.jpg": 1})
    Path("mine.csv").write_text(text)
    assert message in generated.run("pairs=mine.csv").err


def test_names_that_end_alike_are_not_one_image(generated):
    generated.make({"1.jpg": 0, "2.jpg": 0})
    Path("mine.csv").write_text("ann/1.jpg,ann/2.jpg,1\nann/1.jpg,bob/2.jpg,0\n")
    assert "names ann/2.jpg" in generated.run("pairs=mine.csv").err


def test_a_bin_brings_its_images_and_training_can_watch_it(drawn, cli):
    facebench.export(drawn.manifest, "pairs.txt", pairs=400)
    facebench.export(drawn.manifest, "pairs.bin", pairs=400)
    matrix, crops = toy_recogniser("net.onnx"), crops_of(drawn.manifest)
    pixels = {key: crop.transpose(2, 0, 1) / 127.5 - 1 for key, crop in crops.items()}
    vectors = {key: (image + image[..., ::-1]).ravel() @ matrix for key, image in pixels.items()}
    listed = pd.read_csv("pairs.txt", sep="\t", header=None)
    expected = pair_figures(
        scores_of(vectors, listed[[0, 1]].to_numpy()), listed[2] == 1, contiguous_folds(400)
    )
    for on in ([], ["--on", drawn.split]):
        rows = cli(
            "report", "net.onnx", *on, "--protocol", "pairs=pairs.bin", "--preprocess", "arcface", "--json"
        ).json()["results"]
        assert {(row["metric"], row["far"]): row["value"] for row in rows} == pytest.approx(
            expected, abs=1e-4
        )
    assert rows[0]["resampled"] == "folds" and rows[0]["low"] < rows[0]["value"] < rows[0]["high"]

    assert "were trained on" in cli("train", drawn.split, "--steps", 1, "--validate", "pairs=pairs.bin").err
    unseen = pd.read_parquet(drawn.split).query("role == 'test'")[:40]
    images = [(drawn.folder / r.file).read_bytes()[r.offset :][: r.length] for r in unseen.itertuples()]
    Path("unseen.bin").write_bytes(pickle.dumps((images, [True, False] * 10)))
    assert "stay unseen" in cli("train", drawn.split, "--steps", 1, "--validate", "pairs=unseen.bin").err


def test_a_bin_that_names_code_is_refused(cli):
    toy_recogniser("net.onnx")
    Path("bad.bin").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    done = cli("report", "net.onnx", "--protocol", "pairs=bad.bin")
    assert done.code == 2 and "never run" in done.err and not Path("ran").exists()


def test_insightfaces_own_bin(shared):
    path = shared.data / "formats/small_lfw.bin"
    rows = facebench.report(shared.recogniser, protocol={"pairs": path}, preprocess="imagenet").results
    same = pickle.loads(path.read_bytes(), encoding="bytes")[1]
    assert (rows[0]["genuine"], rows[0]["impostor"]) == (sum(same), 10 - sum(same)) and rows[0][
        "value"
    ] >= 0.9


def write_cfp():
    rng, folder = np.random.default_rng(1), Path("cfp/Protocol")
    folder.mkdir(parents=True)
    for pose, count in (("frontal", 10), ("profile", 4)):
        paths = [
            f"../Data/Images/{p + 1:03d}/{pose}/{n + 1:02d}.jpg" for p in range(50) for n in range(count)
        ]
        (folder / f"Pair_list_{pose[0].upper()}.txt").write_text(
            "".join(f"{n} {path}\n" for n, path in enumerate(paths, 1))
        )
    for variant, count in (("FF", 10), ("FP", 4)):
        for fold in range(10):
            (place := folder / f"Split/{variant}/{fold + 1:02d}").mkdir(parents=True)
            for kind, step in (("same", 0), ("diff", 1)):
                people = [(5 * fold + n % 5, 5 * fold + (n + step) % 5) for n in range(15)]
                lines = [
                    f"{10 * a + rng.integers(5, 11)},{count * b + rng.integers(1, 5)}\n" for a, b in people
                ]
                (place / f"{kind}.txt").write_text("".join(lines))
    return folder.parent


def cfp_lists(folder):
    lines = {pose: (folder / f"Protocol/Pair_list_{pose}.txt").read_text().splitlines() for pose in "FP"}
    paths = {pose: [line.split()[1].removeprefix("../Data/Images/") for line in lines[pose]] for pose in "FP"}
    return paths, {path: path[:3] for path in paths["F"] + paths["P"]}


def test_cfp(world):
    folder = world.real / "cfp" if world.real else write_cfp()
    paths, people = cfp_lists(folder)
    vectors, expected = world.make(people), {}
    for variant in ("FP", "FF"):
        pairs, same, folds = [], [], []
        for file in (folder / "Protocol/Split" / variant).glob("*/*.txt"):
            for first, second in np.loadtxt(file, int, delimiter=",") - 1:
                pairs.append((paths["F"][first], paths[variant[1]][second]))
                same.append(file.stem == "same")
                folds.append(file.parent.name)
        expected[variant] = world.close(pair_figures(scores_of(vectors, pairs), same, folds))
    assert world.figures(f"cfp={folder}") == world.figures(f"cfp={folder}/Protocol") == expected


def test_cfp_never_loses_a_fold_in_silence(generated):
    generated.make(cfp_lists(write_cfp())[1])
    shutil.rmtree("cfp/Protocol/Split/FF/10")
    assert "holds no 10" in generated.run("cfp=cfp").err


def write_ytf():
    lines = [f"{n // 30 + 1}, {n % 30 + 1}, P_{n}/0, P_{n + n % 2}/3, {1 - n % 2}" for n in range(300)]
    Path("splits.txt").write_text(
        "\n".join(["split number, pair number, first name, second name, is same", *lines])
    )
    return Path("splits.txt")


def ytf_frames(path):
    lines = [line.replace(" ", "").split(",") for line in path.read_text().splitlines() if line[0].isdigit()]
    videos = dict.fromkeys(video for line in lines for video in line[2:4])
    return lines, {
        video: [f"{video}/{video[-1]}.{k}.jpg" for k in range(1 + n % 3)] for n, video in enumerate(videos)
    }


def test_ytf(world):
    lines, frames = ytf_frames(path := world.real / "ytf/splits.txt" if world.real else write_ytf())
    vectors = world.make(
        {key: video.split("/")[0] for video, keys in frames.items() for key in keys}, flip=False
    )
    videos = {video: np.mean([unit(vectors[key]) for key in keys], 0) for video, keys in frames.items()}
    scores, same = (
        scores_of(videos, [line[2:4] for line in lines]),
        np.array([line[4] == "1" for line in lines]),
    )
    folds = [line[0] for line in lines]
    assert world.figures(f"ytf={path}") == {None: world.close(pair_figures(scores, same, folds))}

    same[:7] = ~same[:7]
    Path("corrected.txt").write_text(
        "".join(f"{','.join(line)},{int(s)}\n" for line, s in zip(lines, same, strict=True))
    )
    assert world.figures("ytf=corrected.txt") == {
        "corrected labels": world.close(pair_figures(scores, same, folds))
    }


def test_a_video_without_frames_is_named(generated):
    generated.make(
        {key: 0 for video, keys in ytf_frames(write_ytf())[1].items() for key in keys if video != "P_4/3"}
    )
    assert "line 5, names the video P_4/3" in generated.run("ytf=splits.txt").err
