"""Real gloo processes, each with a shard of the classes, against one process that has them all."""

import copy

import pytest
import torch

from facebench import FacebenchError, losses
from facebench.losses.engine import hardware
from facebench.runtime.team import seated
from facebench.training.launch import launch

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


def three_steps(loss, team, few_classes):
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
        faces = (4 * torch.randn(BATCH, DIM, dtype=torch.float64)).requires_grad_()
        labels = torch.randint(2 if few_classes else len(COUNTS), (BATCH,))  # few leave some shards idle
        value = loss(faces, labels)
        value.backward()
        seen |= {f"value {step}": value.detach(), f"faces {step}": faces.grad}
        seen |= {f"{name} {step}": whole(p.grad, p) for name, p in loss.named_parameters()}
        optimizer.step()
        optimizer.zero_grad()
        loss.after_step()
    return seen | {name: whole(tensor, tensor) for name, tensor in loss.state_dict(keep_vars=True).items()}


def compare(seat):
    differing, checked = [], 0
    with seated(seat, torch.device("cpu")) as team:
        for number, (name, extras) in enumerate(cases()):
            tiny = hardware.Tiling(block_bytes=1, tile=12, strip=1)
            hardware.CPU_TILING = tiny if number % 2 else hardware.GPU_TILING
            torch.manual_seed(0)
            loss = losses.create(name, COUNTS, DIM, **extras).double()
            few = extras.get("sample_rate") == 0.2
            expected, found = three_steps(copy.deepcopy(loss), None, few), three_steps(loss, team, few)
            try:
                torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10)
            except AssertionError as error:
                differing.append(f"{name} {extras}: {error}")
            checked += bool(loss.sharded_parameters())

        loss = losses.create("subcenter", [1] * 600, DIM)
        loss.divide_among(team)
        loss(torch.randn(BATCH, DIM), torch.arange(BATCH)).backward()
        held = sum(p.untyped_storage().nbytes() + p.grad.nbytes for p in loss.parameters())

        (nosy := Nosy(COUNTS, DIM)).divide_among(team)
        with pytest.raises(FacebenchError, match="shardable = False"):
            nosy(torch.randn(BATCH, DIM), torch.arange(BATCH))
        return team.everyones((differing, checked, held))


@pytest.mark.parametrize("size", [2, 3])
def test_every_loss_is_what_it_is_in_one_process(size):
    for differing, checked, held in launch(compare, size):
        assert differing == [] and checked == len(list(cases())) - 4  # two pair losses, and Whole twice
        assert held == 2 * 3 * 600 * DIM * 4 // size
