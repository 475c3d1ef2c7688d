"""A layer whose inputs fp16 rounds too much takes them as two halves, on tensor cores."""

import json

import numpy as np
import pytest
from agreement import assert_agrees, reference
from toys import noise, write_model

import foveal

# The input's shape, the weights' shape, and the layer.
LAYERS = {
    "linear": ((2, 5, 40), (40, 24), "MatMul(o, w)"),
    "3x3 stride 2": ((1, 8, 9, 9), (16, 8, 3, 3), "Conv<strides = [2, 2]>(o, w)"),
    "stem": ((1, 3, 15, 15), (16, 3, 7, 7), "Conv<strides = [2, 2]>(o, w)"),
    "transposed weights": ((9, 20), (12, 20), "Gemm<transB = 1>(o, w)"),
    "odd channels": ((2, 5, 7, 6), (7, 5, 3, 3), "Conv(o, w)"),
    "one channel": ((1, 1, 8, 8), (8, 1, 3, 3), "Conv(o, w)"),
    "one axis": ((2, 16, 21), (8, 16, 5), "Conv<dilations = [2]>(o, w)"),
    "patches": ((1, 3, 16, 16), (32, 3, 4, 4), "Conv<strides = [4, 4]>(o, w)"),
    "wide 1x1": ((2, 256, 14, 14), (96, 256, 1, 1), "Conv(o, w)"),
    "wide 3x3": ((2, 128, 16, 16), (128, 128, 3, 3), "Conv(o, w)"),
}
EMULATED = list(LAYERS)[:-2]


def cancelling(folder, layer):
    """The inputs lie around 300, where fp16 moves by a quarter, and each filter sums to 0."""
    shape, weights, call = LAYERS[layer]
    w = noise(*weights, seed=1)
    w -= w.mean(0 if "MatMul" in call else tuple(range(1, w.ndim)), keepdims=True)
    text = f"""(float{list(shape)} x) => (float[] y) {{
        a = Tanh(x)  b = Add(a, x)  o = Add(b, offset)  y = {call} }}"""
    return write_model(folder, text, w=w, offset=np.float32(300)), {"x": noise(*shape)}


def precisions(engine, cli, folder):
    engine.save(folder / "saved.foveal")
    result = cli("inspect", folder / "saved.foveal", "--json", "--device", "cpu")
    steps = json.loads(result.stdout)["plan"]["steps"]
    return [step["precision"] for step in steps if step["flops"] > 0]


def error(got, want):
    return np.linalg.norm(got["y"] - want["y"]) / np.linalg.norm(want["y"])


@pytest.mark.parametrize(
    ("layer", "effort"),
    [pytest.param(layer, "quick", marks=pytest.mark.emulated) for layer in EMULATED]
    + [(layer, "thorough") for layer in LAYERS],
)
def test_a_split_layer_is_far_more_exact(tmp_path, cuda, cli, layer, effort):
    model, x = cancelling(tmp_path, layer)
    want = reference(model, x)
    assert (
        error(foveal.Engine(model, device=cuda, effort="quick", measure="never").run(x), want)
        > 0.02
    )
    engine = foveal.Engine(model, device=cuda, effort=effort)
    assert error(engine.run(x), want) < 2e-3
    assert precisions(engine, cli, tmp_path) == ["3xfp16"]


def test_no_candidate_rounds_a_sum_that_the_bias_cancels(tmp_path, cuda, cli):
    text = """(float[4,128,32,32] x) => (float[] y) {
        a = Tanh(x)  o = Add(a, offset)  c = Conv(o, w, bias)  t = Tanh(c)  y = Conv(t, last) }"""
    w = noise(128, 128, 3, 3) / 16
    constants = {"offset": np.float32(300), "bias": -300 * w.sum((1, 2, 3))}
    model = write_model(tmp_path, text, w=w, last=noise(8, 128, 1, 1) / 8, **constants)
    x = {"x": noise(4, 128, 32, 32)}
    engine = foveal.Engine(model, device=cuda, effort="thorough", disable=["hopper"])
    assert error(engine.run(x), reference(model, x)) < 5e-3
    assert precisions(engine, cli, tmp_path)[0] == "3xfp16"


@pytest.mark.emulated
def test_an_input_that_halves_cannot_hold_takes_the_layer_to_fp32(tmp_path, cuda, cli):
    model, x = cancelling(tmp_path, "3x3 stride 2")
    engine = foveal.Engine(model, device=cuda, effort="quick")
    engine.run(x)
    x["x"].flat[0] = 1e5
    assert error(engine.run(x), reference(model, x)) < 1e-4
    assert precisions(engine, cli, tmp_path) == ["fp32"]


@pytest.mark.emulated
@pytest.mark.parametrize("options", [{"keep_fp32": ["y"]}, {"disable": ["own-conv"]}])
def test_a_layer_that_options_keep_in_fp32_is_as_exact(tmp_path, cuda, cli, options):
    model, x = cancelling(tmp_path, "linear")
    engine = foveal.Engine(model, device=cuda, effort="quick", **options)
    assert_agrees(engine.run(x), reference(model, x), "fp16")
    assert precisions(engine, cli, tmp_path) == ["fp32"]
