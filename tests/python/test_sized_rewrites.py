"""What a plan does once it knows its sizes: it keeps the result, and only where that is sound."""

import numpy as np
import pytest
from agreement import assert_agrees, reference
from layers import PADDED, conv, given, noise, op, plan_of, save
from onnx import helper

import foveal

SMALL = (2, 16, 6, 10)
# Its features pass the size at which an H100 reads parts apart and splits the batch.
LARGE = (37, 16, 96, 100)
# Memory is short for the largest of those features.
SHORT = ("--memory-limit", "100M")
HALVING = {"strides": [2, 2], **PADDED}


def active(source, name, *sizes, **attributes):
    return [conv(source, f"{name}0", *sizes, **attributes), op("Relu", [f"{name}0"], name)]


def pair(middle, outputs, window=3, **attributes):
    return [*active("x", "a", middle, 16, window, **attributes), conv("a", "y", outputs, middle)]


def pair_with_residuals():
    return [
        *active("x", "a", 48, 16, 3, **PADDED),
        conv("a", "b", 48, 48),
        op("Add", ["b", "a"], "c"),
        conv("c", "d", 48, 48),
        op("Add", ["d", "a"], "e"),
        conv("e", "y", 8, 48, 3),
    ]


def upsampled(join, **resizing):
    mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | resizing
    return [
        *active("x", "fine", 24, 16, 3, **PADDED),
        *active("fine", "coarse", 32, 24, 3, **HALVING),
        given("Resize", "coarse", "up", None, np.float32([1, 1, 2, 2]), **mode),
        *join,
        conv("joined", "y", 8, 32, 3),
    ]


def by_concat(*parts):
    channels = sum({"up": 32, "fine": 24, "x": 16}[part] for part in parts)
    return [op("Concat", list(parts), "all", axis=1), *active("all", "joined", 32, channels)]


BY_SUM = [conv("fine", "lateral", 32, 24), op("Add", ["up", "lateral"], "joined")]


def narrow_parts(window=1):
    return [
        *active("x", "a", 40, 16, 3, **PADDED),
        *active("a", "b", 24, 40, 3, **PADDED),
        op("Concat", ["a", "x", "b"], "all", axis=1),
        *active("all", "c", 32, 80, window),
        conv("c", "y", 8, 32, 3),
    ]


