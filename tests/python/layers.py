"""Small networks as lists of layers: each is a node, and its constants or their shapes."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PADDED = {"pads": [1, 1, 1, 1]}


def conv(source, name, outputs, inputs, window=1, bias=True, **attributes):
    shapes = {f"{name}.w": (outputs, inputs, window, window)} | (
        {f"{name}.b": outputs} if bias else {}
    )
    return helper.make_node("Conv", [source, *shapes], [name], name, **attributes), shapes


def op(kind, sources, name, **attributes):
    return helper.make_node(kind, sources, [name], name, **attributes), {}


def given(kind, source, name, *constants, **attributes):
    """A node whose other inputs are these arrays, or left out where they are None."""
    names = ["" if each is None else f"{name}.{index}" for index, each in enumerate(constants)]
    node = helper.make_node(kind, [source, *names], [name], name, **attributes)
    return node, {key: np.asarray(each) for key, each in zip(names, constants, strict=True) if key}


def save(folder, layers, shape=(2, 16, 5, 7), rank=4):
    random = np.random.default_rng(0)

    def numbers(size):
        if isinstance(size, np.ndarray):
            return size
        spread = 0.3 if np.ndim(size) == 0 else np.prod(size[1:]) ** -0.5
        return random.normal(0, spread, size).astype(np.float32)

    graph = helper.make_graph(
        [node for node, _ in layers],
        "layers",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * rank)],
        [
            numpy_helper.from_array(numbers(size), name)
            for _, constants in layers
            for name, size in constants.items()
        ],
    )
    path = folder / "layers.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def noise(shape=(2, 16, 5, 7)):
    return {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}


def plan_of(cli, path, *flags):
    return json.loads(cli("inspect", path, "--json", *flags).stdout)["plan"]
