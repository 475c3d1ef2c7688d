"""The rewrites for the GPU keep the result, and happen only where they are sound."""

import json

import numpy as np
import onnx
import pytest
from agreement import assert_agrees, reference
from onnx import TensorProto, helper, numpy_helper

import foveal

PADDED = {"pads": [1, 1, 1, 1]}


def conv(source, name, outputs, inputs, window=1, bias=True, **attributes):
    shapes = {f"{name}.w": (outputs, inputs, window, window)} | (
        {f"{name}.b": outputs} if bias else {}
    )
    return helper.make_node("Conv", [source, *shapes], [name], name, **attributes), shapes


def op(kind, sources, name, **attributes):
    return helper.make_node(kind, sources, [name], name, **attributes), {}


def siblings(second):
    return [
        conv("x", "a", 8, 16, 3, **PADDED),
        op("LeakyRelu", ["a"], "a1", alpha=0.1),
        conv("a1", "a2", 8, 8),
        conv("x", "b", 16, 16, 3, bias=False, **PADDED),
        op("LeakyRelu", ["b"], "b1", alpha=second),
        conv("b1", "b2", 8, 16),
        op("Add", ["a2", "b2"], "y"),
    ]


def separable(bias):
    return [conv("x", "a", 24, 16, bias=bias), conv("a", "y", 24, 1, 3, group=24, **PADDED)]


def distribution(axis):
    return [
        op("Transpose", ["x"], "bins", perm=[0, 2, 3, 1]),
        op("Softmax", ["bins"], "shares", axis=axis),
        op("Transpose", ["shares"], "planes", perm=[0, 3, 1, 2]),
        conv("planes", "y", 1, 16, bias=False),
    ]


# The layers, and how many convolutions should be left.
CASES = {
    "siblings": (siblings(0.1), 3),
    "siblings with different activations": (siblings(0.2), 4),
    "pointwise then depthwise": (separable(bias=False), 1),
    "a bias that the padding would not get": (separable(bias=True), 2),
    "depthwise then pointwise": (
        [conv("x", "a", 16, 1, 3, group=16, strides=[2, 2], **PADDED), conv("a", "y", 24, 16)],
        1,
    ),
    "expectation": (distribution(axis=3), 0),
    "softmax along another axis": (distribution(axis=2), 1),
}


def save(folder, layers):
    random = np.random.default_rng(0)
    constants = [
        numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), name)
        for _, shapes in layers
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(
        [node for node, _ in layers],
        "rewrite",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 16, 5, 7])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, "c", "h", "w"])],
        constants,
    )
    path = folder / "rewrite.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def count_convolutions(cli, path, *flags):
    shown = json.loads(cli("inspect", path, "--json", *flags).stdout)
    return len({step["name"] for step in shown["plan"]["steps"] if step["ops"].startswith("Conv")})


@pytest.mark.parametrize("name", CASES)
def test_it_happens_where_it_is_sound_and_can_be_switched_off(tmp_path, cli, name):
    layers, left = CASES[name]
    path = save(tmp_path, layers)
    assert count_convolutions(cli, path) == left
    written = sum(node.op_type == "Conv" for node, _ in layers)
    assert count_convolutions(cli, path, "--disable", "merge-convs,fuse-layers") == written


@pytest.mark.emulated
@pytest.mark.parametrize("name", CASES)
def test_the_result_stays(tmp_path, cuda, name):
    path = save(tmp_path, CASES[name][0])
    feeds = {"x": np.random.default_rng(1).normal(0, 1, (2, 16, 5, 7)).astype(np.float32)}
    engine = foveal.Engine(path, device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(path, feeds), "fp16")


def test_a_constant_of_higher_rank_is_no_activation(tmp_path, cli):
    layers = [
        conv("x", "a", 8, 16),
        conv("x", "b", 8, 16),
        (helper.make_node("Mul", ["a", "k"], ["a1"]), {"k": (1,) * 5}),
    ]
    layers += [op("Relu", ["a1"], "a2"), op("Mul", ["b", "k"], "b1"), op("Relu", ["b1"], "b2")]
    layers += [op("Transpose", ["b2"], "b3", perm=[0, 1, 2, 4, 3])]
    layers += [
        op("MatMul", ["a2", "b3"], "both"),
        op("Einsum", ["both"], "y", equation="abcde->bcde"),
    ]
    assert count_convolutions(cli, save(tmp_path, layers)) == 2


def test_a_transposed_layer_is_tuned_apart_from_its_plain_twin(tmp_path, cuda):
    layers = [conv(source, name, 16, 16, 3, **PADDED) for source, name in ("xa", "ab", "bc", "cy")]
    layers[2][0].op_type = "ConvTranspose"
    path = save(tmp_path, layers)
    feeds = {"x": np.random.default_rng(1).normal(0, 1, (2, 16, 5, 7)).astype(np.float32)}
    assert_agrees(foveal.Engine(path, device=cuda).run(feeds), reference(path, feeds), "fp16")
