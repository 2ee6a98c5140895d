"""The matrix products between embeddings and class centres, a tile of classes at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from facebench.losses.engine.hardware import allocate, product, tiling_for
from facebench.losses.engine.shard import Shard

SHORTEST = 1e-12  # as torch's normalize


class Centres:
    """One (classes, dim) matrix a sub-centre. Each tile is normalised as it is used, never the whole."""

    def __init__(
        self, matrices: Sequence[Tensor], shard: Shard, drawn: Tensor | None, normalised: bool
    ) -> None:
        """`matrices` are the shard's. `drawn` is a sample of all the classes, sorted."""
        classes = None if drawn is None else shard.own(drawn)
        # A shard that has none of the sample still takes part, with one column that counts for nothing.
        self.idle = classes is not None and not len(classes)
        if classes is not None and self.idle:
            classes = classes.new_zeros(1)
        self.parameters, self.shard, self.classes, self.normalised = matrices, shard, classes, normalised
        self.count_each = -(-(shard.classes if drawn is None else len(drawn)) // shard.team.size)  # about
        self.device = matrices[0].device
        self.exact = torch.promote_types(matrices[0].dtype, torch.float32)
        mixed = torch.is_autocast_enabled(self.device.type) and self.exact == torch.float32
        self.fast = torch.get_autocast_dtype(self.device.type) if mixed else self.exact
        chosen = (m.detach() if classes is None else m.detach().index_select(0, classes) for m in matrices)
        self.matrices = [matrix.to(self.exact) for matrix in chosen]
        self.count, dim = self.matrices[0].shape
        self.learns = torch.is_grad_enabled() and any(matrix.requires_grad for matrix in matrices)

        width = max(1, tiling_for(self.device).tile // dim)
        self._tiles = [
            (k, slice(start, start + width))
            for k in range(len(matrices))
            for start in range(0, self.count, width)
        ]
        self._inverse_lengths: dict[tuple[int, int], Tensor] = {}
        self._sums: list[Tensor] = []

    @property
    def class_numbers(self) -> Tensor | slice:
        """Of the columns."""
        return self.shard.span if self.classes is None else self.classes + self.shard.span.start

    def columns_of(self, labels: Tensor) -> Tensor:
        """0 for a label that another process holds."""
        rows = labels if self.shard.whole else (labels - self.shard.span.start) * self.shard.holds(labels)
        return rows if self.classes is None else torch.searchsorted(self.classes, rows)

    def true_cosines(self, faces: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's cosine with its own class, and the sub-centre that gives it. Never in half precision,
        which is too coarse for the cosine that bears the margin."""
        cosines = []
        for matrix in self.matrices:
            own = matrix.index_select(0, columns)
            factor = _inverse_length(own)[:, 0] if self.normalised else 1
            cosines.append(own.mul_(faces).sum(1) * factor)
        best, nearest = torch.stack(cosines).max(0)
        return best, nearest

    def fill(self, faces: Tensor, block: Tensor) -> None:
        """Write the cosines into `block`, (sub-centres, rows, classes)."""
        for k, tile in self._tiles:
            product(faces, self._unit(k, tile).T, out=block[k, :, tile])

    def pull_back(self, faces: Tensor, block: Tensor, to_faces: Tensor | None, factor: float | None) -> None:
        """`block` now holds the cosines' gradient. Adds the faces' to `to_faces`, and sums the centres'.
        The last block brings the `factor` by which that sum is to be multiplied."""
        first = not self._sums
        if first and self.learns:
            self._sums = [allocate(matrix.shape, self.exact, self.device) for matrix in self.matrices]
        for k, tile in self._tiles:
            slopes = block[k, :, tile]
            if to_faces is not None:
                to_faces += product(slopes, self._unit(k, tile))
            if self.learns:
                total, part = self._sums[k][tile], product(slopes.T, faces)
                total.copy_(part) if first else total.add_(part)
                if factor is not None:
                    self._finish(k, tile, total, factor)

    def gradients(self) -> dict[Tensor, Tensor]:
        """Sparse if classes were sampled."""
        pairs = [(p, total) for p, total in zip(self.parameters, self._sums, strict=False) if p.requires_grad]
        if self.classes is None:
            return dict(pairs)
        return {
            p: torch.sparse_coo_tensor(
                self.classes[None], total, p.shape, check_invariants=False, is_coalesced=True
            )
            for p, total in pairs
        }

    def _unit(self, k: int, tile: slice) -> Tensor:
        centres = self.matrices[k][tile]
        if not self.normalised:
            return centres.to(self.fast)
        if (k, tile.start) not in self._inverse_lengths:
            self._inverse_lengths[k, tile.start] = _inverse_length(centres)
        return (centres * self._inverse_lengths[k, tile.start]).to(self.fast)

    def _finish(self, k: int, tile: slice, total: Tensor, factor: float) -> None:
        if not self.normalised:
            total *= factor
            return
        # Through the normalisation: drop the part along the centre, and divide by its length.
        centres, inverse = self.matrices[k][tile], self._inverse_lengths[k, tile.start]
        along = (total * centres).sum(1, keepdim=True).mul_(inverse).mul_(inverse)
        total.addcmul_(centres, along, value=-1).mul_(inverse * factor)


def _inverse_length(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=SHORTEST).reciprocal_()
