"""Real gloo processes, each with a shard of the classes, against one process that has them all."""

import copy

import numpy as np
import pytest
import torch

from facebench import FacebenchError, losses
from facebench.losses.engine import hardware
from facebench.runtime.devices import device_for
from facebench.runtime.team import seated
from facebench.training.acceleration import Acceleration
from facebench.training.config import configure
from facebench.training.launch import launch
from facebench.training.optimizers import build_optimizers
from facebench.training.step import Stepper

COUNTS = [30, 1, 2, 9, 1, 4, 4, 17, 1, 2, 6]  # eleven, so that two and three shards are uneven
DIM, BATCH = 6, 7
EXTRAS = [
    {},
    {"reweight": "sqrt"},
    {"broadface": 10},
    {"sample_rate": 0.7},
    {"sample_rate": 0.2, "broadface": 3},
]


class Tangled(losses.CosineLoss):
    """Its `others` has gradients for the true class's cosine, the norm and a parameter for each class."""

    def __init__(self, class_counts, dim):
        super().__init__(class_counts, dim, 8)
        self.shift = torch.nn.Parameter(torch.linspace(0, 0.3, len(class_counts)))

    def others(self, cosine, labels, norm, target, classes):
        return cosine * (1 + target.sin()) + self.shift[classes] * norm.log()


class Nosy(Tangled):
    def target(self, cosine, labels):
        return cosine - self.weight[labels[:, 0]].norm(dim=1, keepdim=True)


class Mining(Tangled):
    def others(self, cosine, labels):
        return cosine + 0.3 * (cosine >= cosine.topk(2, 1).values[:, -1:])


class Scattering(Tangled):
    def others(self, cosine, labels):
        return cosine.scatter(1, labels, 0.0)


class Pooling(Tangled):
    def forward(self, embeddings, labels):
        self.mean = embeddings.norm(dim=1).mean()
        return super().forward(embeddings, labels)

    def others(self, cosine, labels):
        return cosine * self.mean


class Whole(Nosy):
    shardable = False


def cases():
    for entry in losses.describe().losses:
        for extras in {"cosine": EXTRAS, "linear": EXTRAS[:2] + EXTRAS[3:4], "pairs": [{}]}[entry["kind"]]:
            yield entry["name"], extras
    yield "normface", {"learn_scale": True}
    yield from (
        (f"{__name__}:{name}", extras) for name in ("Tangled", "Whole") for extras in (EXTRAS[0], EXTRAS[3])
    )


def three_steps(loss, team, few_classes, device):
    """Each step's value and gradients, then the state."""
    if team:
        loss.divide_among(team)
    parameters = list(loss.parameters()) or [torch.zeros(1, requires_grad=True)]
    loss.attach(optimizer := torch.optim.SGD(parameters, 0.01, momentum=0.9, weight_decay=0.1))
    shares, seen = set(loss.sharded_parameters()), {}

    def whole(tensor, owner):
        tensor = tensor.to_dense().detach().clone()
        return team.joined(tensor, len(COUNTS)) if owner in shares else tensor

    for step in range(3):
        torch.manual_seed(step)
        faces = (4 * torch.randn(BATCH, DIM, dtype=torch.float64, device=device)).requires_grad_()
        labels = torch.randint(
            2 if few_classes else len(COUNTS), (BATCH,), device=device
        )  # few leave some shards idle
        value = loss(faces, labels)
        value.backward()
        seen |= {f"value {step}": value.detach(), f"faces {step}": faces.grad}
        seen |= {f"{name} {step}": whole(p.grad, p) for name, p in loss.named_parameters()}
        optimizer.step()
        optimizer.zero_grad()
        loss.after_step()
    return seen | {name: whole(tensor, tensor) for name, tensor in loss.state_dict(keep_vars=True).items()}


def assert_an_overflow_in_one_shard_skips_every_step(team):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, DIM))
    (loss := losses.create("cosface", COUNTS, DIM)).divide_among(team)
    loss.sharded_parameters()[0].register_hook(lambda gradient: gradient / team.rank)
    config, scaler = configure("arcface", {"augment": "none"}), torch.amp.GradScaler("cpu", 8)
    plain = Acceleration("cpu", "fp32", False, False)
    step = Stepper(config, net, loss, build_optimizers(config, net, loss), scaler, plain, team, 2 * team.size)
    before = net[1].weight.clone()
    step(torch.full((2, 1, 1, 3), 9, dtype=torch.uint8), torch.arange(2), 1, 1.0, torch.zeros(()))
    assert scaler.get_scale() == 4 and torch.equal(net[1].weight, before)

    step.config = configure("arcface", {"sampler": "pk", "per_identity": 2})
    people = team.everyones(step.own_rows(np.arange(2 * team.size)) // 2)
    assert all(len(set(own)) == 2 for own in people) and sum(map(sum, people)) == team.size * (team.size - 1)


def compare(seat, kind="cpu"):
    differing, checked, device = [], 0, device_for(kind, seat.local_rank)
    with seated(seat, device) as team:
        for number, (name, extras) in enumerate(cases()):
            tiny = hardware.Tiling(block_bytes=1, tile=12, strip=1)
            hardware.CPU_TILING = tiny if number % 2 else hardware.GPU_TILING
            torch.manual_seed(0)
            loss = losses.create(name, COUNTS, DIM, **extras).to(device, torch.float64)
            few = extras.get("sample_rate") == 0.2
            expected, found = (
                three_steps(copy.deepcopy(loss), None, few, device),
                three_steps(loss, team, few, device),
            )
            try:
                torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10)
            except AssertionError as error:
                differing.append(f"{name} {extras}: {error}")
            checked += bool(loss.sharded_parameters())

        if kind != "cpu":
            return team.everyones(differing)
        loss = losses.create("subcenter", [1] * 600, DIM)
        loss.divide_among(team)
        loss(torch.randn(BATCH, DIM), torch.arange(BATCH)).backward()
        held = sum(p.untyped_storage().nbytes() + p.grad.nbytes for p in loss.parameters())

        for unfit in (Nosy, Mining, Scattering, Pooling):
            (loss := unfit(COUNTS, DIM)).divide_among(team)
            faces = team.joined(torch.randn(2, DIM, requires_grad=True), 2 * team.size)
            with pytest.raises(FacebenchError, match="shardable = False"):
                loss(faces, torch.arange(len(faces)))
        assert_an_overflow_in_one_shard_skips_every_step(team)
        return team.everyones((differing, checked, held))


@pytest.mark.parametrize("size", [2, 3])
def test_every_loss_is_what_it_is_in_one_process(size):
    for differing, checked, held in launch(compare, size):
        assert differing == [] and checked == len(list(cases())) - 4  # two pair losses, and Whole twice
        assert held == 2 * 3 * 600 * DIM * 4 // size
