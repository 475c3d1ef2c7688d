"""Every kernel family on the shapes that stress its edges."""

import numpy as np
import onnx
import pytest
import toys
from agreement import assert_agrees, reference
from layers import PADDED, conv, noise, op, plan_of, save
from onnx import TensorProto, helper, numpy_helper
from tuning import try_candidates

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
# Those that the GEMM kernels take.
WIDE = {
    "product": ((3, 200, 9, 11), 136, (1, 1), {}),
    "few rows, long sum": ((1, 768, 5, 9), 96, (1, 1), {}),
    "odd outputs": ((2, 72, 7, 9), 91, (1, 1), {}),
    "wide 3x3 stride 2": ((3, 64, 13, 10), 72, (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "wide and lopsided": (
        (2, 83, 9, 12),
        72,
        (2, 5),
        {"pads": [0, 3, 2, 1], "dilations": [3, 1], "strides": [1, 2]},
    ),
    "wide 1x1 stride 2": ((2, 136, 7, 9), 64, (1, 1), {"strides": [2, 2]}),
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


def check_candidates(cli, folder, layer, device, precision, *flags):
    """Tunes the layer, and returns the names of the candidates that were tried."""
    path, feeds = write_layer(folder, layer)
    y, tried = try_candidates(cli, path, feeds, device, "--precision", precision, *flags)
    assert_agrees({"y": y}, reference(path, feeds), precision)
    return tried


def count(tried, family):
    return sum(family in name for name in tried)


@pytest.mark.emulated
@pytest.mark.parametrize("name", LAYERS)
def test_kernels_for_any_size(tmp_path, cuda, name):
    path, feeds = write_layer(tmp_path, LAYERS[name])
    engine = foveal.Engine(path, device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(path, feeds), "fp16")


@pytest.mark.parametrize("name", {**LAYERS, **WIDE, **LARGE})
def test_every_tuning_candidate_is_right(cli, tmp_path, cuda, name):
    layer = {**LAYERS, **WIDE, **LARGE}[name]
    tried = check_candidates(cli, tmp_path, layer, cuda, "fp16", "--effort", "thorough")
    # A grouped layer may have few.
    assert len(tried) > (0 if "group" in layer[3] else 4)
    assert name not in WIDE or count(tried, "gemm") > 2


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize("name", ["product", "wide 3x3 stride 2"])
def test_every_gemm_for_other_gpus_is_right(cli, tmp_path, cuda, name, precision):
    flags = ["--effort", "thorough", "--disable", "hopper,cudnn"]
    assert count(check_candidates(cli, tmp_path, WIDE[name], cuda, precision, *flags), "gemm") > 6


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "family"), [("3x3", "patch"), ("wide and lopsided", "gemm")])
def test_the_likeliest_candidates_are_right(cli, tmp_path, cuda, name, family):
    assert count(check_candidates(cli, tmp_path, {**LAYERS, **WIDE}[name], cuda, "fp16"), family)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["3x3", "product"])
def test_tf32_for_any_size(tmp_path, cuda, name):
    path, feeds = write_layer(tmp_path, {**LAYERS, **WIDE}[name])
    engine = foveal.Engine(path, device=cuda, precision="tf32", effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(path, feeds), "tf32")


@pytest.mark.parametrize("precision", ["tf32", "fp32"])
@pytest.mark.parametrize("name", ["3x3", "first layer", "depthwise", "grouped", "product"])
def test_tuning_keeps_to_the_precision(cli, tmp_path, cuda, name, precision):
    tried = check_candidates(cli, tmp_path, {**LAYERS, **WIDE}[name], cuda, precision)
    assert tried
    # The layer after it is a plain product.
    assert bool(count(tried, "gemm")) == (precision == "tf32")


# Input shape, and the outputs of the two layers.
BOTTLENECKS = {
    "even": ((2, 32, 13, 22), 32, 32),
    "narrow middle": ((1, 16, 9, 70), 8, 16),
    "odd": ((2, 21, 7, 5), 40, 21),
    "large": ((8, 32, 80, 80), 16, 32),
}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        pytest.param("narrow middle", [], marks=pytest.mark.emulated),
        *((name, ["--effort", "thorough"]) for name in BOTTLENECKS),
        ("odd", ["--disable", "hopper"]),
    ],
)
def test_two_3x3_layers_in_one_kernel(cli, tmp_path, cuda, name, flags):
    shape, middle, outputs = BOTTLENECKS[name]
    layers = [
        op("Relu", ["x"], "features"),
        conv("features", "first", middle, shape[1], 3, **PADDED),
        op("Sigmoid", ["first"], "between"),
        conv("between", "second", outputs, middle, 3, **PADDED),
        op("Add", ["second", "features"], "y"),
    ]
    path, feeds = save(tmp_path, layers, shape), noise(shape)
    y, tried = try_candidates(cli, path, feeds, cuda, *flags)
    assert_agrees({"y": y}, reference(path, feeds), "fp16")
    assert count(tried, "stacked") > 1


@pytest.mark.parametrize(
    "ending",
    ["y = Identity(s)", "q = Sqrt(s)  y = Conv(q, pointwise)"],
    ids=["stored in fp32", "shrunk by the epilogue"],
)
def test_sums_that_fp16_cannot_hold(tmp_path, cuda, ending):
    """foveal has no fast kernel for these groups, so cuDNN runs the layer where it is installed."""
    text = f"""(float[2,256,32,32] x) => (float[] y) {{
        r = Abs(x)  s = Conv<group = 2>(r, w)  {ending} }}"""
    weights = {"w": np.abs(toys.noise(256, 128, 3, 3)), "pointwise": toys.noise(8, 256, 1, 1) / 16}
    model = toys.write_model(tmp_path, text, **weights)
    feeds = {"x": toys.noise(2, 256, 32, 32) * 200}
    assert_agrees(foveal.Engine(model, device=cuda).run(feeds), reference(model, feeds), "fp16")


def test_inspect_says_which_layers_multiply_in_tf32_for_cudnn(tmp_path, cli):
    text = "(float[1,32,8,8] x) => (float[] y) { r = Relu(x)  y = Conv<group = 2>(r, w) }"
    model = toys.write_model(tmp_path, text, w=toys.noise(32, 16, 3, 3))
    for flags, precision in (([], "tf32"), (["--disable", "cudnn"], "fp16")):
        steps = plan_of(cli, model, *flags)["steps"]
        assert [step["precision"] for step in steps if step["flops"] > 0] == [precision]
