"""Every kernel family on the shapes that stress its edges.

Tuning checks each candidate against a plain kernel and gives a time only to those that agree. Its
log therefore vouches for all of them, and the comparison with ONNX Runtime for the winner.
"""

import re

import numpy as np
import onnx
import pytest
from agreement import assert_agrees, reference
from onnx import TensorProto, helper, numpy_helper

import foveal

# Input shape, output channels, window, attributes.
LAYERS = {
    "3x3": ((2, 32, 9, 11), 48, (3, 3), {"pads": [1, 1, 1, 1]}),
    "3x3 in strips": ((1, 16, 13, 47), 16, (3, 3), {"pads": [1, 1, 1, 1]}),
    "3x3 stride 2": ((3, 24, 13, 10), 40, (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "1x1": ((2, 80, 7, 9), 144, (1, 1), {}),
    "narrow 1x1": ((2, 40, 7, 9), 72, (1, 1), {}),
    "narrow 3x3": ((2, 12, 9, 11), 24, (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
    "1x1 stride 2": ((2, 136, 7, 9), 24, (1, 1), {"strides": [2, 2]}),
    "odd channels": ((2, 21, 6, 7), 19, (3, 3), {}),
    "lopsided": ((2, 16, 9, 12), 8, (2, 5), {"pads": [0, 3, 2, 1], "dilations": [3, 1]}),
    "first layer": ((2, 3, 21, 37), 16, (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "first layer 7x7": ((1, 3, 19, 20), 72, (7, 7), {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    "first layer stride 1": ((1, 1, 9, 35), 12, (5, 5), {"pads": [2, 2, 2, 2]}),
    "patch embedding": ((2, 3, 17, 16), 24, (4, 4), {"strides": [4, 4]}),
    "depthwise": ((2, 24, 9, 7), 24, (3, 3), {"pads": [1, 1, 1, 1], "group": 24}),
    "depthwise 5x5": ((1, 18, 11, 9), 18, (5, 5), {"strides": [2, 2], "group": 18}),
    "grouped": ((2, 32, 6, 5), 64, (3, 3), {"pads": [1, 1, 1, 1], "group": 2}),
}
LARGE = {
    "many tiles": ((24, 48, 60, 80), 80, (3, 3), {"pads": [1, 1, 1, 1]}),
    "many tiles stride 2": (
        (24, 32, 81, 80),
        64,
        (3, 3),
        {"pads": [1, 1, 1, 1], "strides": [2, 2]},
    ),
    "large narrow 1x1": ((16, 64, 56, 56), 256, (1, 1), {}),
    "deep": ((16, 520, 14, 14), 264, (3, 3), {"pads": [1, 1, 1, 1]}),
    "wide": ((16, 1024, 28, 28), 512, (1, 1), {}),
    "large depthwise": ((16, 72, 57, 56), 72, (5, 5), {"pads": [2, 2, 2, 2], "group": 72}),
    "large depthwise stride 2": (
        (16, 90, 45, 43),
        90,
        (3, 3),
        {"pads": [0, 1, 1, 1], "strides": [2, 2], "group": 90},
    ),
}


def write_layer(folder, layer):
    """Conv, SiLU and a residual, between layers that keep its tensors in the engine's layout."""
    shape, outputs, window, attributes = layer
    random = np.random.default_rng(0)
    inputs = shape[1] // attributes.get("group", 1)
    constants = {
        "w": random.normal(0, (inputs * np.prod(window)) ** -0.5, (outputs, inputs, *window)),
        "b": random.normal(0, 1, outputs),
        "last": random.normal(0, outputs**-0.5, (8, outputs, 1, 1)),
    }
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["sum"], **attributes),
        helper.make_node("Sigmoid", ["sum"], ["gate"]),
        helper.make_node("Mul", ["sum", "gate"], ["active"]),
        helper.make_node("Add", ["active", "residual"], ["features"]),
        helper.make_node("Conv", ["features", "last"], ["y"]),
    ]
    pads = attributes.get("pads", [0] * 4)
    sizes = [
        (size + pads[axis] + pads[axis + 2] - (window[axis] - 1) * dilation - 1) // stride + 1
        for axis, (size, stride, dilation) in enumerate(
            zip(
                shape[2:],
                attributes.get("strides", [1, 1]),
                attributes.get("dilations", [1, 1]),
                strict=True,
            )
        )
    ]
    feeds = {
        "x": random.normal(0, 1, shape).astype(np.float32),
        "residual": random.normal(0, 1, (shape[0], outputs, *sizes)).astype(np.float32),
    }
    graph = helper.make_graph(
        nodes,
        "layer",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], 8, *sizes])],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in constants.items()],
    )
    path = folder / "layer.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path, feeds


def check_candidates(cli, folder, layer, device, precision, effort):
    """Tunes the layer, and returns the most of foveal's own kernels that one choice tried."""
    path, feeds = write_layer(folder, layer)
    for name, values in feeds.items():
        np.save(folder / f"{name}.npy", values)
    flags = ["--device", device, "--precision", precision, "--effort", effort, "--strict"]
    flags += [f"{name}={folder / name}.npy" for name in feeds]
    flags += ["--cache-dir", folder / "cache", "-o", folder]
    result = cli("run", path, *flags, env={"FOVEAL_LOG": "debug"})
    assert result.returncode == 0 and "foveal: warning" not in result.stderr, result.stderr
    assert_agrees({"y": np.load(folder / "y.npy")}, reference(path, feeds), precision)

    tried = np.int64(re.findall(r"trying (\d+) kernels, (\d+) of them", result.stderr))
    tried = tried.reshape(-1, 2)
    timed = re.findall(r" [\d.]+ us$", result.stderr, re.MULTILINE)
    assert len(timed) == tried[:, 0].sum(), result.stderr
    return (tried[:, 0] - tried[:, 1]).max(initial=0)


@pytest.mark.emulated
@pytest.mark.parametrize("name", LAYERS)
def test_kernels_for_any_size(tmp_path, cuda, name):
    path, feeds = write_layer(tmp_path, LAYERS[name])
    engine = foveal.Engine(path, device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(path, feeds), "fp16")


@pytest.mark.parametrize("name", {**LAYERS, **LARGE})
def test_every_tuning_candidate_is_right(cli, tmp_path, cuda, name):
    layer = {**LAYERS, **LARGE}[name]
    tried = check_candidates(cli, tmp_path, layer, cuda, "fp16", "thorough")
    # Effort "normal" stops at six. A grouped layer may have no more.
    assert tried > (0 if "group" in layer[3] else 6)


@pytest.mark.emulated
def test_the_likeliest_candidates_are_right(cli, tmp_path, cuda):
    assert check_candidates(cli, tmp_path, LAYERS["3x3"], cuda, "fp16", "normal") == 6


@pytest.mark.parametrize("precision", ["tf32", "fp32"])
@pytest.mark.parametrize("name", ["3x3", "first layer", "depthwise", "grouped"])
def test_tuning_keeps_to_the_precision(cli, tmp_path, cuda, name, precision):
    assert check_candidates(cli, tmp_path, LAYERS[name], cuda, precision, "normal") > 0
