import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from facebench import FacebenchError, losses
from facebench.losses.partial_fc import ClassSampling
from tests.losses.formulas import CLASSIFIERS, LABELS, assert_same, setup, slow_loss


def sampled_by(loss):
    return loss.weight.grad.coalesce().indices()[0]


@given(st.lists(st.integers(0, 49), min_size=1, max_size=30), st.floats(0.05, 0.99))
def test_a_sample_holds_the_batchs_classes_and_its_share(labels, rate):
    classes = ClassSampling(50, rate).draw(torch.tensor(labels)).tolist()
    assert classes == sorted(set(classes)) and set(labels) <= set(classes)
    assert len(classes) == max(round(50 * rate), len(set(labels)))


def test_the_other_classes_are_equally_likely():
    torch.manual_seed(0)
    times = torch.cat([ClassSampling(21, 6 / 21).draw(torch.tensor([0])) for _ in range(2000)]).bincount()
    assert times[0] == 2000 and ((times[1:] - 500).abs() < 80).all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_it_is_the_loss_over_the_sampled_classes(name, tiles):
    loss, embeddings = setup(name, sample_rate=5 / 7)
    embeddings, labels = embeddings[:5], LABELS[:5]
    value = loss(embeddings, labels)
    value.backward(retain_graph=True)
    classes = sampled_by(loss).tolist()
    assert len(classes) == 5
    assert_same(value, slow_loss(name, loss, embeddings, labels, classes), [embeddings, *loss.parameters()])
    with torch.no_grad():
        torch.testing.assert_close(loss(embeddings, labels), slow_loss(name, loss, embeddings, labels))


@pytest.mark.parametrize("name", ["arcface", "softmax", "subcenter"])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_unsampled_classes_keep_their_weights_and_their_momentum(name, fused, kind):
    torch.manual_seed(0)
    loss = losses.create(name, [1] * 40, 4, sample_rate=0.25)
    options = {"momentum": 0.9} if kind == "SGD" else {}
    optimizer = getattr(torch.optim, kind)(loss.parameters(), 0.1, weight_decay=0.1, fused=fused, **options)
    loss.attach(optimizer)
    velocity = torch.zeros(40, 4)
    for _ in range(6):
        before = [parameter.detach().clone() for parameter in loss.parameters()]
        for _part in range(2):
            loss(torch.randn(3, 4), torch.randint(40, (3,))).backward()
        rows, gradient = sampled_by(loss), loss.weight.grad.to_dense()
        optimizer.step()
        optimizer.zero_grad()
        loss.after_step()
        for parameter, old in zip(loss.parameters(), before, strict=True):
            assert torch.equal((parameter != old).reshape(40, -1).any(1).nonzero()[:, 0], rows)
        if kind == "SGD":
            velocity[rows] = 0.9 * velocity[rows] + gradient[rows] + 0.1 * before[0][rows]
            torch.testing.assert_close(loss.weight[rows], before[0][rows] - 0.1 * velocity[rows])


def test_a_further_term_on_the_weights_and_an_unused_call_move_only_what_was_drawn():
    for extra in (0, 1):
        loss = losses.create("cosface", [1] * 100, 4, sample_rate=0.1)
        loss.attach(optimizer := torch.optim.AdamW(loss.parameters()))
        before, embeddings, labels = loss.weight.detach().clone(), torch.randn(2, 4), torch.tensor([3, 5])
        loss(embeddings, labels)
        value = loss(embeddings, labels)
        (value + loss.weight[labels].sum() if extra else value).backward()
        optimizer.step()
        assert 10 <= (loss.weight != before).any(1).sum() <= 18


def test_the_losss_own_optimiser_must_be_attached():
    loss = setup("arcface", sample_rate=0.5)[0]
    loss.attach(torch.optim.SGD(torch.nn.Linear(1, 1).parameters()))
    with pytest.raises(FacebenchError, match="attach"):
        loss.after_step()
    loss.attach(torch.optim.SGD(loss.parameters()))
    loss.after_step()
    with pytest.raises(FacebenchError, match="attach"):
        copy.deepcopy(loss).after_step()
