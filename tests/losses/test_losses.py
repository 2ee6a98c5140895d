import math
from pathlib import Path

import pytest
import torch
from pytorch_metric_learning import losses as peer

from facebench import FacebenchError, losses

COUNTS = [1, 2, 5, 40, 3]
LABELS = torch.tensor([0, 3, 3, 1, 4, 2, 3])


def setup(name, **options):
    torch.manual_seed(0)
    loss = losses.create(name, COUNTS, 4, **options).double()
    embeddings = torch.randn(len(LABELS), 4, dtype=torch.float64)
    embeddings[0] = -loss.weight[0].detach() + 1e-3 * embeddings[0]  # past π - m
    return loss, embeddings.requires_grad_()


def slow_logit(name, cosine, is_target, r):
    if name == "cosface":
        return 64 * (cosine - 0.35 * is_target)
    if name == "arcface":
        if not is_target:
            return 64 * cosine
        angle = torch.acos(cosine)
        return 64 * (torch.cos(angle + 0.5) if angle <= math.pi - 0.5 else cosine - 0.5 * math.sin(0.5))
    if is_target:
        return 64 * max((1 + r - cosine).item(), 0) * (cosine - (1 - r))
    return 64 * max((cosine + r).item(), 0) * (cosine - r)


def slow_loss(name, loss, embeddings, margins=None):
    total = 0
    for x, y in zip(embeddings, LABELS, strict=True):
        r = 0.3 if margins is None else 0.6 - margins[y]
        logits = [
            x @ w + loss.bias[j]
            if name == "softmax"
            else slow_logit(name, x @ w / x.norm() / w.norm(), int(j == y), r)
            for j, w in enumerate(loss.weight)
        ]
        total += (torch.stack(logits).logsumexp(0) - logits[y]) / len(LABELS)
    return total if margins is None else total - 64 * margins.mean()


def assert_same(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))


@pytest.mark.parametrize("name", losses.LOSSES)
def test_value_and_gradients_equal_the_slow_formula(name):
    loss, embeddings = setup(name)
    margins = loss.margins.uniform_(0.3, 0.45).clone() if name == "adacm" else None
    assert loss.weight.shape == (5, 4)
    assert_same(
        loss(embeddings, LABELS), slow_loss(name, loss, embeddings, margins), [embeddings, *loss.parameters()]
    )


@pytest.mark.parametrize("name", ["am-softmax", "arcface", "circle"])
def test_equal_to_pytorch_metric_learning(name):
    loss, embeddings = setup(name)
    if name == "circle":
        theirs = peer.CircleLoss(0.3, 64)(embeddings, LABELS, ref_emb=loss.weight, ref_labels=torch.arange(5))
    else:
        other = peer.ArcFaceLoss(5, 4, math.degrees(0.5)) if name == "arcface" else peer.CosFaceLoss(5, 4)
        other.W.data = loss.weight.detach().T
        theirs = other(embeddings, LABELS)
    assert_same(loss(embeddings, LABELS), theirs, [embeddings])


@pytest.mark.parametrize("loss_scale", [1, 1024])
def test_adacm_margins_take_their_own_sgd_step_whatever_the_loss_scale(loss_scale):
    loss, embeddings = setup("adacm", min_margin=0.0, max_margin=0.6)
    margins = loss.margins.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(slow_loss("adacm", loss, embeddings, margins), margins)
    (loss_scale * loss(embeddings, LABELS)).backward()
    loss.after_step()
    torch.testing.assert_close(loss.margins, margins - 0.3 * 7 * 5 / (64 * 51) * gradient)
    assert [name for name, _ in loss.named_parameters()] == ["weight"]


def run_epoch(loss, counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    for batch in labels[torch.randperm(len(labels))].split(20):
        loss(torch.randn(len(batch), 32), batch).backward()
        loss.after_step()
    return loss.margins.clone()


@pytest.mark.parametrize("freeze", [True, False])
def test_adacm_gives_rare_classes_larger_margins_and_then_freezes(freeze):
    torch.manual_seed(0)
    counts = [1] * 60 + [4] * 20 + [30] * 6
    loss = losses.create("adacm", counts, 32, freeze=freeze)
    learned = run_epoch(loss, counts)
    assert learned[:60].mean() > learned[60:80].mean() > learned[80:].mean()
    assert learned.min() >= 0.3 - 1e-6 and learned.max() <= 0.45 + 1e-6
    restored = losses.create("adacm", counts, 32, freeze=freeze)
    restored.load_state_dict(loss.state_dict())
    assert torch.equal(run_epoch(restored, counts), learned) == freeze


def test_adacm_learns_nothing_from_evaluation():
    loss, embeddings = setup("adacm")
    before = loss.margins.clone()
    with torch.no_grad():
        loss(embeddings, LABELS)
    loss.eval()(embeddings, LABELS)
    loss.after_step()
    torch.testing.assert_close(loss.margins, before)


def test_counted_margins():
    margins = losses.create("adacm", [1, 16, 81], 4, margins="counts").margins
    torch.testing.assert_close(margins, torch.tensor([0.45, 0.3 + 0.15 / 4, 0.3]))
    torch.testing.assert_close(
        losses.create("adacm", [7, 7], 4, margins="counts").margins, torch.full((2,), 0.3)
    )


@pytest.mark.parametrize("name", losses.LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_are_finite_at_a_cosine_of_one(name, dtype):
    loss = losses.create(name, [1, 1], 2)
    loss.weight.data = torch.eye(2)
    embeddings = torch.tensor([[1.0, 0], [0, -1]], dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        value = loss(embeddings, torch.tensor([0, 1]))
    value.backward()
    assert value.dtype == torch.float32 and value.ndim == 0
    assert embeddings.grad.isfinite().all() and loss.weight.grad.isfinite().all()


def test_arcfaces_target_never_rises_with_the_angle():
    cosines = torch.linspace(0, math.pi, 2000, dtype=torch.float64).cos()
    assert (losses.create("arcface", [1, 1], 2).target(cosines, None).diff() <= 0).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("arcface", {"margin": 28.6}, "radians"),
        ("arcfase", {}, "Did you mean 'arcface'"),
        ("cosface", {"margn": 0.2}, "Did you mean 'margin'"),
        ("cosface", {"scale": "big"}, "must be a number"),
        ("softmax", {"scale": 3}, "no options"),
        ("adacm", {"margin": 0.5}, "max_margin"),
        ("adacm", {"min_margin": "low"}, "min_margin"),
        ("no_such_module:Loss", {}, "Cannot load"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(FacebenchError, match=message):
        losses.create(name, COUNTS, 4, **options)


def test_a_users_own_loss():
    Path("own_loss.py").write_text(
        "from facebench.losses import CosineLoss\n"
        "class Mine(CosineLoss):\n"
        "    def __init__(self, class_counts, dim, gap=0.1):\n"
        "        super().__init__(class_counts, dim, 64)\n"
        "        self.gap = gap\n"
        "    def target(self, cosine, labels):\n"
        "        return cosine - self.gap\n"
    )
    loss, embeddings = setup("own_loss:Mine", gap=0.35)
    assert_same(loss(embeddings, LABELS), slow_loss("cosface", loss, embeddings), [embeddings])
