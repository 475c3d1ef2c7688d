"""Each spelling of attention becomes one operator with the same result, and near misses stay."""

import numpy as np
import pytest
from expressions import Case
from onnx import TensorProto

BATCH, HEADS, QUERIES, KEYS, SIZE = 4, 2, 5, 6, 8
SCORES = [BATCH, HEADS, QUERIES, KEYS]
LOWEST = float(np.finfo(np.float32).min)
SWAP = [0, 1, 3, 2]


def operands(g, heads=HEADS):
    q = g.input(BATCH, HEADS, QUERIES, SIZE)
    return q, g.input(BATCH, heads, KEYS, SIZE), g.input(BATCH, heads, KEYS, SIZE)


def attention(on_scores=lambda g, x: x, on_weights=lambda g, x: x, axis=-1, heads=HEADS):
    def define(g):
        q, k, v = operands(g, heads)
        scores = on_scores(g, g.MatMul(q, g.Transpose(k, perm=SWAP)))
        return g.MatMul(on_weights(g, g.Softmax(scores, axis=axis)), v)

    return define


def hidden(g, *shape):
    """Hides some keys from each query, and all of them from the first."""
    mask = g.numbers(*shape) > 0.3
    mask[..., 0] = False
    mask.reshape(-1, shape[-1])[0] = True
    return mask


def padding(g, fill):
    expanded = g.Expand(g.feed(hidden(g, BATCH, 1, 1, KEYS)), SCORES)
    return g.Where(expanded, fill, 0.0)


def guard(g, weights):
    return g.Where(g.IsNaN(weights), 0.0, weights)


def split_scale(g):
    q, k, v = operands(g)
    merged = g.Transpose(g.Reshape(k, [-1, KEYS, SIZE]), perm=[0, 2, 1])
    k = g.Reshape(merged, [BATCH, HEADS, SIZE, KEYS])
    return g.MatMul(g.Softmax(g.MatMul(g.Mul(q, 0.6), g.Mul(0.6, k))), v)


def channels_first(g):
    q, k = g.input(BATCH, HEADS, SIZE, QUERIES), g.input(BATCH, HEADS, SIZE, KEYS)
    weights = g.Softmax(g.MatMul(g.Transpose(g.Mul(q, 0.3), perm=SWAP), k))
    return g.MatMul(g.input(BATCH, HEADS, 16, KEYS), g.Transpose(weights, perm=SWAP))


def keys_first(g):
    q, k, v = operands(g)
    scores = g.Add(g.MatMul(k, g.Transpose(q, perm=SWAP)), g.numbers(KEYS, QUERIES))
    return g.MatMul(g.Transpose(v, perm=SWAP), g.Softmax(scores, axis=2))


def heads_in_the_batch(g):
    g.opset = 11

    def heads(length):
        cut = g.Reshape(g.input(length, BATCH, HEADS * SIZE), [length, -1, SIZE])
        return g.Transpose(cut, perm=[1, 0, 2])

    scores = g.MatMul(heads(QUERIES), g.Transpose(heads(KEYS), perm=[0, 2, 1]))
    masked = g.Add(g.Reshape(scores, SCORES), g.input(BATCH, 1, 1, KEYS))
    return g.MatMul(g.Softmax(g.Reshape(masked, [-1, QUERIES, KEYS]), axis=2), heads(KEYS))


def einsum(g):
    q, k, v = (g.input(BATCH, length, HEADS, SIZE) for length in (QUERIES, KEYS, KEYS))
    weights = g.Softmax(g.Mul(g.Einsum(q, k, equation="...qhd,...khd->...hqk"), 0.3))
    return g.Einsum(weights, v, equation="bhij, bjhd -> bihd")


def windows(g, scores):
    biased = g.Reshape(g.Add(scores, g.numbers(HEADS, QUERIES, KEYS)), [-1, 2, *SCORES[1:]])
    return g.Reshape(g.Add(biased, g.numbers(1, 2, 1, QUERIES, KEYS)), SCORES)


def rows_and_columns(g, scores):
    grid = g.Add(g.Reshape(scores, [-1, QUERIES, 2, 3]), g.input(BATCH * HEADS, QUERIES, 2, 1))
    return g.Reshape(g.Add(grid, g.numbers(3)), SCORES)


