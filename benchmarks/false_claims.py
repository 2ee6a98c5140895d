"""How often a study claims a difference between losses that have none, in simulation.

python benchmarks/false_claims.py [--studies N] [--seed N]

Each probe is a hit with a chance that depends on its person, on the luck of its run and on how well the loss
suits that person. Over all people and seeds, every loss has the same rank-1. The last design scores
embeddings instead, so that TAR is tried too. Verdicts come from the code that `study` uses.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from intervals import all_pairs, draw

from facebench.results.rows import Measured
from facebench.scoring.figure import Figure
from facebench.scoring.resampling import Units, shaken
from facebench.studies.summary import Series, compare

RUN_LUCK = 0.008  # about what LFW's runs show


@dataclass(frozen=True)
class Design:
    seeds: int
    losses: int = 7
    fractions: int = 3
    people: int = 300
    probes_each: int = 4
    one_test: bool = False  # for all seeds
    luck: str = "normal"
    gain: float = 0.0  # a true one, of the second loss


DESIGNS = {
    "2 seeds": Design(2),
    "3 seeds": Design(3),
    "5 seeds": Design(5),
    "10 seeds": Design(10),
    "one comparison, 3 seeds": Design(3, 2, 1),
    "30 probes, 3 seeds": Design(3, people=30, probes_each=1),
    "one test for 3 seeds": Design(3, 4, 1, one_test=True),
    "one test for 20 seeds": Design(20, 4, 1, one_test=True),
    "heavy tails, 5 seeds": Design(5, luck="heavy"),
    "unequal spreads, 5 seeds": Design(5, luck="unequal"),
    "one loss drops 5 points in a tenth of its runs": Design(5, luck="skewed"),
    "a true gain of 3 points, 5 seeds": Design(5, gain=0.03),
    "a true gain of 3 points, 2 losses, 1 fraction": Design(5, 2, 1, gain=0.03),
}


def luck(rng: np.random.Generator, design: Design, loss: int) -> float:
    if design.luck == "heavy":
        return RUN_LUCK * rng.standard_t(2)
    if design.luck == "unequal":
        return rng.normal(0, RUN_LUCK * (1 + loss))
    odd = 0.05 * (0.1 - (rng.random() < 0.1)) if design.luck == "skewed" else design.gain
    return rng.normal(0, RUN_LUCK) + odd * (loss == 1)


def probe_study(rng: np.random.Generator, design: Design):
    """Yields (loss, fraction, seed, test, figure)."""
    people = np.arange(design.people).repeat(design.probes_each)
    units, probes = Units(people), np.arange(len(people))
    for seed in range(design.seeds):
        if not seed or not design.one_test:
            ease = rng.uniform(0.35, 0.85, design.people) + rng.uniform(
                -0.1, 0.1, (design.losses, design.people)
            )
            chances = rng.random(len(people))
        for loss, fraction in np.ndindex(design.losses, design.fractions):
            # Most probes fare alike in every run.
            own = np.where(rng.random(len(people)) < 0.15, rng.random(len(people)), chances)
            hits = own < ease[loss, people] + luck(rng, design, loss)
            replicates = shaken(hits.mean(), units.noise(hits, probes))
            figure = Figure(
                "rank1", hits.mean(), details={"probes": len(hits)}, replicates=lambda r=replicates: r
            )
            yield loss, fraction, seed, 0 if design.one_test else seed, figure


def embedding_study(rng: np.random.Generator, seeds: int = 5, losses: int = 3):
    """One test. Each loss distorts each image in its own way, and each seed adds noise."""
    people, score = all_pairs(np.full(60, 4))
    faces = draw(rng, people)[0]
    for loss in range(losses):
        own = faces + 0.25 * rng.normal(size=faces.shape)
        for seed in range(seeds):
            for figure in score(own + 0.15 * rng.normal(size=faces.shape)):
                if figure.metric == "rank1" or figure.far in (1e-2, 1e-3):
                    yield loss, 0, seed, 0, figure


def verdicts(figures) -> list[dict]:
    lines: dict[tuple, Series] = {}
    for loss, fraction, seed, test, figure in figures:
        labels = {"name": str(loss), "fraction": fraction, "test": "", "variant": None, "group": "all"}
        labels |= {"metric": figure.metric, "far": figure.far}
        measured = Measured({"value": figure.value, "test_hash": test}, figure.replicates(), figure.slack)
        lines.setdefault(tuple(labels.values()), Series(labels, {})).by_seed[seed] = measured
    return compare(list(lines.values()), {line.labels["name"]: "0" for line in lines.values()})


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    makers = {name: lambda d=design: probe_study(rng, d) for name, design in DESIGNS.items()}
    makers["embeddings, one test for 5 seeds"] = lambda: embedding_study(rng)
    print(f"{'':<48}{'comparisons':>12}{'any claim':>11}{'uncorrected':>13}")
    for name, make in makers.items():
        studies = [verdicts(make()) for _ in range(arguments.studies)]
        claimed = np.mean([any(row["verdict"] in ("better", "worse") for row in rows) for rows in studies])
        naive = np.mean([any(row["p"] < 0.05 for row in rows) for rows in studies])
        print(f"{name:<48}{len(studies[0]):>12}{claimed:>11.1%}{naive:>13.1%}", flush=True)


if __name__ == "__main__":
    main()
