"""What a search keeps of its impostor scores: the highest of all, and how many beat each genuine score."""

from typing import NamedTuple, Protocol

import numpy as np

DEEPEST_RANK = 100
COMPARISONS_AT_ONCE = 1 << 21


class Scored(NamedTuple):
    """Pairs of items, with their scores."""

    scores: np.ndarray
    first: np.ndarray
    second: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Scored":
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        return Scored(*(column[chosen] for column in self))


NO_PAIRS = Scored(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))


def joined(parts: list[Scored]) -> Scored:
    return Scored(*map(np.concatenate, zip(NO_PAIRS, *parts, strict=True)))


class Contender(Protocol):
    """What a search feeds. Among the probes' own pairs, each comes once and may come again `mirrored`."""

    def floors(self, rows: slice, mirrored: bool = False) -> np.ndarray: ...

    def add(self, pairs: Scored, mirrored: bool = False) -> None: ...


class Highest:
    """The `count` highest of a stream of pairs, in memory proportional to `count`."""

    def __init__(self, count: int) -> None:
        self._count, self._held = count, 0
        self._parts: list[Scored] = []
        self.floor = -np.inf  # no score below this can change the result
        self.ties_left_out = 0  # scores that equal the floor, and are not held

    def add(self, pairs: Scored) -> None:
        self.ties_left_out += int(np.count_nonzero(pairs.scores == self.floor))
        self._parts.append(pairs.take(pairs.scores > self.floor))
        self._held += len(self._parts[-1].scores)
        if self._held > 1.5 * self._count:
            self.pairs()

    def pairs(self) -> Scored:
        pairs = joined(self._parts)
        if (spare := len(pairs.scores) - self._count) > 0:
            floor = float(np.partition(pairs.scores, spare)[spare])
            kept, ties = pairs.scores > floor, np.flatnonzero(pairs.scores == floor)
            room = self._count - int(np.count_nonzero(kept))
            kept[ties[:room]] = True
            self.ties_left_out = len(ties) - room + (self.ties_left_out if floor == self.floor else 0)
            pairs, self.floor = pairs.take(kept), floor
        self._parts, self._held = [pairs], len(pairs.scores)
        return pairs


class Rivals:
    """`mates` is (probes, trials): each probe's genuine scores, padded with infinity."""

    def __init__(self, mates: np.ndarray) -> None:
        self._mates = mates
        self._beaten = np.zeros(mates.shape, np.int64)
        self.floors = mates.min(1, initial=np.inf)  # of each probe's lowest trial that is not yet lost

    def add(self, pairs: Scored) -> None:
        """`pairs.first` must be sorted."""
        step = COMPARISONS_AT_ONCE // max(1, self._mates.shape[1]) + 1
        for start in range(0, len(pairs.scores), step):
            scores, probes = pairs.scores[start : start + step], pairs.first[start : start + step]
            if not len(rivals := np.flatnonzero(scores >= self.floors[probes])):
                continue
            scores, probes = scores[rivals], probes[rivals]
            starts = np.flatnonzero(np.diff(probes, prepend=-1))
            beats, probes = scores[:, None] >= self._mates[probes], probes[starts]  # a tie is a miss
            self._beaten[probes] += np.add.reduceat(beats, starts, dtype=np.int32)
            still_open = self._beaten[probes] < DEEPEST_RANK
            self.floors[probes] = self._mates[probes].min(1, where=still_open, initial=np.inf)

    def trials(self) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's probe and rank. All ranks past the deepest are given as one more than it."""
        real = self._mates < np.inf
        return real.nonzero()[0], np.minimum(self._beaten[real], DEEPEST_RANK) + 1


class Contest:
    """One reading of a search. Masks of the `probes` and `candidates` that take part let several share it."""

    def __init__(
        self,
        mates: np.ndarray,
        keep: int,
        probes: np.ndarray | None = None,
        candidates: np.ndarray | None = None,
    ) -> None:
        self.highest, self.rivals = Highest(keep), Rivals(mates)
        self._probes, self._candidates = probes, candidates

    def floors(self, rows: slice, mirrored: bool = False) -> np.ndarray:
        if mirrored:
            return self.rivals.floors[rows]
        floors = np.minimum(self.rivals.floors[rows], self.highest.floor)
        return floors if self._probes is None else np.where(self._probes[rows], floors, np.inf)

    def add(self, pairs: Scored, mirrored: bool = False) -> None:
        if self._probes is not None:
            pairs = pairs.take(self._probes[pairs.first])
        if self._candidates is not None:
            pairs = pairs.take(self._candidates[pairs.second])
        if not mirrored:
            self.highest.add(pairs)
        self.rivals.add(pairs)
