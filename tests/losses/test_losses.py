import math

import pytest
import torch
from pytorch_metric_learning import distances, miners, reducers
from pytorch_metric_learning import losses as peer

from facebench import FacebenchError, losses
from tests.losses.formulas import CLASSIFIERS, COUNTS, LABELS, assert_same, setup, slow_loss


@pytest.mark.parametrize("name", losses.LOSSES)
def test_value_and_gradients_equal_the_slow_formula(name, tiles):
    loss, embeddings = setup(name)
    assert loss.weight.shape == (len(COUNTS), 4)
    expected = slow_loss(name, loss, embeddings)
    with torch.inference_mode():
        torch.testing.assert_close(loss(embeddings, LABELS), expected.detach())
    assert_same(loss(embeddings, LABELS), expected, [embeddings, *loss.parameters()])


def test_a_learned_scale(tiles):
    loss, embeddings = setup("normface", scale=9, learn_scale=True)
    inputs = [loss.scale, embeddings, loss.weight]
    assert_same(loss(embeddings, LABELS), slow_loss("normface", loss, embeddings), inputs)


DEGREES = math.degrees(0.5)
PEERS = {
    "normface": ({}, lambda *shape: peer.NormalizedSoftmaxLoss(*shape, temperature=1 / 64)),
    "am-softmax": ({}, peer.CosFaceLoss),
    "arcface": ({}, lambda *shape: peer.ArcFaceLoss(*shape, DEGREES)),
    "sphereface": ({"start_lambda": 0, "min_lambda": 0}, peer.SphereFaceLoss),
    "subcenter": (
        {},
        lambda c, d: peer.SubCenterArcFaceLoss(
            num_classes=c, embedding_size=d, margin=DEGREES, sub_centers=3
        ),
    ),
}


@pytest.mark.parametrize("name", PEERS)
def test_classifiers_equal_pytorch_metric_learnings(name):
    options, make_peer = PEERS[name]
    loss, embeddings = setup(name, **options)
    other = make_peer(len(COUNTS), 4)
    other.W.data = torch.stack(loss.weight_matrices(), 1).flatten(0, 1).detach().T
    assert_same(loss(embeddings, LABELS), other(embeddings, LABELS), [embeddings])
    (loss(embeddings, LABELS) + other(embeddings, LABELS)).backward()
    torch.testing.assert_close(
        torch.stack([w.grad for w in loss.weight_matrices()], 1).flatten(0, 1), other.W.grad.T
    )


@pytest.mark.parametrize(("name", "reward"), [("circle", 0), ("adacm", 64 * 0.3)])
def test_circles_equal_pytorch_metric_learnings(name, reward):
    loss, embeddings = setup(name)
    if name == "adacm":
        loss.margins.fill_(0.3)
    other = peer.CircleLoss(0.3, 64, reducer=reducers.MeanReducer())
    theirs = other(embeddings, LABELS, ref_emb=loss.weight, ref_labels=torch.arange(len(COUNTS)))
    assert_same(loss(embeddings, LABELS) + reward, theirs, [embeddings, loss.weight])


def test_pair_losses_equal_pytorch_metric_learnings_once_squared():
    torch.manual_seed(0)
    embeddings, labels = torch.randn(32, 4, dtype=torch.float64, requires_grad=True), torch.arange(32) // 4
    squared = distances.LpDistance(power=2)
    mined = miners.TripletMarginMiner(0.2, "semihard", distance=squared)(embeddings, labels)
    theirs = peer.TripletMarginLoss(0.2, distance=squared)(embeddings, labels, mined)
    assert_same(losses.create("triplet", [4] * 8, 4)(embeddings, labels), theirs, [embeddings])

    terms = peer.ContrastiveLoss(reducer=reducers.DoNothingReducer())(embeddings, labels)
    pulls, pushes = (terms[side]["losses"] for side in ("pos_loss", "neg_loss"))
    theirs = (pulls.square().mean() + pushes[pushes > 0].square().mean()) / 2
    assert_same(losses.create("contrastive", [4] * 8, 4)(embeddings, labels), theirs, [embeddings])


