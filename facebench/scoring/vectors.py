"""Exact cosines of listed pairs, and pooling images into templates."""

import numpy as np

from facebench.runtime.threads import in_threads

# Unit vectors on this grid have products on a grid of 2^-52 and sums below 2, so float64 holds every
# partial sum exactly. Scores are then the same in any order of summation, on any machine, and a tie is a
# true tie. The rounding moves a cosine by about 1e-8.
GRID = 2.0**26
PAIRS_AT_ONCE = 256
INDICES_AT_ONCE = 1 << 16
CELLS_AT_ONCE = 1 << 23
# Gathering one pair's vectors takes about as long as this many cells of a matrix product.
CELLS_A_GATHER = 100


def lengths_of(embeddings: np.ndarray) -> np.ndarray:
    """With 1 for a zero vector, so that it can be divided by."""
    lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1)


def unit_vectors(embeddings: np.ndarray) -> np.ndarray:
    """Normalised, in float64, on the grid. A zero vector stays zero."""
    vectors = embeddings.astype(np.float64)
    vectors /= lengths_of(vectors)[:, None] / GRID
    np.rint(vectors, out=vectors)
    vectors /= GRID
    return vectors


def pair_scores(left: np.ndarray, right: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The product of each `left[first]` with its `right[second]`, for unit vectors."""
    scores = np.empty(len(first))
    (rows, row_of), (columns, column_of) = _used(first, len(left)), _used(second, len(right))
    if len(rows) * len(columns) >= CELLS_A_GATHER * len(first):
        for start in range(0, len(first), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            np.einsum("ij,ij->i", left[first[part]], right[second[part]], out=scores[part])
        return scores

    height = max(1, CELLS_AT_ONCE // len(columns))
    block_of = (row_of // height).astype(np.min_scalar_type(len(rows) // height))[first]
    right, starts = right[columns].T, row_of % height * len(columns)

    def score_block(number: int) -> None:
        cells = left[rows[number * height : (number + 1) * height]] @ right
        members = np.flatnonzero(block_of == number)
        for start in range(0, len(members), INDICES_AT_ONCE):
            pairs = members[start : start + INDICES_AT_ONCE]
            scores[pairs] = cells.take(starts.take(first.take(pairs)) + column_of.take(second.take(pairs)))

    list(in_threads(score_block, range((len(rows) - 1) // height + 1)))
    return scores


def tally(indices: np.ndarray, count: int) -> np.ndarray:
    """`np.bincount`, in pieces that stay in the cache."""
    step = max(INDICES_AT_ONCE, 4 * count)
    counts = np.bincount(indices[:step], minlength=count)
    for start in range(step, len(indices), step):
        counts += np.bincount(indices[start : start + step], minlength=count)
    return counts


def _used(indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices that occur, and each one's place among those."""
    used = tally(indices, count) > 0
    return np.flatnonzero(used), np.cumsum(used, dtype=np.int32) - 1


def pool(
    embeddings: np.ndarray,
    images: np.ndarray,
    templates: np.ndarray,
    weights: np.ndarray,
    count: int | None = None,
) -> np.ndarray:
    """Each template's weighted sum of its images' embeddings. An image may be in several."""
    from scipy.sparse import csr_array

    dtype = np.promote_types(embeddings.dtype, np.float32)
    shares = csr_array(
        (weights.astype(dtype), (templates, images)),
        (templates.max() + 1 if count is None else count, len(embeddings)),
    )
    return np.asarray(shares @ embeddings)
