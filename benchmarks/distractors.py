"""MegaFace on generated embeddings of the real size, against faiss's flat index.

python benchmarks/distractors.py [--distractors N] [--folder FOLDER]

Needs faiss-cpu. faiss finds each probe's ten nearest distractors, which gives rank-1 and rank-10. facebench
gives those, the CMC to rank 100 and TAR at 1e-6, for each of three cleanings. Both start from embeddings in
memory. FOLDER keeps the generated files.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from harness import Timing, save_embeddings, show, time_command, time_python, timed

PROBES, PEOPLE, DIM = 3_530, 80, 512
NOISY_PROBES, NOISY_DISTRACTORS = 24, 707
OWNERS = np.arange(PROBES) * PEOPLE // PROBES
# Faces fill few of their dimensions, so impostors score far higher than independent numbers would.
SPREADS = (1 / (1 + np.arange(DIM) / 40)).astype(np.float32)


def generate(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((PROBES + count, DIM), np.float32)
    vectors[:PROBES] *= rng.lognormal(-0.45, 0.3, (PROBES, 1))
    centres = rng.standard_normal((PEOPLE, DIM), np.float32)
    vectors[:PROBES] += centres[OWNERS]
    noisy = PROBES + rng.choice(
        count, min(NOISY_DISTRACTORS, count * NOISY_DISTRACTORS // 10**6 + 1), replace=False
    )
    vectors[noisy] = 0.7 * vectors[noisy] + centres[rng.integers(0, PEOPLE, len(noisy))]
    wrong = rng.choice(PROBES, NOISY_PROBES, replace=False)
    vectors[wrong] = rng.standard_normal((NOISY_PROBES, DIM))
    vectors *= SPREADS

    keys = [f"Person_{owner}/Person_{owner}_{n}.png" for n, owner in enumerate(OWNERS)]
    keys += [f"{n % 900 + 100}/{n // 2}@N00/{n}_0.jpg" for n in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "facescrub_features_list.json").write_text(
        json.dumps({"path": keys[:PROBES], "id": OWNERS.tolist()})
    )
    (folder / f"megaface_features_list.json_{count}_1").write_text(json.dumps({"path": keys[PROBES:]}))
    (folder / "facescrub_noises.txt").write_text("".join(keys[n].split("/")[1] + "\n" for n in wrong))
    (folder / "megaface_noises.txt").write_text("".join(keys[n] + "\n" for n in noisy))
    save_embeddings(folder / "embeddings.parquet", keys, vectors)


def with_faiss(folder: Path) -> None:
    import faiss
    import pyarrow.parquet as pq

    column = pq.read_table(folder / "embeddings.parquet")["embedding"]
    vectors = np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks]).reshape(-1, DIM)
    probes = vectors[:PROBES]

    def search() -> np.ndarray:
        faiss.normalize_L2(vectors)
        index = faiss.IndexFlatIP(DIM)
        index.add(vectors[PROBES:])
        return index.search(probes, 10)[0]

    seconds, nearest = timed(search)
    first, second = np.nonzero((OWNERS[:, None] == OWNERS) & ~np.eye(PROBES, dtype=bool))
    mates = (probes @ probes.T)[first, second]
    print([seconds, [float(np.mean(mates > nearest[first, rank])) for rank in (0, 9)]])


def with_facebench(folder: Path, precision: str) -> None:
    import torch  # noqa: F401  # loaded beforehand, as faiss is

    from facebench.embed.ready import ReadyEmbeddings
    from facebench.protocols.base import Choices
    from facebench.protocols.megaface import MegaFace
    from facebench.results.shelf import Shelf
    from facebench.scoring import screening

    if precision == "fp32":  # as on a CPU without AVX-512 VNNI
        screening.INT8_FROM = np.inf
    model, protocol = (
        ReadyEmbeddings(folder / "embeddings.parquet"),
        MegaFace(folder, Choices()),
    )
    protocol = Shelf([model.as_manifest(None, labelled=False)], []).test_for(protocol).protocol
    embeddings = model.embed(protocol.rows, folder)
    seconds, parts = timed(lambda: protocol.score(embeddings))
    print([seconds, [figure.value for part in parts for figure in part.figures]])


def compare(folder: Path, count: int) -> None:
    def job(name: str) -> Timing:
        return time_python(__file__, "--folder", folder, "--distractors", count, "--job", name)

    if not (folder / "embeddings.parquet").exists():
        job("generate")
    theirs = job("faiss")
    baseline, ranks = theirs.json()
    print(f"faiss           {baseline:6.2f} s  {ranks} are rank-1 and rank-10", flush=True)
    figures = []
    for precision in ("fp32", "int8"):
        seconds, values = job(precision).json()
        figures.append(values)
        print(f"facebench, {precision} {seconds:6.2f} s  {values[:2]}  {baseline / seconds:.1f}x", flush=True)
    command = time_command("report", folder / "embeddings.parquet", "--protocol", f"megaface={folder}")
    equal = figures[0] == figures[1] == [row["value"] for row in command.json()["results"]]
    show("facebench report", command, f"all {len(values)} figures equal in each precision: {equal}")
    show("faiss's process", theirs, f"{theirs.seconds / command.seconds:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distractors", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job == "generate":
        generate(arguments.folder, arguments.distractors)
    elif arguments.job == "faiss":
        with_faiss(arguments.folder)
    elif arguments.job:
        with_facebench(arguments.folder, arguments.job)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments.folder or Path(scratch), arguments.distractors)


if __name__ == "__main__":
    main()
