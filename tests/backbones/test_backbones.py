import pytest
import torch

from facebench import backbones
from facebench.backbones.layers import PReLU


@pytest.mark.parametrize(
    ("depth", "published"), [(18, 24_025_600), (34, 34_139_328), (50, 43_590_848), (100, 65_156_160)]
)
def test_iresnet_has_arcface_torchs_parameters(depth, published):
    with torch.device("meta"):
        net = backbones.create(f"IResNet-{depth}", 512)
    assert sum(parameter.numel() for parameter in net.parameters()) == published
    assert {"prelu.weight", "layer4.0.downsample.1.bias", "fc.bias", "features.weight"} < set(
        net.state_dict()
    )


def test_mobilefacenet_is_about_its_published_size():
    assert sum(p.numel() for p in backbones.create("mobilefacenet", 128).parameters()) == pytest.approx(
        0.99e6, 0.02
    )


@pytest.mark.parametrize("name", ["tiny", "small", "mobilefacenet", "iresnet18"])
def test_every_parameter_gets_a_gradient(name):
    net = backbones.create(name, 24)
    output = net(backbones.to_input(torch.randint(0, 256, (3, 112, 112, 3), dtype=torch.uint8)))
    assert output.shape == (3, 24)
    output[0].sum().backward()
    assert all(p.grad is not None for p in net.parameters() if p.requires_grad)


def test_prelu_has_torchs_values_and_gradients():
    x = torch.randn(2, 3, 4, 5, dtype=torch.float64).round(decimals=1).requires_grad_()  # some are 0
    ours, weights = PReLU(3).double(), torch.randn_like(x)
    ours.weight.data.normal_()
    outputs = ours(x), torch.nn.functional.prelu(x, ours.weight)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, [x, ours.weight], weights)) for y in outputs))
