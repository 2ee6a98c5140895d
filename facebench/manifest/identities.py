"""Identities as class numbers, and how unevenly their images are spread."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def number_identities(rows: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The sorted identity names, and each row's position among them."""
    names = pc.unique(rows["identity"]).sort()
    return names, pc.index_in(rows["identity"], names).to_numpy().astype(np.int64)


def places_in_runs(labels: np.ndarray) -> np.ndarray:
    """For sorted class numbers, each row's place among those of its class, from 0."""
    sizes = np.bincount(labels)
    places = np.arange(len(labels), dtype=np.int32)
    places -= (sizes.cumsum() - sizes).astype(np.int32)[labels]
    return places


def count_values(column: pa.ChunkedArray) -> dict[str, int]:
    counts = pc.value_counts(column.drop_null()).to_pylist()
    return dict(sorted((entry["values"], entry["counts"]) for entry in counts))


@dataclass(frozen=True)
class Imbalance:
    largest: int
    smallest: int
    ratio: float
    gini: float
    histogram: dict[int, int]  # images an identity -> identities with that many

    @classmethod
    def of(cls, counts: np.ndarray) -> "Imbalance":
        rising = np.sort(counts).astype(np.int64)
        ranks = 2 * np.arange(1, len(rising) + 1) - len(rising) - 1
        sizes, identities = np.unique(rising, return_counts=True)
        return cls(
            largest=int(rising[-1]),
            smallest=int(rising[0]),
            ratio=float(rising[-1] / rising[0]),
            gini=float(ranks @ rising / (len(rising) * rising.sum())),
            histogram=dict(zip(sizes.tolist(), identities.tolist(), strict=True)),
        )


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, which those that the pairs link share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])
