"""`report` on generated embeddings, against the usual way: one score matrix and scikit-learn's ROC.

python benchmarks/report.py
"""

import sys
import tempfile

import numpy as np
import pyarrow.parquet as pq
from harness import save_embeddings, show, time_command, time_python

SIZES = (1_300, 13_000, 130_000)
LARGEST_FOR_BASELINE = 13_000
DIM, IMAGES_A_PERSON, FAR = 128, 10, 1e-4


def generate(path: str, count: int) -> None:
    rng = np.random.default_rng(count)
    people = rng.integers(0, count // IMAGES_A_PERSON, count)
    vectors = rng.normal(size=(count // IMAGES_A_PERSON, DIM))[people] + rng.normal(0, 1.2, (count, DIM))
    keys = [f"{person}/{image}.jpg" for image, person in enumerate(people)]
    save_embeddings(path, keys, vectors)


def baseline(path: str) -> None:
    from sklearn.metrics import roc_curve

    table = pq.read_table(path)
    people = np.array([int(key.split("/")[0]) for key in table["key"].to_pylist()])
    vectors = np.stack(table["embedding"].to_numpy())
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores, same = vectors @ vectors.T, people[:, None] == people
    pairs = np.tri(len(people), k=-1, dtype=bool)
    far, tar, _ = roc_curve(same[pairs], scores[pairs])
    np.fill_diagonal(scores, -2)
    hits = (people[scores.argmax(1)] == people)[same.sum(1) > 1]
    print([float(hits.mean()), float(tar[far <= FAR].max())])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for count in SIZES:
            generate(path := f"{scratch}/{count}.parquet", count)
            ours = time_command("report", path, "--far", FAR)
            show(
                f"facebench report, {count:,}",
                ours,
                str([round(r["value"], 5) for r in ours.json()["results"][:2]]),
            )
            if count <= LARGEST_FOR_BASELINE:
                theirs = time_python(__file__, path)
                remark = (
                    f"{[round(value, 5) for value in theirs.json()]}  {theirs.seconds / ours.seconds:.1f}x"
                )
                show(f"matrix and scikit-learn, {count:,}", theirs, remark)


if __name__ == "__main__":
    baseline(sys.argv[1]) if sys.argv[1:] else main()
