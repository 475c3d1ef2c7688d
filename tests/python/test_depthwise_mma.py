"""Depthwise convolutions with large windows, on tensor cores."""

import numpy as np
import pytest
from agreement import assert_agrees, reference
from layers import conv, given, noise, op, plan_of, save
from tuning import try_candidates

PLANES = "in planes"


def network(folder, shape, window=(7, 7), pads=(3, 3, 3, 3), after=(), **attributes):
    channels = shape[1]
    weights = np.random.default_rng(2).normal(0, 0.15, (channels, 1, *window)).astype(np.float32)
    bias = np.linspace(-1, 1, channels, dtype=np.float32)
    depthwise = given("Conv", "a", "b", weights, bias, group=channels, pads=pads, **attributes)
    last = after[-1][0].output[0] if after else "b"
    layers = [op("Relu", ["x"], "a"), depthwise, *after, conv(last, "y", 8, channels)]
    return save(folder, layers, shape)


RESIDUAL = (op("Add", ["b", "a"], "c"), op("Relu", ["c"], "d"))
CASES = {
    "14 pixels": {"shape": (5, 32, 14, 14)},
    "7 pixels": {"shape": (9, 16, 7, 7)},
    "28 pixels": {"shape": (3, 16, 28, 28)},
    "56 pixels": {"shape": (1, 32, 56, 56)},
    "a wide image": {"shape": (1, 8, 5, 75)},
    "a residual": {"shape": (2, 24, 11, 19), "after": RESIDUAL},
    "the largest window": {"shape": (2, 16, 18, 21), "window": (9, 9), "pads": (4, 4, 4, 4)},
    "an even window": {"shape": (2, 16, 13, 12), "window": (6, 8), "pads": (0, 5, 2, 1)},
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.emulated] * (name == "a residual")) for name in CASES],
)
def test_every_candidate_is_right(tmp_path, cli, cuda, name):
    path, feeds = network(tmp_path, **CASES[name]), noise(CASES[name]["shape"])
    got, timed = try_candidates(cli, path, feeds, cuda, "--disable", "cudnn")
    assert any(PLANES in each for each in timed)
    assert_agrees(got, reference(path, feeds)["y"], "fp16")


@pytest.mark.parametrize(
    ("settings", "flags", "offered"),
    [
        ({}, [], True),
        ({}, ["--disable", "depthwise-mma"], False),
        ({}, ["--precision", "fp32"], False),
        ({"strides": [2, 2]}, [], False),
        ({"dilations": [2, 2]}, [], False),
        ({"window": (5, 5)}, [], False),
        ({"window": (3, 11)}, [], False),
    ],
)
def test_where_it_is_offered(tmp_path, cli, settings, flags, offered):
    steps = plan_of(cli, network(tmp_path, (2, 16, 20, 20), **settings), *flags)["steps"]
    assert any(PLANES in step["implementation"] for step in steps) == offered
