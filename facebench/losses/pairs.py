"""Losses on the distances within a batch, between unit embeddings."""

import torch
from torch import Tensor
from torch.nn import functional

from facebench.errors import check_range
from facebench.losses.base import ClassCounts, Loss


class PairLoss(Loss):
    default_sampler = "pk"

    def __init__(self, class_counts: ClassCounts, dim: int, margin: float) -> None:
        super().__init__(class_counts, dim)
        check_range("margin", margin, 0, 4)
        self.margin = margin

    def create_weight(self, classes: int, dim: int) -> None:
        """There is no classifier: `weight` is zero, and neither learned nor stored."""
        self.register_buffer("weight", torch.zeros(()).expand(classes, dim), persistent=False)

    def pairs(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Squared distances, and which pairs are of one person and of two. All are (batch, batch)."""
        with torch.autocast(embeddings.device.type, enabled=False):  # half precision is coarser than a margin
            faces = functional.normalize(embeddings.to(torch.promote_types(embeddings.dtype, torch.float32)))
            squared = (2 - 2 * faces @ faces.T).clamp(min=0)
        different = labels[:, None] != labels
        return squared, (~different).fill_diagonal_(False), different


class Contrastive(PairLoss):
    """Pulls one person's images together, and pushes other people's out to the margin."""

    def __init__(self, class_counts: ClassCounts, dim: int, margin: float = 1.0) -> None:
        super().__init__(class_counts, dim, margin)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        squared, same, different = self.pairs(embeddings, labels)
        shortfall = (self.margin - squared.clamp(min=torch.finfo(squared.dtype).eps).sqrt()).relu()
        # Apart, or the many easy pairs of two people would drown the rest.
        return (_mean(squared, same) + _mean(shortfall.square(), different & (shortfall > 0))) / 2


class Triplet(PairLoss):
    """Keeps other people further off than a mate, by the margin. It uses every semi-hard triplet."""

    def __init__(self, class_counts: ClassCounts, dim: int, margin: float = 0.2) -> None:
        super().__init__(class_counts, dim, margin)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        squared, same, different = self.pairs(embeddings, labels)
        anchors, mates = same.nonzero(as_tuple=True)
        gaps = squared.index_select(0, anchors) - squared[anchors, mates, None]
        return _mean(self.margin - gaps, different[anchors] & (gaps > 0) & (gaps < self.margin))


def _mean(values: Tensor, wanted: Tensor) -> Tensor:
    """0 if none is wanted. A NaN shows either way."""
    return (values * wanted).sum() / wanted.sum().clamp(min=1)