def head(boxes=16):
    """Two levels of box distributions and scores. `boxes` is where the joined channels are cut."""
    layers = [*active("x", "p", 16, 16, 3, **PADDED), *active("p", "q", 16, 16, 3, **HALVING)]
    for level in "pq":
        layers += [
            conv(level, f"{level}.box", 16, 16),
            conv(level, f"{level}.class", 12, 16),
            op("Concat", [f"{level}.box", f"{level}.class"], f"{level}.both", axis=1),
            given("Reshape", f"{level}.both", f"{level}.cells", [0, 28, -1]),
        ]
    cut = helper.make_node("Split", ["cells", "sizes"], ["sides", "logits"], axis=1)
    return [
        *layers,
        op("Concat", ["p.cells", "q.cells"], "cells", axis=2),
        (cut, {"sizes": np.array([boxes, 28 - boxes])}),
        given("Reshape", "sides", "bins", [0, 2, boxes // 2, -1]),
        op("Transpose", ["bins"], "planes", perm=[0, 2, 1, 3]),
        op("Softmax", ["planes"], "shares", axis=1),
        conv("shares", "mean", 1, boxes // 2, bias=False),
        given("Reshape", "mean", "distances", [0, 2, -1]),
        op("Sigmoid", ["logits"], "scores"),
        op("Concat", ["distances", "scores"], "y", axis=1),
    ]


def bulge(*middle, channels=128):
    """A tensor far larger than those around it."""
    return [
        *active("x", "a", channels, 16),
        *(middle or [op("MaxPool", ["a"], "b", kernel_shape=[2, 2])]),
        conv("b", "y", 8, channels, 3, **HALVING),
    ]


def is_paired(steps):
    return any(step["ops"].count("Conv") + step["ops"].count("Gemm") == 2 for step in steps)


def spares_resize(steps):
    return all(step["ops"] != "Resize" for step in steps)


def reads_parts(steps):
    return any(step["ops"].startswith("Pointwise") for step in steps)


def scores_early(steps):
    return all(step["ops"] != "Sigmoid" for step in steps)


def splits_batch(steps):
    return sum(step["name"] == "a0" and step["flops"] > 0 for step in steps) > 1


SWITCHES = {
    is_paired: "pair-convs",
    spares_resize: "fuse-upsample",
    reads_parts: "skip-concat",
    scores_early: "skip-concat",
    splits_batch: "split-batch",
}
# The layers, the input's shape, the rewrite, and whether it should happen.
CASES = {
    "pair": (pair(64, 80, **PADDED), SMALL, is_paired, True),
    "pair of odd widths": (pair(40, 21, **HALVING), SMALL, is_paired, True),
    "pair with a wide follower": (pair(32, 200, 1), SMALL, is_paired, True),
    "pair of many tiles": (pair(48, 32, **PADDED), LARGE, is_paired, True),
    "pair with residuals": (pair_with_residuals(), SMALL, is_paired, True),
    "leader with another reader": (
        [*pair(32, 32)[:2], conv("a", "b", 32, 32), op("Add", ["a", "b"], "y")],
        SMALL,
        is_paired,
        False,
    ),
    "follower that adds its input": (
        [
            op("Flatten", ["x"], "rows", axis=3),
            (helper.make_node("Gemm", ["rows", "w1"], ["a0"]), {"w1": (10, 32)}),
            op("Relu", ["a0"], "a"),
            (helper.make_node("Gemm", ["a", "w2", "a"], ["b"]), {"w2": (32, 32)}),
            given("Reshape", "b", "y", [2, 16, 6, 32]),
        ],
        SMALL,
        is_paired,
        False,
    ),
    "upsampled first": (upsampled(by_concat("up", "fine")), SMALL, spares_resize, True),
    "upsampled between": (upsampled(by_concat("x", "up", "fine")), SMALL, spares_resize, True),
    "upsampled among parts": (
        upsampled(by_concat("fine", "up", "fine")),
        LARGE,
        spares_resize,
        True,
    ),
    "upsampled and added": (upsampled(BY_SUM), SMALL, spares_resize, True),
    "upsampled smoothly": (upsampled(BY_SUM, mode="linear"), SMALL, spares_resize, False),
    "upsampled with a shift": (upsampled(BY_SUM, nearest_mode="ceil"), SMALL, spares_resize, False),
    "upsampled coordinates": (
        upsampled([BY_SUM[0], op("Add", ["up", "lateral"], "at"), op("Sin", ["at"], "joined")]),
        SMALL,
        spares_resize,
        False,
    ),
    "narrow parts": (narrow_parts(), LARGE, reads_parts, True),
    "narrow parts under a window": (narrow_parts(3), LARGE, reads_parts, False),
    "head": (head(), SMALL, scores_early, True),
    "head cut inside a part": (head(boxes=20), SMALL, scores_early, False),
    "large tensor": (bulge(), LARGE, splits_batch, True),
    "large tensor through views": (
        bulge(
            given("Reshape", "a", "groups", [0, 2, 64, -1]),
            op("Transpose", ["groups"], "shuffled", perm=[0, 2, 1, 3]),
            given("Reshape", "shuffled", "b", [0, 128, 4, -1]),
        ),
        LARGE,
        splits_batch,
        True,
    ),
    "softmax across the batch": (
        bulge(op("Softmax", ["a"], "b", axis=0)),
        LARGE,
        splits_batch,
        False,
    ),
    "batch in reverse": (
        bulge(given("Slice", "a", "b", [-1], [-1000], [0], [-1])),
        LARGE,
        splits_batch,
        False,
    ),
}


def saved(folder, name, shape):
    return save(folder, CASES[name][0], shape, rank=3 if name.startswith("head") else 4)


@pytest.mark.parametrize("name", CASES)
def test_it_happens_where_it_is_sound_and_can_be_switched_off(tmp_path, cli, name):
    _, shape, happens, expected = CASES[name]
    path = saved(tmp_path, name, shape)
    flags = SHORT if happens is splits_batch else ()
    assert happens(plan_of(cli, path, *flags)["steps"]) == expected
    if expected:
        assert not happens(plan_of(cli, path, *flags, "--disable", SWITCHES[happens])["steps"])


def test_the_batch_is_split_only_where_memory_is_short(tmp_path, cli):
    path = saved(tmp_path, "large tensor", LARGE)
    whole = plan_of(cli, path)
    assert not splits_batch(whole["steps"])
    assert not splits_batch(plan_of(cli, path, "--memory-limit", "2G")["steps"])
    assert plan_of(cli, path, *SHORT)["activation_bytes"] < whole["activation_bytes"] / 2


def test_a_constant_with_the_whole_batch_is_not_split(tmp_path, cli):
    grid = np.zeros((8, 8, 128, 128), np.float32)
    layers = [*active("x", "a", 248, 16), given("Concat", "a", "all", grid, axis=1)]
    layers += [*active("all", "b", 8, 256), conv("b", "y", 8, 8, 3)]
    steps = plan_of(cli, save(tmp_path, layers, (8, 16, 128, 128)), *SHORT)["steps"]
    assert reads_parts(steps)
    assert not splits_batch(steps)


def fit_to_device(shape, config):
    """The emulator has so few multiprocessors that far less is large."""
    return (5, 16, 30, 36) if shape == LARGE and config.getoption("--emulate") else shape


@pytest.mark.parametrize("name", CASES)
def test_the_tuned_result_stays(tmp_path, cuda, capfd, pytestconfig, name):
    shape = fit_to_device(CASES[name][1], pytestconfig)
    path, feeds = saved(tmp_path, name, shape), noise(shape)
    engine = foveal.Engine(path, device=cuda, strict=True)
    assert_agrees(engine.run(feeds), reference(path, feeds), "fp16")
    # The tuner warns of each candidate that differs from the plain kernels, even if it loses.
    assert "warning" not in capfd.readouterr().err


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["large tensor", "large tensor through views"])
def test_a_split_batch_keeps_each_row(tmp_path, cli, cuda, pytestconfig, name):
    shape = fit_to_device(LARGE, pytestconfig)
    path, feeds = saved(tmp_path, name, shape), noise(shape)
    options = {"device": cuda, "effort": "quick", "strict": True}
    if shape != LARGE:
        options["disable"] = ["overlap"]  # A small arena would grow to let the parts overlap.
    # Beside its input and its weights, the whole batch does not fit in this.
    whole = plan_of(cli, path, "--effort", "quick")["activation_bytes"]
    engine = foveal.Engine(path, memory_limit=whole, **options)
    assert_agrees(list(engine.run(feeds)["y"]), list(reference(path, feeds)["y"]), "fp16")
