"""How often the 95% intervals cover the truth, in simulation.

python benchmarks/intervals.py [--trials N] [--seed N] [--design NAME ...]

People differ in how hard they are, and some look alike, so that scores which share a person are correlated.
A second model sees the same faces with more noise. The truth of a rate is taken from millions of independent
pairs; that of a figure which depends on the gallery is its mean over all trials.
"""

import argparse
from collections import defaultdict

import numpy as np

from facebench.protocols.listed import Listed
from facebench.scoring.comparisons import Asked, all_against_all, open_set
from facebench.scoring.figure import Items
from facebench.scoring.resampling import Units, interval, paired

DIM = 24
SPREADS = np.linspace(1.5, 0.5, DIM)  # unequal, so that some people resemble many
NOISE, HARDNESS, EXTRA_NOISE = 0.55, 0.3, 0.2
TRUTH_PEOPLE, TRUTH_ROUNDS = 200_000, 100
SIZES = {
    "100 people of 6": np.full(100, 6),
    "30 people of 10": np.full(30, 10),
    "300 people of 2 to 20": np.clip(300 // np.arange(1, 301), 2, 20),
    "300 people, one with half the pairs": np.clip(130 // np.arange(1, 301), 1, None),
}


def draw(rng: np.random.Generator, people: np.ndarray) -> list[np.ndarray]:
    """Both models' embeddings of a new image of each of these people."""
    count = people.max() + 1
    centres, hardness = rng.normal(0, SPREADS, (count, DIM)), rng.lognormal(0, HARDNESS, (count, 1))
    faces = centres[people] + NOISE * hardness[people] * rng.normal(size=(len(people), DIM))
    return [faces, faces + EXTRA_NOISE * rng.normal(size=faces.shape)]


def true_rates(rng: np.random.Generator) -> list[dict]:
    truths = []
    for faces in draw(rng, np.arange(TRUTH_PEOPLE).repeat(2)):
        faces = (faces / np.linalg.norm(faces, axis=1, keepdims=True)).astype(np.float32)
        genuine = np.sort(np.vecdot(faces[::2], faces[1::2]))
        impostors = np.sort(
            np.concatenate(
                [np.vecdot(faces[: -2 * n : 2], faces[2 * n :: 2]) for n in range(1, TRUTH_ROUNDS)]
            )
        )
        truth = {
            ("tar", far): np.mean(genuine > impostors[-round(far * len(impostors))])
            for far in (1e-2, 1e-3, 1e-4)
        }
        accepted, rejected = (
            1 - impostors.searchsorted(genuine) / len(impostors),
            np.linspace(0, 1, len(genuine)),
        )
        truths.append(
            truth | {("auc", None): 1 - accepted.mean(), ("eer", None): np.maximum(accepted, rejected).min()}
        )
    return truths


def all_pairs(sizes: np.ndarray):
    people = np.arange(len(sizes)).repeat(sizes)
    images, asked = np.arange(len(people)), Asked((1e-2, 1e-3, 1e-4), "strict")
    items = Items(Units(people), images)

    def score(faces):
        pairs, ranks = all_against_all(faces, items, images, None, asked)
        return [*ranks.figures(), *ranks.per_identity(), *pairs.figures(asked.fars, asked.rule)]

    return people, score


def pair_list(by_folds: bool):
    """6,000 pairs in ten folds, each of 60 people of its own with 8 images."""
    rng, people = np.random.default_rng(0), np.arange(600).repeat(8)
    folds, same = np.arange(10).repeat(600), np.arange(6000) % 2 == 0
    first, image = rng.integers(0, 60, 6000), rng.integers(0, 8, 6000)
    second = np.where(same, first, (first + rng.integers(1, 60, 6000)) % 60)
    pairs = (
        480 * folds[:, None] + 8 * np.c_[first, second] + np.c_[image, (image + rng.integers(1, 8, 6000)) % 8]
    )
    listed = Listed(pairs, same, folds, None if by_folds else people[pairs])
    return people, lambda faces: listed.score(faces, Asked((1e-2, 1e-3), "strict"), None).figures


def watch_list():
    """200 people in the gallery and 200 strangers, each with 5 probes."""
    people = np.r_[np.arange(200), np.arange(400).repeat(5)]
    items = Items(Units(people), np.arange(len(people)))

    def score(faces):
        searches, ranks = open_set(faces, items, np.arange(200, len(people)), np.arange(200))
        return [*ranks.figures(), *searches.figures((1e-1, 1e-2), "strict", "dir")]

    return people, score


DESIGNS = {name: lambda sizes=sizes: all_pairs(sizes) for name, sizes in SIZES.items()} | {
    "6,000 pairs, by identities": lambda: pair_list(by_folds=False),
    "6,000 pairs, by folds": lambda: pair_list(by_folds=True),
    "open set": watch_list,
}


def coverage(design: str, trials: int, truths: list[dict], rng: np.random.Generator) -> dict:
    """For each figure: its truth, the share of intervals that hold it, and that share for the difference."""
    (people, score), found = DESIGNS[design](), defaultdict(list)
    for _ in range(trials):
        for one, other in zip(*map(score, draw(rng, people)), strict=True):
            gap, replicates = other.value - one.value, one.replicates()
            gaps = paired(other.replicates(), replicates, np.hypot(one.slack, other.slack))
            row = [one.value, *interval(one.value, replicates), gap, *interval(gap, gaps)]
            found[one.metric, one.far].append(row)
    shares = {}
    for key, rows in found.items():
        values, low, high, gaps, gap_low, gap_high = np.array(rows).T
        truth, gap = (
            (truths[0][key], truths[1][key] - truths[0][key])
            if key in truths[0]
            else (values.mean(), gaps.mean())
        )
        shares[key] = (
            truth,
            np.mean((low <= truth) & (truth <= high)),
            np.mean((gap_low <= gap) & (gap <= gap_high)),
        )
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--design", nargs="+", default=list(DESIGNS), choices=DESIGNS)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    truths = true_rates(rng)
    for design in arguments.design:
        print(design, flush=True)
        for (metric, far), (truth, covered, gap) in coverage(design, arguments.trials, truths, rng).items():
            print(
                f"  {metric:<20}{far or '':<8} truth {truth:.4f}  covered {covered:.1%}  difference {gap:.1%}"
            )


if __name__ == "__main__":
    main()
