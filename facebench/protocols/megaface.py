from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from facebench.manifest.identities import places_in_runs
from facebench.manifest.store import Manifest
from facebench.protocols.base import Part, Protocol
from facebench.protocols.locating import locate, numbered
from facebench.protocols.megaface_lists import Lists
from facebench.scoring.comparisons import sample_scores
from facebench.scoring.contest import Contest, Scored
from facebench.scoring.figure import Groups, Items
from facebench.scoring.identification import Identification
from facebench.scoring.resampling import Units
from facebench.scoring.search import Side, genuine_pairs, search
from facebench.scoring.vectors import pool, unit_vectors
from facebench.scoring.verification import Impostors, Verification, impostors_to_keep

RANKS = (1, 10)
STAND_IN_NOISE = 0.001


@dataclass(frozen=True)
class Cleaning:
    name: str
    probes: np.ndarray  # which of the probes, and of the stand-ins after them, take part
    ignores_noise: bool = True  # among the distractors
    counts_noise: bool = True  # as impostor pairs


class MegaFace(Protocol):
    """Challenge 1: each ordered pair of a person's images is a trial against all the distractors."""

    takes = "the devkit's folder templatelists"
    metrics = (*Protocol.metrics, "rank10")
    default_fars = (1e-6,)

    def read(self) -> list[Path]:
        self._lists = lists = Lists(self.path)
        self._people = numbered(lists.people)
        self._noisy_probes = lists.noisy("facescrub", lists.probes)
        self._noisy = {file: lists.noisy("megaface", names) for file, names in lists.distractors.items()}
        matches = {"facescrub": self._noisy_probes, "megaface": next(iter(self._noisy.values()))}
        for kind, file in lists.noise.items():
            if file:
                what = "probes" if kind == "facescrub" else "distractors"
                self.notes += (
                    f"{file.name} matches {matches[kind].sum():,} of the {len(matches[kind]):,} {what}.",
                )
        if not self._noisy_probes.any() and not any(noisy.any() for noisy in self._noisy.values()):
            self.notes += (
                f"No noise list under {self.path} matches an image, so there are only raw figures.",
            )
        return lists.files

    def select(self, manifest: Manifest) -> None:
        lists = {self._lists.probe_file: self._lists.probes} | self._lists.distractors
        ends = np.cumsum([len(names) for names in lists.values()])
        rows = locate(
            pa.concat_arrays(list(lists.values())),
            manifest,
            lambda at: list(lists)[ends.searchsorted(at, "right")],
        )
        places = self._take(manifest, rows, np.r_[self._people, np.full(len(rows) - len(self._people), -1)])
        self._probes, *self._distractors = np.split(places, ends[:-1])
        self._group(self._probes)

    def score(self, embeddings: np.ndarray) -> list[Part]:
        vectors, origins, cleanings = self._probes_and_stand_ins(embeddings[self._probes])
        groups = self.groups and Groups(self.groups.names, self.groups.of_item[origins])
        items = Items(Units(self._people[origins]), self._probes[origins], groups)
        probes = Side(vectors, np.arange(len(vectors)), items.units.of_item)
        genuine = genuine_pairs(probes, None)
        cleaned = {
            "probes": self._noisy_probes.any(),
            "distractors": any(noisy.any() for noisy in self._noisy.values()),
        }
        # A list that matched nothing has cleaned nothing, and the label must not say that it has.
        partly = "".join(
            f" ({kind} only)" for kind, matched in cleaned.items() if matched and not all(cleaned.values())
        )
        cleanings = cleanings if any(cleaned.values()) else cleanings[:1]

        parts = []
        for rows, noisy in zip(self._distractors, self._noisy.values(), strict=True):
            distractors = Side(embeddings, rows)
            keep = impostors_to_keep(self.asked.fars, self.asked.rule, len(vectors) * len(rows))
            pairs = [genuine.take(c.probes[genuine.first] & c.probes[genuine.second]) for c in cleanings]
            contests = [
                Contest(_mates(own, len(vectors)), keep, c.probes, ~noisy if c.ignores_noise else None)
                for c, own in zip(cleanings, pairs, strict=True)
            ]
            search(probes, distractors, contests)
            sample = sample_scores(probes, distractors)
            for cleaning, own, contest in zip(cleanings, pairs, contests, strict=True):
                count = len(rows) - (0 if cleaning.counts_noise else int(noisy.sum()))
                impostors = _impostors(contest, items, cleaning.probes * count, rows, sample)
                verification, ranks = (
                    Verification(items, own, impostors),
                    Identification(items, *contest.rivals.trials(), count + 1),
                )
                figures = [
                    *ranks.figures(RANKS),
                    *ranks.per_identity(),
                    *verification.figures(self.asked.fars, self.asked.rule),
                ]
                name = cleaning.name + partly * cleaning.ignores_noise
                details = {"distractors": len(rows), "cleaning": name}
                details |= {
                    "noisy_probes": int(self._noisy_probes.sum()),
                    "noisy_distractors": int(noisy.sum()),
                }
                parts.append(Part(figures, [verification], [ranks], f"{len(rows):,} {name}", details))
        return parts

    def _probes_and_stand_ins(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Cleaning]]:
        """insightface puts the sum of a person's clean probes for a noisy one. Also gives their origins."""
        people, noisy = self._people, self._noisy_probes
        replaced = noisy & np.isin(people, people[~noisy])
        sums = pool(unit_vectors(embeddings), np.arange(len(people)), people, ~noisy)[people[replaced]]
        sums += np.random.default_rng(0).uniform(-STAND_IN_NOISE, STAND_IN_NOISE, sums.shape)
        no_stand_in = np.zeros(len(sums), bool)
        cleanings = [
            Cleaning("raw", np.r_[np.ones_like(noisy), no_stand_in], ignores_noise=False),
            Cleaning("noise removed", np.r_[~noisy, no_stand_in], counts_noise=False),
            Cleaning("as insightface", np.r_[~replaced, ~no_stand_in]),
        ]
        return np.r_[embeddings, sums], np.r_[np.arange(len(people)), np.flatnonzero(replaced)], cleanings


def _mates(genuine: Scored, count: int) -> np.ndarray:
    """A row for each probe, with its scores against its person's other images."""
    probes = np.r_[genuine.first, genuine.second]
    order = np.argsort(probes, kind="stable")
    mates = np.full((count, np.bincount(probes, minlength=1).max()), np.inf)
    mates[probes[order], places_in_runs(probes[order])] = np.tile(genuine.scores, 2)[order]
    return mates


def _impostors(
    contest: Contest, items: Items, pairs_of_probe: np.ndarray, rows: np.ndarray, sample: np.ndarray
) -> Impostors:
    """The distractors are a fixed gallery, so a pair belongs to its probe alone."""
    scores, probes, distractors = contest.highest.pairs()
    everyone = np.arange(len(pairs_of_probe))
    by_group = items.count_by_group(everyone, everyone, pairs_of_probe)
    ties, count = contest.highest.ties_left_out, int(pairs_of_probe.sum())
    return Impostors(
        Scored(scores, probes, probes), count, pairs_of_probe, by_group, sample, ties, rows[distractors]
    )
