from pathlib import Path

import numpy as np

from facebench.errors import FacebenchError
from facebench.manifest.store import Manifest
from facebench.protocols.base import Part, Protocol
from facebench.protocols.locating import find_file, locate
from facebench.scoring.comparisons import all_against_all, open_set
from facebench.scoring.figure import Items, means_of
from facebench.scoring.resampling import Units
from facebench.sources.lists import check_list

OPEN_SET_FARS = (1e-2,)
FIELDS = ("imageList", "labels", "testIndex", "galIndex", "probIndex")


class Blufr(Protocol):
    """LFW's BLUFR: verification over all pairs, and open-set identification, in ten trials."""

    takes = "blufr_lfw_config.mat"
    metrics = ("tar", "dir")
    default_fars = (1e-3,)
    default_rule = "blufr"

    def read(self) -> list[Path]:
        from scipy.io import loadmat

        path = check_list(
            (find_file(self.path, r"blufr.*\.mat") if self.path.is_dir() else None) or self.path
        )
        try:
            config = loadmat(path, variable_names=FIELDS)
            self._names = [str(np.ravel(name)[0]).strip() for name in config["imageList"].ravel()]
            self._labels = np.unique(config["labels"].ravel(), return_inverse=True)[1]
            self._trials = [
                [np.ravel(indices).astype(np.int64) - 1 for indices in trial]
                for trial in zip(*(config[name].ravel() for name in FIELDS[2:]), strict=True)
            ]
            used = np.concatenate([indices for trial in self._trials for indices in trial])
            if len(self._labels) != len(self._names) or used.min() < 0 or used.max() >= len(self._names):
                raise ValueError("its labels or indices do not fit imageList")
            if not all(len(indices) for trial in self._trials for indices in trial):
                raise ValueError("a trial is empty")
        except Exception as error:  # scipy raises many kinds on a damaged file
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise FacebenchError(
                f"{path} is not BLUFR's configuration: {cause}. Give {self.takes}."
            ) from None
        self._used = np.unique(used)
        return [path]

    def select(self, manifest: Manifest) -> None:
        rows = locate([self._names[at] for at in self._used], manifest, lambda _: self.files[0])
        self._row_of = np.zeros(len(self._names), np.int32)
        self._row_of[self._used] = self._take(manifest, rows, self._labels[self._used])
        self._group(np.arange(len(self.rows)))

    def score(self, embeddings: np.ndarray) -> list[Part]:
        items, rule = Items(Units(self.people), np.arange(len(self.rows)), self.groups), self.asked.rule
        trials = [[self._row_of[indices] for indices in trial] for trial in self._trials]
        pairs = [
            all_against_all(embeddings, items, test, None, self.asked, ranked=False)[0]
            for test, _, _ in trials
        ]
        searches, ranks = zip(
            *(open_set(embeddings, items, probes, gallery) for _, gallery, probes in trials), strict=True
        )
        tars = [trial.figures(self.asked.fars, rule) for trial in pairs]
        dirs = [trial.figures(self.choices.fars or OPEN_SET_FARS, rule, "dir") for trial in searches]
        return [
            Part(
                means_of(tars, less_deviation=True),
                pairs,
                variant="verification",
                details={"trials": len(trials)},
            ),
            Part(means_of(dirs, less_deviation=True), searches, ranks, "open set", {"trials": len(trials)}),
        ]
