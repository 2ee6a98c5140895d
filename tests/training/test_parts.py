import pytest
import torch

from facebench import backbones
from facebench.training.acceleration import Acceleration, choose_acceleration, fastest
from facebench.training.augmentation import augment
from facebench.training.config import configure
from facebench.training.optimizers import KernelMuon, rate_factor


@pytest.mark.parametrize(("kind", "tolerance"), [("flip", 0), ("jitter", 0.6)])
def test_augmentation_mirrors_about_half(kind, tolerance):
    torch.manual_seed(0)
    ramp = torch.linspace(-1, 0, 56).expand(200, 3, 56, 56)
    varied = augment(ramp.clone(), kind)
    mirrored = varied[:, 0, 0, 0] > varied[:, 0, 0, -1]
    assert 70 < mirrored.sum() < 130
    assert (
        torch.where(mirrored[:, None, None, None], varied.flip(3), varied) - ramp
    ).abs().max() <= tolerance


@pytest.mark.parametrize("inputs", [4, 64], ids=["squat", "wide"])
@pytest.mark.parametrize("bf16", [False, True])
def test_muon_equals_torchs_on_a_kernel_flattened(inputs, bf16):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(torch.randn(8, inputs, 3, 3).contiguous(memory_format=torch.channels_last))
    start = kernel.detach().flatten(1).clone()
    matrix = torch.nn.Parameter(start.clone())
    optimizers = [KernelMuon([kernel], 0.1, 0.05), torch.optim.Muon([matrix], 0.1, 0.05, momentum=0.9)]
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        with torch.autocast("cpu", enabled=bf16):
            optimizers[0].step()
        optimizers[1].step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()  # torch's works in bf16


def test_options_override_a_preset():
    paper = configure("paper", {})
    assert (paper.backbone, paper.batch_size, paper.total_steps(10), paper.lr) == (
        "iresnet34",
        500,
        200_000,
        0.01,
    )
    changed = configure(
        "paper", {"epochs": 3, "lr": None, "loss": "AM-Softmax", "loss_options": {"scale": 9}}
    )
    assert (changed.total_steps(10), changed.lr, changed.loss) == (30, 0.01, "cosface")
    assert changed.loss_options == {"scale": 9, "margin": 0.35}


def test_the_rate_rises_then_falls():
    config = configure("cpu", {"warmup": 0.25})
    assert [rate_factor(config, step, 8) for step in range(8)] == [0.5, 1, 1, 5 / 6, 4 / 6, 0.5, 2 / 6, 1 / 6]


@pytest.mark.parametrize("has_bf16", [True, False])
def test_bf16_and_compilation_only_where_they_pay(monkeypatch, has_bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    monkeypatch.setattr(torch, "compile", lambda function: function)
    arguments = (torch.device("cpu"), backbones.create("small", 8), torch.zeros(2, 3, 56, 56))
    short, long = (choose_acceleration(*arguments, images, None, None) for images in (10**4, 10**9))
    assert (short.precision, short.compiled, long.compiled) == ("bf16" if has_bf16 else "fp32", False, True)
    monkeypatch.setattr(torch, "compile", lambda function: 1 / 0)
    assert not choose_acceleration(*arguments, 10**9, None, None).compiled


def test_an_option_that_overflows_loses_the_trial():
    options = [Acceleration("cpu", precision, False, False) for precision in ("fp16", "fp32")]
    assert fastest(options, torch.nn.Conv2d(3, 2, 1), torch.full((2, 3, 4, 4), 1e7)).precision == "fp32"
