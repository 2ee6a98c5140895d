import pytest
import torch

from facebench import FacebenchError
from tests.losses.formulas import COSINE, LABELS, assert_same, centres_of, cross_entropy, extra_term, setup


def run_steps(loss, steps):
    """Moves the centres after each. Returns each image's embedding, label, sub-centre and that centre."""
    history = []
    for _ in range(steps):
        embeddings, labels = 9 * torch.randn(5, 4, dtype=torch.float64), torch.randint(7, (5,))
        for part in zip(embeddings.chunk(loss.accumulate), labels.chunk(loss.accumulate), strict=True):
            loss(*part)
        for x, y in zip(embeddings, labels, strict=True):
            rows = [matrix[y].detach().clone() for matrix in centres_of(loss.loss)]
            k = max(range(len(rows)), key=lambda k: x @ rows[k] / rows[k].norm())
            history.append((x, y, k, rows[k]))
        for matrix in centres_of(loss.loss):
            matrix.data += 0.004 * torch.randn_like(matrix)
        loss.after_step()
    return history


@pytest.mark.parametrize("name", COSINE)
def test_an_empty_queue_gives_the_base_losss_gradients(name):
    gradients = []
    for options in ({}, {"broadface": 16}):
        loss, embeddings = setup(name, **options)
        gradients.append(torch.autograd.grad(loss(embeddings, LABELS), [embeddings, *loss.parameters()]))
        loss.after_step()
        gradients[-1] += tuple(getattr(loss, "loss", loss).buffers())
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "compensate"), [*((name, True) for name in COSINE), ("arcface", False)])
def test_a_full_queue_equals_the_slow_formula(name, compensate, tiles):
    loss, embeddings = setup(name, broadface=12, compensate=compensate)
    queue, inner = run_steps(loss, 4)[-12:], loss.loss
    centres = centres_of(inner)
    fixed = [matrix.detach() for matrix in centres]
    past = [(x + compensate * x.norm() / then.norm() * (fixed[k][y] - then), y) for x, y, k, then in queue]
    batch = list(zip(embeddings, LABELS, strict=True))
    encoder = sum(cross_entropy(name, inner, x, y, fixed) for x, y in batch) / len(batch)
    classifier = sum(cross_entropy(name, inner, x.detach(), y, centres) for x, y in batch + past) / (9 + 12)
    expected = encoder + classifier + extra_term(name, inner, embeddings, LABELS)
    assert_same(loss(embeddings, LABELS), expected, [embeddings, *centres])


def test_margins_and_statistics_learn_from_the_batch_alone():
    for name in ("adacm", "adaface", "curricularface"):
        broad, embeddings = setup(name, broadface=12)
        run_steps(broad, 3)
        base = setup(name)[0]
        base.load_state_dict(broad.loss.state_dict())
        for loss in (broad, base):
            loss(embeddings, LABELS)
            loss.after_step()
        torch.testing.assert_close(broad.loss.state_dict(), base.state_dict())


def test_a_step_in_parts_gives_the_same_gradients():
    whole, embeddings = setup("arcface", broadface=12, reweight="sqrt")
    run_steps(whole, 2)
    parted = setup("arcface", broadface=12, reweight="sqrt", accumulate=3)[0]
    parted.load_state_dict(whole.state_dict())
    values = [whole(embeddings, LABELS), sum(map(parted, embeddings.chunk(3), LABELS.chunk(3))) / 3]
    found = []
    for value, loss in zip(values, (whole, parted), strict=True):
        loss.after_step()
        found.append([value, *torch.autograd.grad(value, [embeddings, loss.weight]), *loss.queue()])
    torch.testing.assert_close(*found)

    parted(embeddings, LABELS)
    with pytest.raises(FacebenchError, match="called 1 times in one step, and expected 3"):
        parted.after_step()


@pytest.mark.parametrize("size", [3, 7, 100])
def test_the_queue_starts_after_the_warm_up_and_keeps_the_newest(size):
    loss = setup("cosface", broadface=size, broadface_warmup_steps=2, compensate=False)[0]
    newest = [x.tolist() for x, *_ in run_steps(loss, 5)[10:][-size:]]
    assert sorted(loss.queue()[0].tolist()) == sorted(newest)


def test_sampled_classes_include_the_queues():
    loss, embeddings = setup("cosface", broadface=4, sample_rate=0.3)
    loss.attach(torch.optim.SGD(loss.parameters()))
    queued = {int(y) for _, y, *_ in run_steps(loss, 1)[-4:]}
    loss(embeddings[:1], LABELS[:1]).backward()
    assert set(loss.weight.grad.coalesce().indices()[0].tolist()) == queued | {0}
