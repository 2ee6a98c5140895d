"""A figure, and the things that it is counted over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from facebench.scoring.resampling import Units

ALL = "all"
COUNTS = ("genuine", "impostor", "accepted", "false_accepts", "tied")


@dataclass(frozen=True)
class Figure:
    metric: str
    value: float | None  # None where it cannot be measured; details["reason"] then says why
    far: float | None = None
    group: str = ALL
    details: dict[str, Any] = field(default_factory=dict)  # the rule, and the counts behind the value
    replicates: Callable[[], np.ndarray | None] = lambda: None  # computed only when an interval is wanted
    wobble: float = 0.0  # from choices made on the test's other folds

    @property
    def slack(self) -> float:
        """What `paired` adds: two models that happen to err alike here would differ by a trial elsewhere."""
        trials = self.details.get("probes") or self.details.get("genuine") or 1
        return 0.0 if self.metric == "auc" else float(np.hypot(0.7 / trials, self.wobble))


@dataclass(frozen=True)
class Groups:
    """A breakdown of the items. The last name is for what lies in more than one group."""

    names: list[str]
    of_item: np.ndarray

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        one = self.of_item[first]
        return np.where(one == self.of_item[second], one, len(self.names) - 1)

    def split(self, first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each group that has any of these pairs, with their places."""
        numbers = self.of_pairs(first, second)
        order = np.argsort(numbers, kind="stable")
        places = np.split(order, np.searchsorted(numbers[order], np.arange(1, len(self.names))))
        return ((number, members) for number, members in enumerate(places) if len(members))


@dataclass(frozen=True)
class Items:
    """Images or templates, which scores refer to by number."""

    units: Units
    rows: np.ndarray  # for each, an image that shows it
    groups: Groups | None = None

    def count_by_group(
        self, first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray | None:
        if self.groups is None:
            return None
        return np.bincount(self.groups.of_pairs(first, second), weights, len(self.groups.names))

    def subsets(self, first: np.ndarray, second: np.ndarray) -> list[tuple[str, np.ndarray | slice]]:
        """All of these pairs, then each group's."""
        if self.groups is None:
            return [(ALL, slice(None))]
        return [
            (ALL, slice(None)),
            *((self.groups.names[n], places) for n, places in self.groups.split(first, second)),
        ]


def mean_of(figures: list[Figure], less_deviation: bool) -> Figure:
    """One figure from those of several trials or galleries. Counts are added up.

    A group may have few probes in some of them, or none, so its figure is of its pooled counts.
    """
    first = figures[0]
    merged = {
        name: sum(figure.details.get(name, 0) for figure in figures) if name in COUNTS else value
        for name, value in first.details.items()
        if name != "threshold"
    }
    if failed := next((figure for figure in figures if figure.value is None), None):
        return Figure(
            first.metric, None, first.far, first.group, merged | {"reason": failed.details["reason"]}
        )
    values, weights = np.array([figure.value for figure in figures]), None
    if first.group == ALL:
        value = float(values.mean())
        merged["achieved_far"] = float(np.mean([figure.details["achieved_far"] for figure in figures]))
        if less_deviation:
            merged |= {"mean": value, "std": float(values.std(ddof=1)) if len(values) > 1 else 0.0}
            value = max(value - merged["std"], 0)
    else:
        value, weights = merged["accepted"] / merged["genuine"], [one.details["genuine"] for one in figures]
        merged["achieved_far"] = merged["false_accepts"] / merged["impostor"] if merged["impostor"] else None

    def replicates() -> np.ndarray | None:
        each = [figure.replicates() for figure in figures]
        # A trial in which the group is one person tells nothing of the spread.
        if not (known := [place for place, draws in enumerate(each) if draws is not None]):
            return None
        steps = np.array([each[place] - values[place] for place in known])
        return np.asarray(np.clip(value + np.average(steps, 0, weights and np.take(weights, known)), 0, 1))

    return Figure(first.metric, value, first.far, first.group, merged, replicates)


def means_of(trials: list[list[Figure]], less_deviation: bool = False) -> list[Figure]:
    alike: dict[tuple[str, float | None, str], list[Figure]] = {}
    for figure in (figure for trial in trials for figure in trial):
        alike.setdefault((figure.metric, figure.far, figure.group), []).append(figure)
    means = [mean_of(figures, less_deviation) for figures in alike.values()]
    unmeasured = {figure.far for figure in means if figure.value is None}
    return [figure for figure in means if figure.group == ALL or figure.far not in unmeasured]
