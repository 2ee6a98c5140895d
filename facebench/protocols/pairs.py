from collections.abc import Sequence

import numpy as np

from facebench.errors import FacebenchError
from facebench.protocols.base import Protocol, Request
from facebench.protocols.metrics import Figure, fold_accuracy, tar_at_far
from facebench.sources.lists import NameIndex
from facebench.sources.pair_lists import read_pair_list

PAIRS_AT_ONCE = 4096


class Pairs(Protocol):
    """A list of pairs: accuracy over its folds, and TAR@FAR over all its pairs."""

    default_fars = (1e-2, 1e-3)
    takes_file = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        assert request.file is not None
        self._list = read_pair_list(request.file)
        table = request.manifest.table
        keys, dropped = table["key"].to_pylist(), table["dropped"].to_pylist()
        stems = ("/".join(key.split("/")[-2:]).rsplit(".", 1)[0] for key in keys)
        index = NameIndex(keys if self._list.by_key else stems)

        def row_of(image: str, line: int) -> int:
            found = index.find(image)
            kept = [row for row in found if dropped[row] is None]
            if len(kept) == 1:
                return kept[0]
            if kept:
                problem = f"has more than one such image: {keys[kept[0]]} and {keys[kept[1]]}"
            else:
                problem = f"has dropped it ({dropped[found[0]]})" if found else "has no such image"
            raise FacebenchError(
                f"{request.file}, line {line}, names {image}, but {request.manifest.path} {problem}. "
                "Pairs are never skipped: give --on a manifest that holds each of the list's images once."
            )

        pairs = zip(self._list.images, self._list.line_numbers, strict=True)
        needed, positions = np.unique(
            [row_of(i, line) for pair, line in pairs for i in pair], return_inverse=True
        )
        self._pairs = positions.reshape(-1, 2)
        self.rows = table.take(needed)
        self._refuse_overlap(self.rows)

    def score(self, vectors: np.ndarray, fars: Sequence[float]) -> list[Figure]:
        blocks = np.split(self._pairs, range(PAIRS_AT_ONCE, len(self._pairs), PAIRS_AT_ONCE))
        scores = np.concatenate([np.einsum("ij,ij->i", vectors[b[:, 0]], vectors[b[:, 1]]) for b in blocks])
        same = self._list.same
        impostors = np.sort(scores[~same])[::-1]
        return [
            fold_accuracy(scores, same, self._list.folds),
            *(tar_at_far(scores[same], impostors, len(impostors), far) for far in fars),
        ]
