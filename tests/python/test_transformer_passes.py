"""The passes around attention: each leaves the steps that it should, and keeps the result."""

import numpy as np
import pytest
from expressions import Case

ROWS = (2, 6, 16)
IMAGE = (2, 16, 3, 4)
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def gelu(g, x, root=1.4142135):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, root)), 1.0)), 0.5)


def gelu_halved_last(g, x):
    return g.Mul(x, g.Mul(0.5, g.Add(1.0, g.Erf(g.Mul(x, 0.70710678)))))


def gelu_tanh(g, x):
    inner = g.Mul(0.7978845608, g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def gelu_factored(g, x):
    inner = g.Mul(g.Mul(x, 0.7978845608), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x)))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def normalized(g, x, axes=(-1,), variance_axes=None):
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    variance = g.ReduceMean(g.Pow(centred, 2.0), axes=variance_axes or axes)
    return g.Div(centred, g.Sqrt(g.Add(variance, 0.01)))


def channels_first_norm(g):
    scaled = g.Mul(g.numbers(16, 1, 1), normalized(g, g.input(*IMAGE), [1]))
    return g.Add(scaled, g.numbers(1, 16, 1, 1))


def norm_by_moments(g, x):
    mean = g.ReduceMean(x, axes=[-1])
    variance = g.Max(0.0, g.Sub(g.ReduceMean(g.Mul(x, x), axes=[-1]), g.Mul(mean, mean)))
    factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 0.01))), g.numbers(16))
    return g.Add(g.Mul(g.Sub(x, mean), factor), g.numbers(16))


def distributed_norm(g, x):
    mean = g.ReduceMean(x, axes=[-1])
    variance = g.ReduceMean(g.Pow(g.Sub(x, mean), 2.0), axes=[-1])
    factor = g.Mul(g.Pow(g.Add(variance, 0.01), -0.5), g.numbers(16))
    return g.Add(g.Mul(x, factor), g.Sub(g.numbers(16), g.Mul(mean, factor)))


def rms_norm(g, x):
    root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1]), 0.01))
    return g.Mul(g.numbers(16), g.Mul(x, g.Div(1.0, root)))


def siblings(after=lambda g, y: y):
    def define(g, x):
        q = g.Mul(g.linear(x, 16, 8), 0.25)
        k = after(g, g.linear(x, 16, 8, bias=False))
        return g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))

    return define


def layer_scale(size):
    return lambda g, x: g.Mul(g.linear(x, 16, 16), np.linspace(size, 2 * size, 16, dtype="f"))


def convnext_tail(g):
    x = g.input(*IMAGE)
    y = g.Transpose(g.linear(g.Transpose(x, perm=TO_LAST), 16, 16), perm=TO_FIRST)
    return g.ReduceMax(g.Add(g.Mul(y, g.numbers(16, 1, 1)), x), axes=[1])


def tokens_of(g, image):
    features = g.Conv(image, g.numbers(16, 16, 1, 1, spread=0.25))
    return g.Transpose(g.Reshape(features, [2, 16, -1]), perm=[0, 2, 1])


def swish_after_views(g):
    y = tokens_of(g, g.input(*IMAGE))
    return g.ReduceMax(g.Add(g.Mul(y, g.Sigmoid(y)), g.numbers(12, 16)), axes=[2])


def joined_tokens(g):
    parts = [tokens_of(g, g.input(*IMAGE)) for _ in range(2)]
    return g.ReduceMax(g.Concat(*parts, axis=1), axes=[2])


def sequence_first(g, x):
    rows = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [12, 16])
    y = g.Reshape(g.Gemm(rows, g.numbers(16, 16), g.numbers(16), transB=1), [6, 2, 16])
    return g.Add(g.Transpose(y, perm=[1, 0, 2]), x)


def windows_put_back(g):
    image = g.input(2, 4, 6, 16)
    cut = g.Transpose(g.Reshape(image, [2, 2, 2, 2, 3, 16]), perm=[0, 1, 3, 2, 4, 5])
    y = g.Reshape(g.linear(g.Reshape(cut, [8, 6, 16]), 16, 16), [2, 2, 2, 2, 3, 16])
    return g.Add(image, g.Reshape(g.Transpose(y, perm=[0, 1, 3, 2, 4, 5]), [2, 4, 6, 16]))


def merged_and_cut(g, x):
    heads = g.Transpose(g.Reshape(x, [2, 6, 2, 8]), perm=[0, 2, 1, 3])
    swapped = g.Transpose(g.Reshape(heads, [4, 6, 8]), perm=[0, 2, 1])
    return g.Relu(g.Reshape(swapped, [2, 2, 8, 6]))


