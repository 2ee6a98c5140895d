"""IJB-C 1:1 on generated embeddings and lists of the real sizes, against the usual way.

python benchmarks/ijb.py [FOLDER]

The usual way is that of insightface's scripts: pandas reads the lists, a loop pools each template's media,
float64 vectors are gathered for each pair, and scikit-learn draws the ROC. FOLDER keeps the generated files.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import save_embeddings, show, time_command, time_python, timed
from pyarrow import csv

IMAGES, DIM, SUBJECTS, PROBES, PAIRS = 469_375, 512, 3_531, 19_593, 15_658_489
FARS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


def generate(folder: Path) -> None:
    rng, count = np.random.default_rng(0), SUBJECTS + PROBES
    (folder / "meta").mkdir(parents=True)

    def write(name: str, *columns: object) -> None:
        table = pa.table(list(columns), [str(n) for n in range(len(columns))])
        options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
        csv.write_csv(table, folder / "meta" / f"ijbc_{name}.txt", options)

    subjects = np.r_[np.arange(SUBJECTS), rng.integers(0, SUBJECTS, PROBES)]
    ids, popularity = np.sort(rng.choice(190_000, count, replace=False)), rng.lognormal(0, 1, count)
    templates = np.sort(
        np.r_[np.arange(count), rng.choice(count, IMAGES - count, p=popularity / popularity.sum())]
    )
    names = [f"{n + 1}.jpg" for n in range(IMAGES)]
    write("face_tid_mid", names, ids[templates], np.cumsum(rng.random(IMAGES) < 0.3))
    write(
        "name_5pts_score",
        names,
        *rng.uniform(30, 200, (10, IMAGES)).round(3),
        rng.uniform(0.5, 1, IMAGES).round(3),
    )

    chosen = np.zeros((SUBJECTS, PROBES), bool)
    chosen[subjects[SUBJECTS:], np.arange(PROBES)] = True
    chosen.flat[rng.choice(np.flatnonzero(~chosen), PAIRS - PROBES, replace=False)] = True
    first, second = chosen.nonzero()
    second += SUBJECTS
    write("template_pair_label", ids[first], ids[second], (first == subjects[second]).astype(np.int8))

    centres = rng.standard_normal((SUBJECTS, DIM), np.float32)[subjects]
    centres += rng.lognormal(0.2, 0.5, (count, 1)) * rng.standard_normal((count, DIM), np.float32)
    vectors = rng.standard_normal((IMAGES, DIM), np.float32)
    vectors += centres[templates]
    save_embeddings(folder / "embeddings.parquet", names, vectors)


def usual(folder: Path) -> None:
    import pandas as pd
    from sklearn.metrics import roc_curve
    from sklearn.preprocessing import normalize

    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / "meta" / f"ijbc_{name}.txt", sep=" ", header=None)

    reading, (faces, found, pairs) = timed(
        lambda: [read(name) for name in ("face_tid_mid", "name_5pts_score", "template_pair_label")]
    )
    column = pq.read_table(folder / "embeddings.parquet")["embedding"].combine_chunks()
    embeddings = column.flatten().to_numpy().reshape(-1, DIM)
    templates, media, (first, second, same) = faces[1].to_numpy(), faces[2].to_numpy(), pairs.to_numpy().T

    def score() -> list[float]:
        weighted, ids = embeddings * found[[11]].to_numpy(np.float32), np.unique(templates)
        pooled = np.zeros((len(ids), DIM))
        for place, template in enumerate(ids):
            (own,) = np.where(templates == template)
            vectors, own_media = weighted[own], media[own]
            pooled[place] = np.sum([vectors[own_media == one].mean(0) for one in np.unique(own_media)], 0)
        pooled, places, scores = normalize(pooled), np.zeros(ids.max() + 1, int), np.zeros(len(same))
        places[ids] = np.arange(len(ids))
        for start in range(0, len(same), 100_000):
            part = slice(start, start + 100_000)
            scores[part] = np.sum(pooled[places[first[part]]] * pooled[places[second[part]]], -1)
        fars, tars, _ = (values[::-1] for values in roc_curve(same, scores))
        return [float(tars[np.abs(fars - far).argmin()]) for far in FARS]

    print([reading, *timed(score)])


def ours(folder: Path) -> None:
    from facebench.embed.ready import ReadyEmbeddings
    from facebench.protocols.base import Choices
    from facebench.protocols.ijb import Ijb
    from facebench.results.rows import measure
    from facebench.results.shelf import Shelf

    model, rounds = ReadyEmbeddings(folder / "embeddings.parquet"), []
    reading, protocol = timed(lambda: Ijb(folder, Choices()))
    protocol = Shelf([model.as_manifest(None, labelled=False)], []).test_for(protocol).protocol
    embeddings = model.embed(protocol.rows, folder)
    for _ in range(3):
        scoring, (part,) = timed(lambda: protocol.score(embeddings))
        rounds.append((scoring, timed(lambda part=part: measure(part, "", "", {}))[0]))
    print([reading, *map(median, zip(*rounds, strict=True))])


def compare(folder: Path) -> None:
    if not (folder / "embeddings.parquet").exists():
        time_python(__file__, folder, "generate")
    command = time_command("report", folder / "embeddings.parquet", "--protocol", f"ijb={folder}")
    reading, scoring, intervals = time_python(__file__, folder, "ours").json()
    theirs = time_python(__file__, folder, "usual")
    their_reading, their_scoring, tars = theirs.json()
    print(
        f"reading the lists  {reading:6.2f} s, pandas {their_reading:6.2f} s  {their_reading / reading:.1f}x"
    )
    print(
        f"scoring            {scoring:6.2f} s, usual  {their_scoring:6.2f} s  {their_scoring / scoring:.1f}x"
    )
    print(f"intervals          {intervals:6.2f} s")
    show("facebench report", command, str([round(row["value"], 6) for row in command.json()["results"]]))
    show("the usual way", theirs, f"{np.round(tars, 6).tolist()}  {theirs.seconds / command.seconds:.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {"generate": generate, "usual": usual, "ours": ours}
        (jobs[sys.argv[2]] if sys.argv[2:] else compare)(Path(sys.argv[1] if sys.argv[1:] else scratch))
