"""The memory, disk and time that a job will take, roughly."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor, nn

from facebench import backbones
from facebench.errors import FacebenchError
from facebench.manifest.schema import CROP_SIZE
from facebench.studies.plan import Job
from facebench.studies.work import MEMO_BYTES
from facebench.training.acceleration import choose_acceleration, training_flops
from facebench.training.batches import MAX_CACHE_BYTES
from facebench.training.config import PRESETS
from facebench.training.optimizers import build_optimizers

PROCESS_BYTES = 600 << 20
ROW_BYTES = {"memory": 500, "disk": 90}
TIMED_FLOPS = {"cpu": 3e10, "cuda": 3e12, "mps": 3e11}  # the most in one timed pass
# The classifier's softmax and formula, as a multiple of the time of its products.
CLASSIFIER_OVERHEAD = 1.5
SECONDS_TO_DECODE = 2e-4
SECONDS_TO_SET_UP = 1.0


@dataclass(frozen=True)
class Footprint:
    """Of a backbone, and of one image's way through it in fp32."""

    weight_bytes: int
    activation_bytes: int
    side: int


@cache
def footprint(name: str, dim: int) -> Footprint:
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter):
            saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    try:
        with torch.random.fork_rng([]):
            backbone = backbones.create(name, dim)
            side = getattr(backbone, "working_size", CROP_SIZE)
            with torch.autograd.graph.saved_tensors_hooks(count, lambda t: t):
                backbone(torch.zeros(2, 3, side, side))
    except Exception as error:  # a user's own code may raise anything
        raise FacebenchError(
            f"The backbone '{name}' fails on two images ({type(error).__name__}: {error}). Mend it."
        ) from error
    weights = sum(tensor.nbytes for tensor in backbone.state_dict().values() if isinstance(tensor, Tensor))
    return Footprint(weights, sum(saved.values()) // 2, side)


@cache
def _flops(name: str, dim: int) -> float:
    side = footprint(name, dim).side
    with torch.random.fork_rng([]):
        return max(1, training_flops(backbones.create(name, dim), torch.zeros(1, 3, side, side)))


def state_bytes(job: Job) -> int:
    """A checkpoint: the weights with an optimiser's two moments, and any queue."""
    recipe = job.recipe
    weights = footprint(recipe.backbone, recipe.dim).weight_bytes + 4 * recipe.dim * job.data.identities
    return 3 * weights + 8 * recipe.dim * recipe.broadface


def memory_bytes(job: Job) -> int:
    recipe, net, images = job.recipe, footprint(job.recipe.backbone, job.recipe.dim), job.data.images["train"]
    training = 2 * state_bytes(job) + net.activation_bytes * recipe.batch_for(images) // recipe.accumulate
    training += min(images * net.side**2 * 3, MAX_CACHE_BYTES)
    scoring = max(sitting.images for sitting in job.sittings.values()) * recipe.dim * 8
    return PROCESS_BYTES + MEMO_BYTES + ROW_BYTES["memory"] * job.data.images["kept"] + max(training, scoring)


def disk_bytes(job: Job) -> int:
    """What it leaves behind: the weights, and the run's copy of its manifest."""
    weights = footprint(job.recipe.backbone, job.recipe.dim).weight_bytes
    return (weights + ROW_BYTES["disk"] * job.data.images["kept"]) * (not job.trained)


def seconds(job: Job, device: str, threads: int) -> float:
    recipe = job.recipe
    batch = recipe.batch_for(job.data.images["train"])
    per_image, per_step, embedding = _pace(
        recipe.backbone, recipe.dim, recipe.optimizer, batch, device, job.options.get("precision"), threads
    )
    products = 3 * batch + 2 * min(recipe.broadface, job.steps * batch // 2)
    classifier = 2 * products * recipe.dim * job.data.identities * recipe.sample_rate * CLASSIFIER_OVERHEAD
    step = per_image * (batch + classifier / _flops(recipe.backbone, recipe.dim)) + per_step
    scoring = sum(sitting.images for sitting in job.unscored) * (2 * embedding + SECONDS_TO_DECODE)
    return SECONDS_TO_SET_UP + step * job.steps * (not job.trained) + scoring


@cache
def _pace(
    name: str, dim: int, optimizer: str, batch: int, device: str, precision: str | None, threads: int
) -> tuple[float, float, float]:
    """Seconds to train on an image, for the optimiser's step, and to embed an image: timed on noise."""
    net, place = footprint(name, dim), torch.device(device)
    batch = max(2, min(batch, int(TIMED_FLOPS[place.type] / _flops(name, dim))))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng([]):
            backbone, images = backbones.create(name, dim), torch.randn(batch, 3, net.side, net.side)
        acceleration = choose_acceleration(place, backbone, images, 0, precision, False)
        backbone = acceleration.place(backbone)
        images = images.to(place, memory_format=acceleration.memory_format)
        recipe = replace(PRESETS["cpu"], optimizer=optimizer, lr=0.0)
        optimizers = build_optimizers(recipe, backbone, nn.Module())
        with acceleration.tuned():
            with acceleration.autocast():
                training = _timed(lambda: backbone(images).float().square().mean().backward(), place)
                stepping = _timed(lambda: [each.step() for each in optimizers], place)
            with torch.no_grad():
                embedding = _timed(lambda: backbone.eval()(images), place)
    finally:
        torch.set_num_threads(before)
    return training / batch, stepping, embedding / batch


def _timed(action: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        action()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)