@pytest.mark.parametrize(("name", "kappa"), [("adacm", 0.3), ("adaptiveface", 0.1)])
@pytest.mark.parametrize(("loss_scale", "parts"), [(1, 1), (1024, 1), (1, 3)])
def test_margins_take_their_own_step_whatever_the_loss_scale_and_parts(name, kappa, loss_scale, parts, tiles):
    loss, embeddings = setup(name, min_margin=0.0, max_margin=0.7)
    margins = loss.margins.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(slow_loss(name, loss, embeddings, margins=margins), margins)
    for part in zip(embeddings.chunk(parts), LABELS.chunk(parts), strict=True):
        (loss_scale * loss(*part)).backward()
    loss.after_step()
    rate = kappa * len(LABELS) * len(COUNTS) / (64 * sum(COUNTS))
    torch.testing.assert_close(loss.margins, margins - rate * gradient)
    assert [name for name, _ in loss.named_parameters()] == ["weight"]


def stepped(name):
    """The loss's state before a step of three parts, the loss after it, and the step's embeddings."""
    loss, embeddings = setup(name)
    before = {key: value.clone() for key, value in loss.state_dict().items()}
    for part in zip(embeddings.chunk(3), LABELS.chunk(3), strict=True):
        loss(*part).backward()
    loss.after_step()
    return before, loss, embeddings.detach()


def test_running_statistics_move_once_a_step():
    before, loss, embeddings = stepped("curricularface")
    mean = torch.cosine_similarity(embeddings, loss.weight[LABELS]).mean()
    torch.testing.assert_close(loss.progress, 0.99 * before["progress"] + 0.01 * mean)

    before, loss, embeddings = stepped("adaface")
    lengths = embeddings.norm(dim=1)
    torch.testing.assert_close(loss.norm_mean, 0.99 * before["norm_mean"] + 0.01 * lengths.mean())
    torch.testing.assert_close(loss.norm_deviation, 0.99 * before["norm_deviation"] + 0.01 * lengths.std())

    before, loss, embeddings = stepped("center")
    for j, mean in enumerate(before["means"]):
        own = embeddings[torch.eq(LABELS, j)]
        torch.testing.assert_close(loss.means[j], mean - 0.5 * (mean - own).sum(0) / (1 + len(own)))

    assert stepped("sphereface")[1].steps == 901


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "sphereface"])
def test_nothing_is_learned_from_evaluation(name):
    loss, embeddings = setup(name)
    before = {key: value.clone() for key, value in loss.state_dict().items()}
    with torch.no_grad():
        loss(embeddings, LABELS)
    loss.eval()(embeddings, LABELS)
    loss.after_step()
    torch.testing.assert_close(dict(loss.state_dict()), before)


@pytest.mark.parametrize(
    ("name", "options", "plain", "plain_options"),
    [
        ("ldam", {}, "cosface", {"scale": 30, "margin": 0.5}),
        ("balanced-softmax", {}, "normface", {}),
        ("adacm", {"margins": "counts"}, "circle", {}),
        ("adaptiveface", {"margins": "counts"}, "cosface", {"margin": 0.4}),
        ("arcface", {"reweight": "effective"}, "arcface", {}),
    ],
)
def test_equal_counts_give_the_plain_form(name, options, plain, plain_options):
    embeddings, gradients = setup(name)[1].detach().float(), []
    for each, given in ((name, options), (plain, plain_options)):
        torch.manual_seed(0)
        loss = losses.create(each, [6] * len(COUNTS), 4, **given)
        loss(embeddings, LABELS).backward()
        gradients.append(loss.weight.grad)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_balanced_softmax_adds_its_prior_only_in_training():
    loss, embeddings = setup("balanced-softmax")
    torch.testing.assert_close(loss.eval()(embeddings, LABELS), slow_loss("normface", loss, embeddings))


@pytest.mark.parametrize(
    ("scheme", "weight_of"),
    [
        ("inverse", lambda n: 1 / n),
        ("sqrt", lambda n: n**-0.5),
        ("effective", lambda n: 0.001 / (1 - 0.999**n)),
    ],
)
def test_reweighting(scheme, weight_of, tiles):
    loss, embeddings = setup("circle", reweight=scheme)
    mean = sum(n * weight_of(n) for n in COUNTS) / sum(COUNTS)
    expected = slow_loss("circle", loss, embeddings, weights=[weight_of(n) / mean for n in COUNTS])
    assert_same(loss(embeddings, LABELS), expected, [embeddings, loss.weight], rtol=1e-5, atol=1e-4)