def last_of_a_stack(g, x):
    layers = [g.Unsqueeze(each, [1]) for each in (g.Softmax(x), g.Relu(x))]
    return g.Gather(g.Concat(*layers, axis=1), -1, axis=1)


def repvgg(pads):
    def define(g):
        x = g.input(2, 16, 4, 4)
        wide = g.Conv(x, g.numbers(8, 16, 3, 3), g.numbers(8), pads=pads, strides=[2, 2])
        return g.Add(g.Conv(x, g.numbers(8, 16, 1, 1), g.numbers(8), strides=[2, 2]), wide)

    return define


def on_rows(define):
    return lambda g: define(g, g.input(*ROWS))


NORM = "LayerNormalization"
# Each with its steps, and the switch without which it takes others.
CASES = {
    "gelu": (on_rows(gelu), "Gelu", "fuse-gelu"),
    "gelu halved last": (on_rows(gelu_halved_last), "Gelu", "fuse-gelu"),
    "gelu by tanh": (on_rows(gelu_tanh), "Gelu", "fuse-gelu"),
    "gelu by tanh, factored": (on_rows(gelu_factored), "Gelu", "fuse-gelu"),
    "another gate": (on_rows(lambda g, x: gelu(g, x, 1.41)), "Div+Erf+Add+Mul+Mul", None),
    "a norm without weights": (on_rows(normalized), NORM, "fuse-norms"),
    "a norm of two axes": (on_rows(lambda g, x: normalized(g, x, [1, 2])), NORM, "fuse-norms"),
    "a norm of channels": (channels_first_norm, NORM, "fuse-norms"),
    "a norm by moments": (on_rows(norm_by_moments), NORM, "fuse-norms"),
    "a distributed norm": (on_rows(distributed_norm), NORM, "fuse-norms"),
    "an RMS norm": (on_rows(rms_norm), "RMSNormalization", "fuse-norms"),
    "a gain along another axis": (
        on_rows(lambda g, x: g.Mul(normalized(g, x), g.numbers(6, 1))),
        f"{NORM}+Mul",
        "fuse-norms",
    ),
    "a variance along another axis": (
        on_rows(lambda g, x: normalized(g, x, [2], [1])),
        "ReduceMean Sub RMSNormalization",
        "fuse-norms",
    ),
    "siblings": (on_rows(siblings()), "MatMul+Add MatMul", "merge-linears"),
    "a sibling with an activation": (
        on_rows(siblings(lambda g, y: g.Relu(y))),
        "MatMul+Add MatMul+Relu MatMul",
        None,
    ),
    "a layer scale": (on_rows(layer_scale(0.1)), "MatMul+Add", "fold-scales"),
    "a layer scale too small for fp16": (on_rows(layer_scale(1e-5)), "MatMul+Add+Mul", None),
    "a residual after a transpose": (
        convnext_tail,
        "MatMul+Add+Mul+Add ReduceMax",
        "hoist-epilogues",
    ),
    "swish after views": (swish_after_views, "Conv+Sigmoid+Mul+Add ReduceMax", "hoist-epilogues"),
    "tokens of two levels": (joined_tokens, "Conv Conv ReduceMax", "concat-in-place"),
    "the sequence first": (on_rows(sequence_first), "Gemm+Add", "hoist-epilogues"),
    "windows put back": (windows_put_back, "MatMul+Add+Add", "hoist-epilogues"),
    "heads merged and cut": (on_rows(merged_and_cut), "Relu", "simplify-views"),
    "the last of a stack": (on_rows(last_of_a_stack), "Relu", "simplify-views"),
    "a tile of one": (lambda g: g.Relu(g.Tile(g.input(2, 1), [1, 3])), "Relu", "simplify-views"),
    "a tile of two": (lambda g: g.Relu(g.Tile(g.input(2, 2), [1, 3])), "Tile Relu", None),
    "repvgg": (repvgg([1, 1, 1, 1]), "Conv", "merge-convs"),
    "repvgg off centre": (repvgg([0, 0, 1, 1]), "Conv Conv+Add", None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_steps_that_are_left(tmp_path, cli, name):
    define, steps, switch = CASES[name]
    case = Case(define, tmp_path)
    assert " ".join(case.steps(cli)) == steps
    if switch:
        assert " ".join(case.steps(cli, "--disable", switch)) != steps


@pytest.mark.emulated
@pytest.mark.parametrize("name", CASES)
def test_the_result_stays(tmp_path, cuda, name):
    Case(CASES[name][0], tmp_path).check(cuda)
