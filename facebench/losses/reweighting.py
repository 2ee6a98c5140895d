"""Class weights that make up for class size."""

from collections.abc import Callable

from torch import Tensor

from facebench.errors import check_choice

BETA = 0.999  # of Cui et al.'s effective number of samples

SCHEMES: dict[str, Callable[[Tensor], Tensor]] = {
    "inverse": lambda counts: 1 / counts,
    "sqrt": lambda counts: counts**-0.5,
    "effective": lambda counts: 1 / (1 - BETA**counts),
}


def class_weights(counts: Tensor, scheme: str) -> Tensor:
    """Their mean over the images is 1, so that the learning rate keeps its meaning."""
    check_choice("re-weighting", scheme, SCHEMES)
    weights = SCHEMES[scheme](counts.double().clamp(min=1))
    return (weights * counts.sum() / (weights * counts).sum()).float()