def in_halves(g):
    q, k, v = (g.Cast(x, to=TensorProto.FLOAT16) for x in operands(g))
    scores = g.Cast(g.MatMul(q, g.Transpose(k, perm=SWAP)), to=TensorProto.FLOAT)
    return g.MatMul(g.Cast(g.Softmax(g.Mul(scores, 0.3)), to=TensorProto.FLOAT16), v)


def returns_weights(g):
    q, k, v = operands(g)
    weights = g.Softmax(g.MatMul(q, g.Transpose(k, perm=SWAP)))
    return g.MatMul(weights, v), weights


def over_heads_too(g):
    g.opset = 11
    return attention(axis=1)(g)


def filled(fill):
    return attention(lambda g, x: g.Where(g.feed(hidden(g, BATCH, 1, QUERIES, KEYS)), fill, x))


FUSED = {
    "scale on the scores": attention(lambda g, x: g.Div(x, 2.8)),
    "scale on queries and keys": split_scale,
    "a scale for each head": attention(lambda g, x: g.Mul(x, g.numbers(HEADS, 1, 1))),
    "scale after a bias": attention(lambda g, x: g.Mul(g.Sub(x, g.numbers(KEYS)), 0.3)),
    "a bias for each query": attention(lambda g, x: g.Add(g.input(QUERIES, 1), x)),
    "one head of keys": attention(heads=1),
    "channels first": channels_first,
    "keys first": keys_first,
    "heads in the batch": heads_in_the_batch,
    "einsum": einsum,
    "windows": attention(windows),
    "rows and columns": attention(rows_and_columns),
    "fp16 with casts": in_halves,
    "a finite mask": attention(lambda g, x: g.Add(x, padding(g, LOWEST))),
    "an infinite mask": attention(lambda g, x: g.Add(x, padding(g, -np.inf))),
    "an infinite mask and a guard": attention(lambda g, x: g.Add(x, padding(g, -np.inf)), guard),
    "a constant infinite fill": attention(
        lambda g, x: g.Where(~hidden(g, QUERIES, KEYS), x, -np.inf)
    ),
    "a moderate fill": filled(-1e4),
}
UNFUSED = {
    "softmax over the queries": attention(axis=2),
    "an old softmax over several axes": over_heads_too,
    "the weights are an output": returns_weights,
    "a fill that does not hide": filled(-2.0),
    "a negative scale": attention(lambda g, x: g.Mul(x, -0.3)),
    "a scale for each key": attention(lambda g, x: g.Mul(x, g.numbers(KEYS))),
    "scores subtracted from a bias": attention(lambda g, x: g.Sub(g.numbers(KEYS), x)),
    "a mask after the softmax": attention(on_weights=lambda g, x: g.Mul(x, g.numbers(KEYS))),
    "a guard that gives ones": attention(on_weights=lambda g, x: g.Where(g.IsNaN(x), 1.0, x)),
}


@pytest.mark.parametrize("name", FUSED | UNFUSED)
def test_it_fuses_only_attention(tmp_path, cli, name):
    steps = Case((FUSED | UNFUSED)[name], tmp_path).steps(cli)
    assert ("Attention" in steps, "Softmax" in steps) == (name in FUSED, name in UNFUSED)


@pytest.mark.emulated
@pytest.mark.parametrize("name", FUSED)
def test_the_result_stays(tmp_path, cuda, name):
    Case(FUSED[name], tmp_path).check(cuda)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["windows", "a finite mask", "an infinite mask and a guard"])
def test_masks_keep_their_range_in_fp16(tmp_path, cuda, name):
    Case(FUSED[name], tmp_path).check(cuda, "fp16")


def test_it_is_untuned_plans_too_and_has_a_switch(tmp_path, cli):
    case = Case(split_scale, tmp_path)
    assert "Attention" in case.steps(cli, "--effort", "quick")
    assert "Attention" not in case.steps(cli, "--disable", "fuse-attention")


def test_a_large_mask_of_zeros_costs_nothing(tmp_path, cli):
    def masked(mask):
        def define(g):
            q, k, v = g.input(2, 2, 300, 8), g.input(2, 2, 8, 300), g.input(2, 2, 300, 8)
            return g.MatMul(g.Softmax(mask(g, g.MatMul(q, k))), v)

        return Case(define, tmp_path).steps(cli)

    def zeros(g, scores):
        visible = g.Expand(np.ones((2, 1, 1, 300), bool), [2, 1, 300, 300])
        return g.Add(scores, g.Where(visible, 0.0, LOWEST))

    assert masked(zeros) == masked(lambda g, scores: scores)