def run_epoch(loss, counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    for batch in labels[torch.randperm(len(labels))].split(20):
        loss(torch.randn(len(batch), 32), batch).backward()
        loss.after_step()
    return loss.margins.clone()


@pytest.mark.parametrize("name", ["adacm", "adaptiveface"])
@pytest.mark.parametrize("freeze", [True, False])
def test_rare_classes_get_larger_margins_which_then_freeze(name, freeze):
    torch.manual_seed(0)
    counts = [1] * 60 + [4] * 20 + [30] * 6
    loss = losses.create(name, counts, 32, freeze=freeze, min_margin=0.3, max_margin=0.45)
    learned = run_epoch(loss, counts)
    assert learned[:60].mean() > learned[60:80].mean() > learned[80:].mean()
    assert learned.min() >= 0.3 - 1e-6 and learned.max() <= 0.45 + 1e-6
    restored = losses.create(name, counts, 32, freeze=freeze, min_margin=0.3, max_margin=0.45)
    restored.load_state_dict(loss.state_dict())
    assert torch.equal(run_epoch(restored, counts), learned) == freeze


def test_margins_stay_in_full_precision():
    loss = losses.create("adacm", [1] * 3000, 4).bfloat16()
    assert loss.weight.dtype == torch.bfloat16
    loss(torch.randn(2, 4).bfloat16(), torch.tensor([0, 1])).backward()
    loss.after_step()
    assert loss.margins[-1].item() == pytest.approx(0.3 + 0.3 * 2 / 3000, abs=1e-6)


def test_counted_margins():
    margins = losses.create("adacm", [1, 16, 81], 4, margins="counts").margins
    torch.testing.assert_close(margins, torch.tensor([0.45, 0.3 + 0.15 / 4, 0.3]))
    torch.testing.assert_close(
        losses.create("adacm", [7, 7], 4, margins="counts").margins, torch.full((2,), 0.3)
    )
    assert torch.equal(losses.create("adacm", [1, 16, 81], 4, reweight="inverse").margins, margins)


@pytest.mark.parametrize("name", losses.LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_are_finite_at_a_cosine_of_one(name, dtype):
    loss = losses.create(name, [1, 1], 2)
    for matrix in (parameter for parameter in loss.parameters() if parameter.ndim == 2):
        matrix.data = torch.eye(2)
    embeddings = torch.tensor([[1.0, 0], [0, -1], [1, 0], [-1, 0]], dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        value = loss(embeddings, torch.tensor([0, 1, 1, 0]))
    value.backward()
    assert value.dtype == torch.float32 and value.ndim == 0
    assert all(tensor.grad.isfinite().all() for tensor in [embeddings, *loss.parameters()])


@pytest.mark.parametrize("name", losses.LOSSES)
def test_a_nan_is_not_swallowed(name):
    loss, embeddings = setup(name)
    embeddings.data[2, 0] = math.nan
    assert loss(embeddings, LABELS).isnan()


@pytest.mark.parametrize("name", ["arcface", "magface", "sphereface", "adaface"])
def test_the_target_never_rises_with_the_angle(name):
    cosines = torch.linspace(0, math.pi, 2000, dtype=torch.float64).cos()
    norm = {} if name == "arcface" else {"norm": torch.full_like(cosines, 60)}
    assert (setup(name)[0].target(cosines, None, **norm).diff() <= 0).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        *(
            (name, {"margin": 28.6}, "radians")
            for name in ("arcface", "curricularface", "adaface", "subcenter")
        ),
        ("magface", {"max_margin": 45}, "radians"),
        ("sphereface", {"margin": 1.35}, "whole number"),
        ("subcenter", {"sub_centers": 0}, "whole number"),
        ("softmax", {"broadface": 8}, "needs a cosine classifier"),
        ("triplet", {"sample_rate": 0.5}, "need a classifier"),
        ("arcface", {"sample_rate": 10}, "sample rate must be between"),
        ("arcface", {"reweight": "invers"}, "Did you mean 'inverse'"),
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
