"""`curate`'s search for each image's two nearest neighbours, against faiss's flat index on all pairs.

python benchmarks/neighbours.py [--images N ...]

Needs faiss-cpu. The embeddings are generated: 46 a person, as in CASIA, at a cosine of 0.7. One in a hundred
is a copy under another identity. faiss is timed on a sample of the queries and scaled up, and recall is
against our exact search for that sample.
"""

import argparse

import numpy as np
from harness import time_python, timed

DIM, IMAGES_A_PERSON, FLOOR, SAMPLE = 512, 46, 0.6, 4096
COPY_COSINES = (0.99, 0.95, 0.9, 0.8)


def generate(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last rows are copies of the first."""
    rng, spreads = np.random.default_rng(count), 1 / (1 + np.arange(DIM, dtype=np.float32) / 100)

    def directions(count: int) -> np.ndarray:
        vectors = rng.standard_normal((count, DIM), np.float32) * spreads
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    people, centres = rng.integers(0, count // IMAGES_A_PERSON, count), directions(count // IMAGES_A_PERSON)
    vectors = np.empty((count, DIM), np.float32)
    for rows in np.array_split(np.arange(count), count // 10_000):
        vectors[rows] = 0.7**0.5 * centres[people[rows]] + 0.3**0.5 * directions(len(rows))
    cosines = np.resize(COPY_COSINES, count // 100)[:, None]
    vectors[-len(cosines) :] = cosines * vectors[: len(cosines)] + np.sqrt(1 - cosines**2) * directions(
        len(cosines)
    )
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return vectors, people, cosines.ravel()


def ours(count: int) -> None:
    from facebench.scoring.neighbours import nearest, nearest_in_cells
    from facebench.scoring.search import Side

    vectors, people, cosines = generate(count)
    everyone, step = Side(vectors, np.arange(count)), count // 1000
    seconds, found = timed(lambda: nearest_in_cells(everyone, people, 2, FLOOR))
    pairs = found.first.astype(np.int64) * count + found.second
    exact = nearest(Side(vectors, everyone.rows[::step]), everyone, 3, FLOOR)
    first = exact.first.astype(np.int64) * step
    recall = np.isin((first * count + exact.second)[first != exact.second], pairs).mean()
    copies = np.isin(everyone.rows[-len(cosines) :] * count + np.arange(len(cosines)), pairs)
    print([seconds, float(recall), [round(float(copies[cosines == one].mean()), 4) for one in COPY_COSINES]])


def theirs(count: int) -> None:
    import faiss

    index, vectors = faiss.IndexFlatIP(DIM), generate(count)[0]
    index.add(vectors)
    print(timed(lambda: index.search(vectors[:SAMPLE], 3))[0] * count / SAMPLE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", nargs="+", type=int, default=[49_062, 490_623])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        return {"ours": ours, "faiss": theirs}[arguments.job](arguments.images[0])
    for count in arguments.images:
        process = time_python(__file__, "--images", count, "--job", "ours")
        seconds, recall, copies = process.json()
        line = (
            f"{count:>10,}{seconds:8.1f} s{process.peak_gb:6.2f} GB  recall {recall:.2%}, of copies {copies}"
        )
        if count <= 10**6:
            baseline = time_python(__file__, "--images", count, "--job", "faiss").json()
            line += f"  faiss {baseline:,.0f} s  {baseline / seconds:.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
