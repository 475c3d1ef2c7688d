"""Graphs at the edge of what a rewrite matches: odd shapes, settings and sizes."""

import numpy as np
import onnx
import pytest
from agreement import assert_agrees, reference
from expressions import Case, Expressions

import foveal

SWAP = [0, 1, 3, 2]


def score_without_axes(g):
    return g.Sigmoid(g.Squeeze(g.linear(g.input(1, 8), 8, 1), [0, 1]))


def slice_of_every_axis(g):
    """As converters from TensorFlow write it. The layer's input is wider than the Slice's end."""
    return g.Slice(g.linear(g.input(2, 6, 16), 16, 8), [0, 0, 0], [2, 1, 8])


def one_index_repeated_twice(g):
    x, best = g.input(2, 6, 8), g.feed(np.array([[[4]], [[1]]]))
    return tuple(
        g.GatherElements(g.linear(x, 8, 4), g.Expand(best, [2, rows, 4]), axis=1) for rows in (1, 3)
    )


def factor_sized_by_data(g):
    x = g.input(2, 3)
    joined = g.Concat(g.Relu(x), g.Neg(x), axis=1)
    return g.Mul(joined, g.Compress(g.input(8), g.feed(np.arange(8) > 1), axis=0))


def attention(g, q, on_scores=lambda scores: scores):
    scores = g.MatMul(q, g.Transpose(g.input(1, 2, 6, 8), perm=SWAP))
    return g.MatMul(g.Softmax(on_scores(scores)), g.input(1, 2, 6, 8))


def queries_in_other_units(unit):
    return lambda g: attention(g, g.Div(g.feed(g.numbers(1, 2, 5, 8, spread=unit)), unit))


def infinity_subtracted(g):
    hidden = g.feed(np.arange(30).reshape(5, 6) < 8)
    mask = g.Where(hidden, np.inf, 0.0)
    return attention(g, g.input(1, 2, 5, 8), lambda scores: g.Sub(scores, mask))


CASES = {
    "a score without axes": score_without_axes,
    "a slice of every axis": slice_of_every_axis,
    "one index repeated twice": one_index_repeated_twice,
    "a factor sized by the data": factor_sized_by_data,
    "queries too small for fp16": queries_in_other_units(1e-8),
    "queries too large for fp16": queries_in_other_units(1e6),
    "infinity subtracted": infinity_subtracted,
}


@pytest.mark.parametrize("name", CASES)
def test_it_has_a_plan(tmp_path, cli, name):
    assert Case(CASES[name], tmp_path).plan(cli)


@pytest.mark.parametrize("name", CASES)
def test_the_result_stays(tmp_path, cuda, name):
    Case(CASES[name], tmp_path).check(cuda, "fp32" if "infinity" in name else "fp16")


def instance_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, axes=[2, 3]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[2, 3]), 0.01)))


def pools(g, x):
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    features = g.Conv(x, g.numbers(8, 8, 1, 1))
    return g.Conv(g.MaxPool(g.MaxPool(features, **window), **window), g.numbers(8, 8, 1, 1))


@pytest.mark.parametrize(
    ("define", "first", "second"),
    [(instance_norm, (8, 8), (8, 16)), (pools, (8, 8), (56, 64))],
    ids=["instance norm", "pools"],
)
def test_a_frozen_engine_runs_another_size(tmp_path, cuda, define, first, second):
    g = Expressions()
    y = define(g, g.input(1, 8, *first))
    model = g.model({y: np.zeros((1, 8, *first), np.float32)})
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in ((2, "height"), (3, "width")):
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, path := tmp_path / "any_size.onnx")

    options = {"device": cuda, "effort": "quick", "cache_dir": tmp_path}
    foveal.Engine(path, **options).run(g.feeds)
    feeds = {"x0": g.numbers(1, 8, *second)}
    got = foveal.Engine(path, frozen=True, **options).run(feeds)
    assert_agrees(got, reference(path, feeds), "fp16")
