from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from facebench import FacebenchError, losses
from facebench.losses import CosineLoss
from facebench.losses.engine import hardware
from tests.losses.formulas import CLASSIFIERS, COSINE, COUNTS, LABELS, assert_same, setup, slow_loss


def plain(loss, embeddings, labels):
    """A user's loss on the whole matrix at once, by autograd."""
    cosine, column = functional.normalize(embeddings) @ functional.normalize(loss.weight).T, labels[:, None]
    logits = loss.others(cosine.clone(), column).scatter(
        1, column, loss.target(cosine.gather(1, column), column)
    )
    return functional.cross_entropy(loss.scale * logits, labels)


class Learning(CosineLoss):
    """Has a parameter in each half, a value for each class, and works in place."""

    def __init__(self, class_counts, dim):
        super().__init__(class_counts, dim, 16)
        self.gap, self.shifts = nn.Parameter(torch.tensor(0.2)), nn.Parameter(torch.rand(len(class_counts)))

    def target(self, cosine, labels):
        return cosine.sub_(self.gap)

    def others(self, cosine, labels):
        return cosine.add_(self.shifts * self.gap).tanh()


@given(
    st.integers(1, 12), st.integers(2, 20), st.integers(2, 6), *[st.integers(1, 60)] * 2, st.integers(1, 900)
)
def test_any_shape_and_tiling_gives_what_autograd_gives(batch, classes, dim, tile, strip, block_bytes):
    torch.manual_seed(batch)
    loss = Learning([1] * classes, dim).double()
    embeddings = torch.randn(batch, dim, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(classes, (batch,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "CPU_TILING", hardware.Tiling(block_bytes, tile, strip))
        ours = loss(embeddings, labels)
    assert_same(
        3 * ours, 3 * plain(loss, embeddings, labels), [loss.gap, embeddings, loss.weight, loss.shifts]
    )


class LargestResult(TorchDispatchMode):
    """Of anything that is computed, as opposed to viewed or written to in a few places."""

    size = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and not operation.is_view and "index_put" not in str(operation):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("name", [*CLASSIFIERS, "tests.losses.test_engine:Learning"])
def test_no_operation_passes_over_the_whole_matrix(name, monkeypatch):
    monkeypatch.setattr(hardware, "CPU_TILING", hardware.Tiling(1 << 30, tile=800, strip=1))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    loss = losses.create(name, [1] * 2000, 8)
    with LargestResult() as largest:
        loss(torch.randn(100, 8, requires_grad=True), torch.arange(100)).backward()
    assert 0 < largest.size <= 2000 * 8


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-4), (torch.bfloat16, 0.05), (torch.float16, 0.02)]
)
def test_lower_precisions_stay_close(name, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(hardware, "CPU_TILING", hardware.Tiling(1, tile=64 * 70, strip=3000))
    torch.manual_seed(0)
    loss, labels = losses.create(name, range(1, 301), 64), torch.randint(300, (150,))
    embeddings, found = 2 * torch.randn(150, 64), []
    for exact in (False, True):
        faces = (embeddings.double() if exact else embeddings.clone()).requires_grad_()
        with torch.autocast("cpu", dtype, enabled=bool(dtype) and not exact):
            value = (loss.double() if exact else loss)(faces, labels)
        found.append([value, *torch.autograd.grad(value, [faces, loss.weight])])
    for low, exact in zip(*found, strict=True):
        assert (low - exact).norm() < tolerance * exact.norm()


def test_a_graph_can_be_used_twice_but_not_differentiated():
    loss, embeddings = setup("arcface")
    value = loss(embeddings, LABELS)
    for factor in (1, 1, 2):
        (factor * value).backward(retain_graph=True)
    (once,) = torch.autograd.grad(slow_loss("arcface", loss, embeddings), loss.weight)
    torch.testing.assert_close(loss.weight.grad, 4 * once)
    with pytest.raises(FacebenchError, match="second derivative"):
        torch.autograd.grad(value, embeddings, create_graph=True)


def test_either_side_may_be_frozen():
    loss, embeddings = setup("circle")
    assert_same(loss(embeddings.detach(), LABELS), slow_loss("circle", loss, embeddings), [loss.weight])
    loss.requires_grad_(False)
    assert_same(loss(embeddings, LABELS), slow_loss("circle", loss, embeddings), [embeddings])


def test_it_works_inside_torch_compile():
    loss, embeddings = setup("adacm")
    compiled = torch.compile(loss, backend="aot_eager")
    assert_same(compiled(embeddings, LABELS), slow_loss("adacm", loss, embeddings), [embeddings, loss.weight])


@pytest.mark.parametrize("label", [-1, len(COUNTS)])
@pytest.mark.parametrize("sample_rate", [1, 0.5])
def test_a_label_outside_the_classes_is_an_error(label, sample_rate):
    loss, embeddings = setup("arcface", sample_rate=sample_rate)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        loss(embeddings[:2], torch.tensor([0, label]))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_step_neither_mixes_devices_nor_waits_for_one(name, monkeypatch):
    """The meta device stands in for a GPU: it has no values to read, and refuses the CPU's tensors."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    loss = losses.create(name, COUNTS, 4, reweight="sqrt", broadface=12 * (name in COSINE))
    loss(torch.randn(len(LABELS), 4), LABELS)
    loss.after_step()
    embeddings = torch.randn(len(LABELS), 4, device="meta", requires_grad=True)
    loss.to("meta")(embeddings, LABELS.to("meta")).backward()
    loss.after_step()
    assert embeddings.grad.is_meta and loss.weight.grad.is_meta
