"""Each loss at its defaults, one number at a time. Nothing here calls the code under test."""

import math

import torch

from facebench import losses

COUNTS = [1, 2, 5, 40, 3, 9, 1]
LABELS = torch.tensor([0, 3, 3, 1, 4, 2, 3, 1, 5])
PAIRS = ["contrastive", "triplet"]
CLASSIFIERS = [name for name in losses.LOSSES if name not in PAIRS]
COSINE = [name for name in CLASSIFIERS if name not in ("softmax", "center")]


def setup(name, seed=0, **options):
    """A loss some way into training, and embeddings of many lengths and angles."""
    torch.manual_seed(seed)
    loss = losses.create(name, COUNTS, 4, **options).double()
    inner = getattr(loss, "loss", loss)
    ranges = {"margins": (0.41, 0.45), "progress": (0.2, 0.4), "bias": (-1, 1), "means": (-1, 1)}
    ranges |= {"norm_mean": (15, 25), "norm_deviation": (4, 6)}
    for state, bounds in ranges.items():
        if hasattr(inner, state):
            getattr(inner, state).data.uniform_(*bounds)
    if name == "sphereface":
        inner.steps.fill_(900)
    embeddings = torch.randn(len(LABELS), 4, dtype=torch.float64)
    if name not in PAIRS:
        embeddings[0] = -100 * loss.weight[0].detach() + 0.05 * embeddings[0]  # past π - m
        embeddings[1] = 100 * loss.weight[3].detach() + 0.2 * embeddings[1]  # nearly right
    embeddings *= torch.logspace(0.3, 2, len(LABELS))[:, None]
    return loss, embeddings.requires_grad_()


def arc(cosine, margin):
    angle, margin = torch.acos(cosine), torch.as_tensor(margin, dtype=torch.float64)
    return torch.cos(angle + margin) if angle <= math.pi - margin else cosine - margin * torch.sin(margin)


def own_logit(name, loss, c, y, length, margins):
    match name:
        case "normface":
            return loss.scale * c
        case "sphereface":
            blend, angle = max(5, 1000 / (1 + 0.12 * int(loss.steps))), torch.acos(c)
            k = math.floor(4 * angle.item() / math.pi)
            return length * (blend * c + (-1) ** k * torch.cos(4 * angle) - 2 * k) / (1 + blend)
        case "cosface":
            return 64 * (c - 0.35)
        case "arcface" | "curricularface" | "subcenter":
            return 64 * arc(c, 0.5)
        case "circle" | "adacm":
            r = 0.3 if name == "circle" else 0.6 - margins[y]
            return 64 * max((1 + r - c).item(), 0) * (c - (1 - r))
        case "adaptiveface":
            return 64 * (c - margins[y])
        case "adaface":
            q = 0.333 * (length.item() - loss.norm_mean.item()) / (loss.norm_deviation.item() + 1e-3)
            q = min(max(q, -1), 1)
            return 64 * (torch.cos((torch.acos(c) - 0.4 * q).clamp(1e-3, math.pi - 1e-3)) - 0.4 * q - 0.4)
        case "magface":
            return 64 * arc(c, 0.45 + 0.35 * (length.clamp(10, 110) - 10) / 100)
        case "ldam":
            return 30 * (c - 0.5 * (min(COUNTS) / COUNTS[y]) ** 0.25)
        case "balanced-softmax":
            return 64 * c + math.log(COUNTS[y])
    raise KeyError(name)


def other_logit(name, loss, c, j, own_cosine, y, length, margins):
    match name:
        case "circle" | "adacm":
            r = 0.3 if name == "circle" else 0.6 - margins[y]
            return 64 * max((c + r).item(), 0) * (c - r)
        case "curricularface":
            return 64 * (c * (loss.progress + c) if c > arc(own_cosine, 0.5) else c)
        case "sphereface" | "normface" | "ldam":
            return {"sphereface": length, "normface": loss.scale, "ldam": 30}[name] * c
        case "balanced-softmax":
            return 64 * c + math.log(COUNTS[j])
    return 64 * c


def centres_of(loss):
    return [loss.weight, *getattr(loss, "more_weights", [])]


def cross_entropy(name, loss, x, y, centres, classes=None, margins=None):
    """Of one image."""
    classes, y = list(classes or range(len(COUNTS))), int(y)
    margins = getattr(loss, "margins", None) if margins is None else margins
    if name in ("softmax", "center"):
        logits = [x @ centres[0][j] + loss.bias[j] for j in classes]
    else:
        length = x.norm()
        cosines = {j: max(x @ w[j] / length / w[j].norm() for w in centres) for j in classes}
        logits = [
            own_logit(name, loss, c, y, length, margins)
            if j == y
            else other_logit(name, loss, c, j, cosines[y], y, length, margins)
            for j, c in cosines.items()
        ]
    return torch.stack(logits).logsumexp(0) - logits[classes.index(y)]


def extra_term(name, loss, embeddings, labels, margins=None):
    if name in ("adacm", "adaptiveface"):
        return (
            -{"adacm": 64, "adaptiveface": 50}[name] * (loss.margins if margins is None else margins).mean()
        )
    if name == "magface":
        lengths = [x.norm().clamp(10, 110) for x in embeddings]
        return 35 * sum(1 / a + a / 110**2 for a in lengths) / len(labels)
    if name == "center":
        squares = [(x - loss.means[y]).square().sum() for x, y in zip(embeddings, labels, strict=True)]
        return 0.003 / 2 * sum(squares) / len(labels)
    return 0


def pair_loss(name, embeddings, labels):
    faces, rows = [x / x.norm() for x in embeddings], range(len(labels))
    same = [(a, b) for a in rows for b in rows if a != b and labels[a] == labels[b]]
    other = [(a, b) for a in rows for b in rows if labels[a] != labels[b]]
    d = {(a, b): (faces[a] - faces[b]).norm() for a, b in same + other}
    if name == "contrastive":
        near = [(1 - d[pair]) ** 2 / 2 for pair in other if d[pair] < 1]
        return sum(d[pair] ** 2 / 2 for pair in same) / len(same) + sum(near) / len(near)
    gaps = [d[a, n] ** 2 - d[a, p] ** 2 for a, p in same for anchor, n in other if anchor == a]
    semi_hard = [0.2 - gap for gap in gaps if 0 < gap < 0.2]
    return sum(semi_hard) / len(semi_hard)


def slow_loss(name, loss, embeddings, labels=LABELS, classes=None, margins=None, weights=None):
    if name in PAIRS:
        return pair_loss(name, embeddings, labels)
    total = sum(
        (weights[y] if weights else 1) * cross_entropy(name, loss, x, y, centres_of(loss), classes, margins)
        for x, y in zip(embeddings, labels, strict=True)
    )
    return total / len(labels) + extra_term(name, loss, embeddings, labels, margins)


def assert_same(ours, theirs, inputs, **tolerances):
    torch.testing.assert_close(ours, theirs, **tolerances)
    found = [gradient.to_dense() for gradient in torch.autograd.grad(ours, inputs)]
    torch.testing.assert_close(found, list(torch.autograd.grad(theirs, inputs)), **tolerances)
    assert found[0].any()
