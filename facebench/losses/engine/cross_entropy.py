"""The engine: a formula's cross-entropy and all its gradients, in one sweep.

A block of rows is multiplied with the centres once. Each strip of it, a few whole rows, then goes through the
formula, the softmax and back while it is in the cache, and is overwritten by its gradient. Two more products
give the gradients of the embeddings and the centres. No cosine is computed twice, and only one block is held.

In a team, every process has all the rows and a shard of the centres. They share each row's softmax and add
up their gradients, so that outside the engine a loss is what it is in one process.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from facebench.losses.engine.centres import SHORTEST, Centres
from facebench.losses.engine.gradients import pull_back, with_gradients
from facebench.losses.engine.hardware import allocate, tiling_for

# A queue's many rows repay larger blocks, since each block reads all the centres.
QUEUE_BLOCK_FACTOR = 4
SHARDED_STRIP_ROWS = 8


@dataclass(frozen=True)
class Formula:
    """The logits are `scale` times `target(cosine, labels, norm)` for a row's own class, and times
    `others(cosine, labels, norm, target)` for the rest. The cosines in `others` are (rows, classes); all else
    is (rows, 1). No row may depend on another."""

    scale: float
    target: Callable[[Tensor, Tensor, Tensor], Tensor]
    others: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None  # None for the cosines as they are


@dataclass(frozen=True)
class Rows:
    embeddings: Tensor
    labels: Tensor
    weights: Tensor | None = None  # of each row's loss


@dataclass(frozen=True)
class Replay:
    """A second term, which alone trains the centres: `share` times the total loss of batch and `rows`."""

    rows: Rows | None
    share: float


def cross_entropy(
    formula: Formula, centres: Centres, batch: Rows, replay: Replay | None = None
) -> tuple[Tensor, Tensor]:
    """The mean loss, ready for `backward()`, and each row's cosine with its own class."""
    share = 1 / len(batch.labels)
    groups = [replay.rows, batch] if replay and replay.rows else [batch]
    tiling = tiling_for(centres.device)
    # Sizes that are the same for every process of a team, since they meet at each strip.
    columns, (_, dim) = len(centres.matrices) * centres.count_each, centres.matrices[0].shape
    row_bytes = columns * centres.fast.itemsize
    room = max(tiling.block_bytes // centres.shard.team.size, columns * dim * centres.exact.itemsize // 2)
    room *= QUEUE_BLOCK_FACTOR if len(groups) > 1 else 1
    longest = max(len(rows.labels) for rows in groups)
    height = math.ceil(longest / math.ceil(longest / max(1, room // row_bytes)))
    # Each thread of a reduction takes whole rows.
    threads = torch.get_num_threads() if centres.shard.whole else SHARDED_STRIP_ROWS
    strip = max(1, tiling.strip // centres.count_each // threads) * threads
    scratch = allocate((len(centres.matrices), height, centres.count), centres.fast, centres.device)

    with torch.autocast(centres.device.type, enabled=False):
        sweeps = [_Sweep(formula, centres, rows, is_batch=rows is batch) for rows in groups]
        centre_factor = formula.scale * (replay.share if replay else share)
        for sweep in sweeps:
            sweep.run(scratch, strip, centre_factor if sweep is sweeps[-1] else None)
        own = sweeps[-1]
        value = share * own.total + (replay.share * sum(sweep.total for sweep in sweeps) if replay else 0)
        value = with_gradients(value, own.gradients(formula.scale * share))
        return with_gradients(value, centres.gradients()), own.cosine.detach()


class _Sweep:
    """One group of rows through the classifier. Its gradients are of the summed loss, over the scale."""

    def __init__(self, formula: Formula, centres: Centres, rows: Rows, is_batch: bool) -> None:
        self.formula, self.centres, self.weights = formula, centres, rows.weights
        self.labels, self.columns = rows.labels[:, None], centres.columns_of(rows.labels)
        self.learns, self.team = torch.is_grad_enabled(), centres.shard.team
        self.held = None if centres.shard.whole else centres.shard.holds(self.labels)

        self.embeddings = rows.embeddings.to(centres.exact)
        faces = self.embeddings.detach()
        norm = torch.linalg.vector_norm(faces, dim=1, keepdim=True).clamp_(min=SHORTEST)
        self.faces = faces / norm if centres.normalised else faces
        cosine, self.nearest = centres.true_cosines(self.faces, self.columns)
        if self.held is not None:
            cosine = self.team.sum(cosine * self.held[:, 0])
        # Leaves, at which autograd stops and the engine takes over.
        self.cosine, self.norm = cosine[:, None].requires_grad_(self.learns), norm.requires_grad_(self.learns)
        self.target = formula.target(self.cosine.clone(), self.labels, self.norm).to(centres.exact)

        self.sums: dict[Tensor, Tensor] = {}
        wanted = is_batch and self.learns and rows.embeddings.requires_grad
        self.to_faces = torch.zeros_like(faces) if wanted else None
        self.total = faces.new_zeros(())

    def run(self, scratch: Tensor, strip: int, centre_factor: float | None) -> None:
        count, height = len(self.faces), scratch.shape[1]
        for start in range(0, count, height):
            stop = min(start + height, count)
            rows, block = slice(start, stop), scratch[:, : stop - start]
            faces = self.faces[rows].to(block.dtype)
            self.centres.fill(faces, block)
            to_target = torch.zeros_like(self.target)
            for top in range(start, stop, strip):
                part = slice(top, min(top + strip, stop))
                to_target[part] = self._strip(block[:, top - start : part.stop - start], part)
            if not self.learns:
                continue
            pull_back(self.target, self._once(to_target), self.sums, self.held is not None)
            if (to_cosine := self.sums.pop(self.cosine, None)) is not None:
                to_cosine = self._once(self.team.sum(to_cosine))
                places = (
                    self.nearest[rows],
                    torch.arange(stop - start, device=block.device),
                    self.columns[rows],
                )
                block[places] += to_cosine[rows, 0].to(block.dtype)
            to_faces = None if self.to_faces is None else self.to_faces[rows]
            self.centres.pull_back(faces, block, to_faces, centre_factor if stop == count else None)

    def _once(self, values: Tensor) -> Tensor:
        """Every process has them, and the one that holds the row's class counts them."""
        return values if self.held is None else values * self.held

    def _strip(self, cosines: Tensor, rows: slice) -> Tensor:
        """Adds these rows' loss, overwrites `cosines` with their gradient, and returns the target's."""
        others, scale, exact = self.formula.others, self.formula.scale, self.centres.exact
        target = self.target[rows]
        plain = others is None and len(cosines) == 1
        if plain:
            logits = cosines[0].to(exact).mul_(scale)
        else:
            leaf = cosines.detach().squeeze(0).requires_grad_(self.learns)
            shaped = leaf.to(exact, copy=True) if len(cosines) == 1 else leaf.to(exact).amax(0)
            if others is not None:
                shaped = others(shaped, self.labels[rows], self.norm[rows], target).to(exact)
            logits = shaped.detach() * scale

        own = target.detach() * scale
        chances, top, rest, rescale = self._exponentials(logits, own, rows)
        own = own - top
        whole = rest + own.exp()
        weights = 1 if self.weights is None else self.weights[rows, None]
        self.total += (weights * (whole.log() - own)).sum()
        factor = weights / whole
        if self.learns:
            chances *= factor if rescale is None else factor * rescale
            if plain:
                cosines[0] = chances
            else:
                pull_back(shaped, chances, self.sums, self.held is not None)
                cosines[:] = self.sums.pop(leaf, 0)
        return -rest * factor

    def _exponentials(
        self, logits: Tensor, own: Tensor, rows: slice
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """The other classes' exp(logit - top), in place; each row's top; and their sum. A shard's
        exponentials are from its own top, and still need the factor that comes last."""
        column = self.columns[rows, None]
        if self.held is None:
            top = logits.scatter_(1, column, own).amax(1, keepdim=True)
            chances = logits.sub_(top).exp_().scatter_(1, column, 0)
            return chances, top, chances.sum(1, keepdim=True), None
        hidden = self.held[rows] | self.centres.idle
        logits.scatter_(1, column, logits.gather(1, column).masked_fill_(hidden, -math.inf))
        own_top = torch.maximum(logits.amax(1, keepdim=True), own)
        chances = logits.sub_(own_top).exp_()
        facts = torch.stack([own_top, chances.sum(1, keepdim=True)])[None]
        tops, sums = self.team.joined(facts, self.team.size).unbind(1)
        top = tops.amax(0)
        return chances, top, (sums * (tops - top).exp()).sum(0), (own_top - top).exp()

    def gradients(self, factor: float) -> dict[Tensor, Tensor]:
        """Of the embeddings, and of whatever else the formula used."""
        to_norm = self.sums.pop(self.norm, 0)
        found = {leaf: total * factor for leaf, total in self.sums.items()}
        if (total := self.to_faces) is not None:
            norm = self.norm.detach()
            if self.centres.normalised:
                along = (total * self.faces).sum(1, keepdim=True) - to_norm * norm
                total.addcmul_(self.faces, along, value=-1).mul_(factor / norm)
            else:
                total.addcmul_(self.faces, to_norm / norm).mul_(factor)
            found[self.embeddings] = total + found[self.embeddings] if self.embeddings in found else total
        return {leaf: self.team.sum(total) for leaf, total in found.items()}
