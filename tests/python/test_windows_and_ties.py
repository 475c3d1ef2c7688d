"""Resize, Conv and the poolings where ONNX Runtime departs from the specification."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest
from agreement import assert_agrees
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from runtimes import run_on_cpu  # noqa: F401
from toys import noise, open_engine, write_model

pytestmark = pytest.mark.emulated

HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def nearest_pixels(size, out, transform, rounding):
    """In fractions. onnx.reference divides in float64, and misses some ties itself."""
    shift = HALF if transform == "half_pixel" else 0
    sources = [(i + shift) * Fraction(size, out) - shift for i in range(out)]
    return np.clip([ROUNDINGS[rounding](source) for source in sources], 0, size - 1)


def save(folder, nodes, shape, outputs, opset=19, **constants):
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=9), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("transform", "rounding"), [("half_pixel", "round_prefer_floor"), ("asymmetric", "floor")]
)
def test_nearest_breaks_ties_by_its_rule(device, tmp_path, transform, rounding):
    text = f"""(float[N] x, float[M] like) => (float[M] y) {{ s = Shape(like) y = Resize
        <coordinate_transformation_mode="{transform}", nearest_mode="{rounding}">(x,,,s) }}"""
    engine = open_engine(write_model(tmp_path, text), device)
    pairs = [(20, 26), (14, 19), (26, 20), (22, 26), (14, 46), (4099, 8194)]
    if device == "cpu":
        pairs += itertools.product(range(1, 27), repeat=2)
    for size, out in pairs:
        got = engine.run({"x": np.arange(size, dtype="f"), "like": np.zeros(out, "f")})["y"]
        assert got.tolist() == nearest_pixels(size, out, transform, rounding).tolist(), (size, out)


def test_a_float32_scale_lands_on_its_ties(device, tmp_path):
    """As in PyTorch. onnx.reference reads 1.2 as 1.20000005, and takes pixel 4 for output 6."""
    text = """(float[10] x) => (float[12] y) {
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x,,s) }"""
    engine = open_engine(write_model(tmp_path, text, s=np.float32([1.2])), device)
    got = engine.run({"x": np.arange(10, dtype="f")})["y"]
    assert got.tolist() == nearest_pixels(10, 12, "asymmetric", "floor").tolist()


def kept_size(folder, shape, modes=("nearest", "linear", "cubic")):
    """Resizes whose result has their input's shape, and other values."""
    nodes = [helper.make_node("Resize", ["x", "", "s"], [mode], mode=mode) for mode in modes]
    crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    nodes.append(helper.make_node("Resize", ["x", "roi", "", "sizes"], ["crop"], **crop))
    constants = {"s": np.float32([1, 1, 1.09, 1.05]), "sizes": [1, 2, 10, 10]}
    constants["roi"] = np.float32([0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1])
    path = save(folder, nodes, shape, [*modes, "crop"], **constants)
    feeds = {"x": noise(1, 2, 10, 10)}
    return path, feeds, ReferenceEvaluator(str(path)).run(None, feeds)


def test_a_scale_that_keeps_the_size_still_moves_the_pixels(device, tmp_path):
    path, feeds, want = kept_size(tmp_path, [1, 2, 10, 10])
    got = open_engine(path, device).run(feeds)
    assert_agrees([got[name] for name in ("nearest", "linear", "cubic", "crop")], want)


def test_each_runtime_moves_the_pixels(run_on_cpu, tmp_path):  # noqa: F811
    path, feeds, want = kept_size(tmp_path, [1, 2, "H", "W"])
    assert_agrees(run_on_cpu(path, feeds), want)


def test_a_resize_in_a_subgraph(run_on_cpu, tmp_path):  # noqa: F811
    text = """(uint8[N] x, bool c) => (uint8[M] y) { y = If(c) <
        then_branch = t () => (uint8[M] a) { a = Resize(x,,,s) },
        else_branch = e () => (uint8[N] b) { b = Identity(x) }> }"""
    feeds = {"x": np.arange(20, dtype="u1"), "c": np.True_}
    (got,) = run_on_cpu(write_model(tmp_path, text, s=[26]), feeds)
    assert got.tolist() == nearest_pixels(20, 26, "half_pixel", "round_prefer_floor").tolist()


def slid(op, x, w, window, stride, dilation, auto_pad):
    """The specification's SAME. Its padding is never negative, as in onnx.reference's Conv; the
    reference's poolings let it be, and its MaxPool also gives SAME_LOWER the wrong size."""
    reach = (window - 1) * dilation + 1
    pads = [(0, 0), (0, 0)]
    for size in x.shape[2:]:
        total = max((-(-size // stride) - 1) * stride + reach - size, 0)
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        pads.append((before, total - before))
    padded = np.pad(x, pads, constant_values=np.nan)
    taps = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (2, 3))
    taps = taps[:, :, ::stride, ::stride, ::dilation, ::dilation]
    if op == "Conv":
        return np.einsum("nchwij,ocij->nohw", np.nan_to_num(taps), w)
    if op == "LpPool":
        return np.sqrt(np.nansum(taps**2, (4, 5)))
    return {"MaxPool": np.nanmax, "AveragePool": np.nanmean}[op](taps, (4, 5))


def same_padded(folder, shape, ops, windows, opset=19):
    """The model, and what gives its outputs by name for an input."""
    cases = {f"y{i}": case for i, case in enumerate(itertools.product(ops, windows))}
    weights = {f"w{window}": noise(3, 2, window, window) for window, *_ in windows}
    nodes = []
    for name, (op, (window, stride, dilation, auto_pad)) in cases.items():
        attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "auto_pad": auto_pad}
        attributes |= {} if op == "Conv" else {"kernel_shape": [window] * 2}
        inputs = ["x", f"w{window}"] if op == "Conv" else ["x"]
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
    return save(folder, nodes, shape, cases, opset, **weights), lambda x: {
        name: slid(op, x, weights[f"w{each[0]}"], *each) for name, (op, each) in cases.items()
    }


@pytest.mark.parametrize("op", ["Conv", "MaxPool"])
def test_same_padding_with_a_dilation_or_a_long_stride(device, tmp_path, op):
    windows = [(3, 2, 2, "SAME_LOWER"), (1, 4, 1, "SAME_UPPER")]
    path, expect = same_padded(tmp_path, [1, 2, 12, 11], [op], windows)
    x = noise(1, 2, 12, 11)
    assert_agrees(open_engine(path, device).run({"x": x}), expect(x))
    if op == "Conv":
        assert_agrees(ReferenceEvaluator(str(path)).run(None, {"x": x}), [*expect(x).values()])


@pytest.mark.parametrize("shape", [[1, 2, 12, 11], [1, 2, "H", "W"]], ids=["fixed", "open"])
@pytest.mark.parametrize(
    ("opset", "ops"),
    [(10, ["Conv", "MaxPool"]), (19, ["Conv", "MaxPool", "AveragePool", "LpPool"])],
)
def test_each_runtime_pads_to_the_same_size(run_on_cpu, tmp_path, shape, opset, ops):  # noqa: F811
    windows = [(1, 4, 1), (2, 5, 1), (2, 1, 2), (3, 2, 2), (2, 3, 3), (3, 5, 4)]
    windows = [(*each, side) for each in windows for side in ("SAME_UPPER", "SAME_LOWER")]
    path, expect = same_padded(tmp_path, shape, ops, windows, opset)
    for size in [(12, 11)] if shape[2] == 12 else [(12, 11), (9, 15)]:
        x = noise(1, 2, *size)
        want = expect(x)
        assert_agrees(dict(zip(want, run_on_cpu(path, {"x": x}))), want)
