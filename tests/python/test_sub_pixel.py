"""A transposed convolution whose windows do not overlap runs as a 1x1 convolution."""

import pytest
from agreement import assert_agrees, reference
from layers import noise, op, plan_of, save
from onnx import helper

import foveal


def upsampling(window, stride, bias=True, **attributes):
    shapes = {"w": (16, 8, window, window)} | ({"b": 8} if bias else {})
    attributes["strides"] = [stride, stride]
    node = helper.make_node("ConvTranspose", ["x", *shapes], ["up"], "up", **attributes)
    return [(node, shapes), op("Relu", ["up"], "y")]


@pytest.mark.parametrize(
    ("layers", "flags", "stays"),
    [
        (upsampling(2, 2), [], False),
        (upsampling(2, 2), ["--disable", "sub-pixel"], True),
        (upsampling(3, 2), [], True),
        (upsampling(2, 2, pads=[1, 0, 0, 0]), [], True),
        (upsampling(2, 2, output_padding=[1, 1]), [], True),
    ],
)
def test_only_windows_that_tile_the_result(tmp_path, cli, layers, flags, stays):
    steps = plan_of(cli, save(tmp_path, layers), *flags)["steps"]
    assert any("ConvTranspose" in step["ops"] for step in steps) == stays


@pytest.mark.parametrize("layers", [upsampling(2, 2), upsampling(3, 3, bias=False)])
def test_the_result_stays(tmp_path, cuda, layers):
    path = save(tmp_path, layers)
    engine = foveal.Engine(path, device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(noise()), reference(path, noise()), "fp16")
