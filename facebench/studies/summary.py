"""From cells' scores to means over seeds, and to differences from the baseline."""

from collections.abc import Hashable
from dataclasses import dataclass

from facebench.render.study_tables import BETTER, UNDETECTED, UNTESTED, WORSE
from facebench.results.rows import Measured, Row
from facebench.scoring.resampling import LEVEL
from facebench.scoring.seeds import Draw, Mean

FIGURE = ("test", "variant", "metric", "far", "group")
ALPHA = round(1 - LEVEL, 9)


@dataclass(frozen=True)
class Series:
    """One figure of one line of the tables, at one fraction."""

    labels: Row
    by_seed: dict[int, Measured | None]  # None where the cell failed
    one_source: bool = False  # whether the seeds do not draw their own tests

    @property
    def scored(self) -> dict[int, Measured]:
        return {seed: each for seed, each in self.by_seed.items() if each is not None}

    @property
    def failed(self) -> set[int]:
        return self.by_seed.keys() - self.scored.keys()

    @property
    def draws(self) -> dict[int, Draw]:
        """Empty if any seed could not measure it, as the rest would be a biased few."""
        if any(each.row["value"] is None for each in self.scored.values()):
            return {}
        return {
            seed: Draw(each.row["value"], each.row["test_hash"], each.replicates, each.slack)
            for seed, each in self.scored.items()
        }

    def key(self, name: str) -> Hashable:
        return name, self.labels["fraction"], *(self.labels[label] for label in FIGURE)


def summarise(series: Series) -> Row:
    row = series.labels | {"value": None, "low": None, "high": None, "seeds": len(series.scored)}
    row["failed"] = len(series.failed)
    if not (draws := series.draws):
        reasons = (each.row["reason"] for each in series.scored.values() if each.row["value"] is None)
        return row | {"reason": next(reasons, "failed")}
    mean = Mean.of(list(draws.values()), series.one_source)
    row["value"] = mean.value
    if mean.seeds > 1:
        row |= {
            "low": max(0.0, mean.value - mean.reach(ALPHA)),
            "high": min(1.0, mean.value + mean.reach(ALPHA)),
        }
    return row


def compare(shown: list[Series], baselines: dict[str, str]) -> list[Row]:
    """Each line less its baseline, seed by seed. Bonferroni's correction covers all the rows together."""
    known = {series.key(series.labels["name"]): series for series in shown}
    pairs = [
        (series, known[key])
        for series in shown
        if (key := series.key(baselines[series.labels["name"]])) in known and known[key] is not series
    ]
    rows = []
    for series, baseline in pairs:
        ours, theirs = series.draws, baseline.draws
        steps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        failed = len(series.failed | baseline.failed)
        row = series.labels | {"baseline": baseline.labels["name"], "seeds": len(steps), "failed": failed}
        row |= dict.fromkeys(("value", "low", "high", "error", "p", "p_corrected")) | {"verdict": UNTESTED}
        if steps:
            row["value"] = (mean := Mean.of(steps, series.one_source)).value
        # Seeds that failed are not missing at random.
        if len(steps) > 1 and not failed:
            reach, p = mean.reach(ALPHA / len(pairs)), mean.p_value()
            row |= {"low": max(-1.0, mean.value - reach), "high": min(1.0, mean.value + reach)}
            row |= {"error": mean.error, "p": p, "p_corrected": min(1.0, p * len(pairs))}
            gains = (mean.value > 0) != (series.labels["metric"] == "eer")
            row["verdict"] = UNDETECTED if abs(mean.value) <= reach else BETTER if gains else WORSE
        rows.append(row)
    return rows
