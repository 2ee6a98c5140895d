"""An IResNet's weights with its batch norms folded in, from torch's module or from an ONNX graph."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import onnx

    from facebench.backbones.iresnet import IResNet


class Affine(NamedTuple):
    """For each channel."""

    scale: np.ndarray
    shift: np.ndarray

    @classmethod
    def of_norm(cls, weight: Any, bias: Any, mean: Any, variance: Any, epsilon: float) -> "Affine":
        scale = weight / np.sqrt(variance + epsilon)
        return cls(scale, bias - mean * scale)

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


UNCHANGED = Affine(np.ones(1, np.float32), np.zeros(1, np.float32))


class Linear(NamedTuple):
    """A convolution that keeps the size at stride 1, or a matrix."""

    weight: np.ndarray
    bias: np.ndarray
    stride: int = 1

    def then(self, affine: Affine) -> "Linear":
        weight = self.weight * affine.scale.reshape(-1, *[1] * (self.weight.ndim - 1))
        return Linear(weight, self.bias * affine.scale + affine.shift, self.stride)


class Block(NamedTuple):
    before: Affine
    first: Linear
    slopes: np.ndarray
    second: Linear
    shortcut: Linear | None


class Folded(NamedTuple):
    scaling: Affine  # of the input, in a graph that does its own
    stem: Linear
    slopes: np.ndarray
    blocks: list[Block]
    before_head: Affine
    head: Linear


def fold_module(net: "IResNet") -> Folded:
    def values(tensor: Any) -> np.ndarray:
        return np.asarray(tensor.detach().cpu().numpy())

    def norm(layer: Any) -> Affine:
        weight, bias, mean, variance = map(
            values, (layer.weight, layer.bias, layer.running_mean, layer.running_var)
        )
        return Affine.of_norm(weight, bias, mean, variance, layer.eps)

    def conv(layer: Any, after: Any) -> Linear:
        return Linear(values(layer.weight), UNCHANGED.shift, layer.stride[0]).then(norm(after))

    def block(unit: Any) -> Block:
        shortcut = conv(*unit.downsample) if list(unit.downsample.children()) else None
        first, second = conv(unit.conv1, unit.bn2), conv(unit.conv2, unit.bn3)
        return Block(norm(unit.bn1), first, values(unit.prelu.weight), second, shortcut)

    blocks = [block(unit) for stage in (net.layer1, net.layer2, net.layer3, net.layer4) for unit in stage]
    head = Linear(values(net.fc.weight), values(net.fc.bias)).then(norm(net.features))
    return Folded(UNCHANGED, conv(net.conv1, net.bn1), values(net.prelu.weight), blocks, norm(net.bn2), head)


def fold_graph(graph: "onnx.GraphProto") -> Folded | None:
    """None unless it is built as an IResNet. Whoever runs the result checks it against the graph itself."""
    walk = _Walk(graph)
    try:
        after, name = walk.affine(graph.output[0].name)
        gemm = walk.node(name, "Gemm")
        matrix = walk.constant(gemm.input[1])
        head = Linear(
            matrix if _attributes(gemm).get("transB") else matrix.T, walk.constant(gemm.input[2])
        ).then(after)
        before_head, name = walk.affine(gemm.input[0])
        blocks: list[Block] = []
        while walk.makers[name].op_type == "Add":
            block, name = walk.block(walk.makers[name])
            blocks.insert(0, block)
        slopes, name = walk.prelu(name)
        stem, name = walk.conv(name)
        scaling, name = walk.affine(name)
    except (LookupError, ValueError):
        return None
    return (
        Folded(scaling, stem, slopes, blocks, before_head, head)
        if blocks and name not in walk.makers
        else None
    )


def _attributes(node: "onnx.NodeProto") -> Mapping[str, Any]:
    from onnx.helper import get_attribute_value

    return {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}


class _Walk:
    """From a graph's output towards its input. Each step gives a layer, and the name of its input."""

    def __init__(self, graph: "onnx.GraphProto") -> None:
        self.makers = {node.output[0]: node for node in graph.node}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}

    def node(self, name: str, kind: str) -> "onnx.NodeProto":
        if self.makers[name].op_type != kind:
            raise LookupError
        return self.makers[name]

    def constant(self, name: str) -> np.ndarray:
        from onnx.numpy_helper import to_array

        while name in self.makers and self.makers[name].op_type in ("Identity", "Unsqueeze"):
            name = self.makers[name].input[0]
        tensor = (
            self._weights[name]
            if name in self._weights
            else _attributes(self.node(name, "Constant"))["value"]
        )
        if tensor.external_data:
            raise LookupError
        return to_array(tensor).astype(np.float32, copy=False)

    def affine(self, name: str) -> tuple[Affine, str]:
        total = UNCHANGED
        while (node := self.makers.get(name)) is not None:
            if node.op_type == "BatchNormalization":
                weight, bias, mean, variance = map(self.constant, node.input[1:])
                total = Affine.of_norm(
                    weight, bias, mean, variance, _attributes(node).get("epsilon", 1e-5)
                ).then(total)
            elif node.op_type == "Mul":
                total = Affine(self.constant(node.input[1]).ravel(), UNCHANGED.shift).then(total)
            elif node.op_type == "Sub":
                total = Affine(UNCHANGED.scale, -self.constant(node.input[1]).ravel()).then(total)
            elif node.op_type not in ("Identity", "Dropout", "Flatten", "Reshape"):
                break
            name = node.input[0]
        return total, name

    def conv(self, name: str) -> tuple[Linear, str]:
        after, name = self.affine(name)
        node = self.node(name, "Conv")
        weight, settings = self.constant(node.input[1]), _attributes(node)
        if settings.get("group", 1) != 1:
            raise LookupError
        bias = self.constant(node.input[2]) if len(node.input) > 2 else np.zeros(len(weight), np.float32)
        return Linear(weight, bias, settings.get("strides", [1])[0]).then(after), node.input[0]

    def prelu(self, name: str) -> tuple[np.ndarray, str]:
        node = self.node(name, "PRelu")
        return self.constant(node.input[1]).ravel(), node.input[0]

    def block(self, add: "onnx.NodeProto") -> tuple[Block, str]:
        second, name = self.conv(add.input[0])
        slopes, name = self.prelu(name)
        first, name = self.conv(name)
        before, name = self.affine(name)
        shortcut, start = (None, name) if add.input[1] == name else self.conv(add.input[1])
        if start != name:
            raise LookupError
        return Block(before, first, slopes, second, shortcut), name
