"""Choosing and checking N, the training identities, and k, their mean number of images."""

import numpy as np

from facebench.errors import FacebenchError

# With fewer images than this on average, the tail (one image) is hardly poorer than the mean.
PREFERRED_MIN_K = 5
PREFERRED_MIN_IDENTITIES = 8
# The chosen identities should own this many times the budget, or there is nothing to build a head from.
HEADROOM = 2


def choose_budget(available: np.ndarray, identities: int | None, k: int | None) -> tuple[int, int]:
    """N and k, each as given or else chosen. `available` holds each candidate's images, falling."""
    available = available[available >= 1]
    if len(available) < 2:
        raise FacebenchError(
            "Fewer than two identities have an image left to train on, after the test identities and "
            "val images are set aside. Lower --test-identities or --val-per-identity, or add images."
        )
    if identities is not None and identities > len(available):
        raise _impossible(available, identities, k or 1)
    if k is not None:
        if available[(identities or 2) - 1] < k:
            if identities is None:
                raise FacebenchError(
                    f"No two identities have {k:,} images left to train on. Leave out --per-identity to "
                    f"have it chosen. The nearest possible: --identities 2 --per-identity {available[1]}."
                )
            raise _impossible(available, identities, k)
        return identities or _identities_for(available, k), k

    # For each N, the largest k that all N can supply and that leaves the headroom.
    sizes = np.arange(1, len(available) + 1)
    roomy = np.minimum(available, available.cumsum() // (HEADROOM * sizes))
    possible = np.maximum(roomy, np.minimum(available, 2))
    if identities is not None:
        return identities, int(possible[identities - 1])
    whole_quarters = sizes % 4 == 0  # so that 1/4 and 1/2 are exact
    for wanted in (
        whole_quarters & (sizes >= PREFERRED_MIN_IDENTITIES) & (roomy >= PREFERRED_MIN_K),
        whole_quarters & (roomy >= 2),
        (sizes >= 2) & (possible >= 2),
        sizes >= 2,
    ):
        if wanted.any():
            break
    best = int(np.argmax(wanted * sizes * possible))
    return best + 1, int(possible[best])


def _identities_for(available: np.ndarray, k: int) -> int:
    count = int((available >= k).sum())
    return count - count % 4 if count >= PREFERRED_MIN_IDENTITIES else count


def _impossible(available: np.ndarray, identities: int, k: int) -> FacebenchError:
    able = int((available >= k).sum())
    most = min(identities, len(available))
    nearest = [f"--identities {most} --per-identity {min(k, available[most - 1])}"]
    if 2 <= able < most:
        nearest.append(f"--identities {able} --per-identity {k}")
    return FacebenchError(
        f"Cannot give {identities:,} identities {k:,} training images each: after the test identities and "
        f"val images are set aside, {able:,} have that many. The nearest possible: {', or '.join(nearest)}."
    )
