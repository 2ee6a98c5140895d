"""Formulas that cannot be tiled give what plain autograd gives, or are refused."""

import copy
import threading
from types import SimpleNamespace

import pytest
import torch

from facebench import FacebenchError, losses
from facebench.losses import CosineLoss
from facebench.losses.adacm import AdaCM
from tests.losses.formulas import COUNTS, LABELS, setup
from tests.losses.test_engine import Learning, plain


class Own(CosineLoss):
    def __init__(self, class_counts, dim):
        super().__init__(class_counts, dim, 8)
        self.register_buffer("calls", torch.tensor(0))
        self.steps, self.meter = 0, SimpleNamespace(total=1.0)

    def after_step(self):
        self.steps += 1


class Centring(Own):
    def target(self, cosine, labels):
        return cosine - cosine.mean()


class PhasedIn(Own):
    def others(self, cosine, labels):
        return cosine - self.steps * cosine.std()


class SwitchedOn(Own):
    def others(self, cosine, labels):
        return cosine * (cosine > cosine.mean()) if self.steps else cosine


class Counting(Own):
    def others(self, cosine, labels):
        self.calls += 1
        return cosine * (2 if self.calls > 2 else 1)


class Rescaling(Own):
    def others(self, cosine, labels):
        self.scale = 8 + cosine.max().item()
        return cosine


class Metered(Own):
    def target(self, cosine, labels):
        self.meter.total += cosine.sum().item()
        return cosine - self.meter.total / 100


class Passing(Own):
    def others(self, cosine, labels):
        self.hardest = cosine.amax(1, keepdim=True)
        return cosine

    def target(self, cosine, labels):
        return cosine - self.hardest / 5


class AboveAverage(Own):
    def target(self, cosine, labels):
        return cosine - 0.3 * (cosine > cosine.mean())


class CountingWhileLearning(Own):
    def target(self, cosine, labels):
        self.calls += cosine.requires_grad
        return cosine - 0.1 * (self.calls > 2)


class Remembering(Own):
    def __init__(self, class_counts, dim):
        super().__init__(class_counts, dim)
        self.register_buffer("seen", torch.zeros(len(class_counts), 1))

    def target(self, cosine, labels):
        self.seen.index_add_(0, labels[:, 0], cosine.detach())
        return cosine - self.seen[labels[:, 0]] / 10


MIXING = [Centring, PhasedIn, SwitchedOn, AboveAverage]
STATEFUL = [Counting, CountingWhileLearning, Rescaling, Metered, Passing, Remembering]


@pytest.mark.parametrize("kind", MIXING + STATEFUL)
def test_a_formula_that_looks_beyond_its_row(kind, tiles, capsys):
    embeddings = setup("cosface")[1]
    loss = kind(COUNTS, 4).double()
    twin = copy.deepcopy(loss)
    for _ in range(4):
        values = loss(embeddings, LABELS), plain(twin, embeddings, LABELS)
        torch.testing.assert_close(
            *(
                (v, *torch.autograd.grad(v, [embeddings, m.weight]))
                for v, m in zip(values, (loss, twin), strict=True)
            )
        )
        loss.after_step(), twin.after_step()
    assert capsys.readouterr().err.count("whole batches") == 1
    with pytest.raises(FacebenchError, match="cannot take BroadFace"):
        losses.BroadFace(loss, 8)(embeddings, LABELS)


class Elastic(Own):
    def target(self, cosine, labels):
        return cosine - 0.3 - 0.05 * torch.randn_like(cosine)


@pytest.mark.parametrize("kind", [Elastic, Learning])
def test_a_row_wise_formula_is_tiled_and_its_trial_leaves_no_trace(kind, capsys):
    embeddings, loss, values = setup("cosface")[1], kind(COUNTS, 4).double(), []
    for compute in (loss, lambda *batch: plain(loss, *batch)):
        torch.manual_seed(1)
        values.append(compute(embeddings, LABELS))
    torch.testing.assert_close(*values)
    assert not capsys.readouterr().err


def test_a_loss_that_cannot_be_copied():
    embeddings, loss = setup("cosface")[1], Learning(COUNTS, 4).double()
    loss.lock = threading.Lock()
    torch.testing.assert_close(loss(embeddings, LABELS), plain(loss, embeddings, LABELS))


class Bypassing(Own):
    def forward(self, embeddings, labels):
        return plain(self, embeddings, labels)


@pytest.mark.parametrize("option", [{"broadface": 8}, {"sample_rate": 0.5}, {"reweight": "sqrt"}])
def test_options_that_an_own_forward_would_ignore_are_refused(option):
    embeddings = torch.randn(len(LABELS), 4)
    assert losses.create(f"{__name__}:Bypassing", COUNTS, 4)(embeddings, LABELS) > 0
    with pytest.raises(FacebenchError, match="would do nothing"):
        losses.create(f"{__name__}:Bypassing", COUNTS, 4, **option)(embeddings, LABELS)


class Derived(AdaCM):
    def __init__(self, class_counts, dim, **options):
        super().__init__(class_counts, dim, **options)


def test_a_subclass_also_takes_counted_margins_when_the_counts_are_hidden():
    assert not losses.create(f"{__name__}:Derived", COUNTS, 4, reweight="inverse").learned
