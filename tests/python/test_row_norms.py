"""Norms that hold a row in registers, and the work that joins them: residuals, Swin's windows, and
the choice of rows after a layer."""

import numpy as np
import pytest
from expressions import Case

NORM = "LayerNormalization"
WIDTH, WINDOW = 16, 3


def norm(g, x, *row):
    row = row or (WIDTH,)
    return g.LayerNormalization(x, g.numbers(*row), g.numbers(*row), axis=-len(row))


def roll(g, x, shift):
    for axis in (1, 2):
        parts = g.Slice(x, [-shift], [1000], [axis]), g.Slice(x, [0], [-shift], [axis])
        x = g.Concat(*parts, axis=axis)
    return x


def swin_block(height=6, width=9, shift=0, batch=2, pad_with=0.0):
    down, across = -(-height // WINDOW), -(-width // WINDOW)
    pads = [0, 0, 0, 0, 0, down * WINDOW - height, across * WINDOW - width, 0]

    def swap(g, x, sizes):
        return g.Transpose(g.Reshape(x, [batch, *sizes, WIDTH]), perm=[0, 1, 3, 2, 4, 5])

    def define(g):
        x = g.input(batch, height, width, WIDTH)
        y = g.Pad(norm(g, x), pads, pad_with)
        y = swap(g, roll(g, y, -shift) if shift else y, [down, WINDOW, across, WINDOW])
        # It mixes a window's rows, as attention does.
        y = g.Softmax(g.Reshape(y, [-1, WINDOW * WINDOW, WIDTH]), axis=1)
        y = swap(g, g.linear(y, WIDTH, WIDTH), [down, across, WINDOW, WINDOW])
        y = g.Reshape(y, [batch, down * WINDOW, across * WINDOW, WIDTH])
        y = g.Slice(roll(g, y, shift) if shift else y, [0, 0], [height, width], [1, 2])
        tokens = g.Reshape(g.Add(x, y), [batch, -1, WIDTH])
        return g.Add(g.linear(norm(g, tokens), WIDTH, WIDTH), tokens)

    return define


def merged_by_views(g):
    x = g.Transpose(g.Reshape(g.input(2, 4, 6, 8), [2, 2, 2, 3, 2, 8]), perm=[0, 1, 3, 4, 2, 5])
    return norm(g, g.Reshape(x, [2, 2, 3, 32]), 32)


def merged_by_slices(g):
    x = g.Pad(g.input(2, 5, 6, 8), [0, 0, 0, 0, 0, 1, 0, 0])
    corners = [g.Slice(x, [i, j], [99, 99], [1, 2], [2, 2]) for j in (0, 1) for i in (0, 1)]
    return norm(g, g.Reshape(g.Concat(*corners, axis=-1), [2, -1, 32]), 32)


def rolled_across_the_batch(g):
    y = norm(g, g.input(3, 4, WIDTH))
    return g.Concat(g.Slice(y, [1], [3], [0]), g.Slice(y, [0], [1], [0]), axis=0)


def rolled_along_the_row(g):
    y = norm(g, g.input(3, 4, WIDTH))
    return g.Concat(g.Slice(y, [8], [16], [2]), g.Slice(y, [0], [8], [2]), axis=2)


def on_rows(define):
    return lambda g: define(g, g.input(2, 6, WIDTH))


def kept_residual(g, x):
    total = g.Add(g.Mul(g.input(2, 6, WIDTH), g.numbers(WIDTH)), x)
    return norm(g, total), total


def position_after(g, x):
    y = norm(g, x)
    return g.linear(y, WIDTH, 8), g.linear(g.Add(y, g.numbers(6, WIDTH)), WIDTH, 8)


def sum_read_before(g, x):
    total = g.Add(x, g.input(2, 6, WIDTH))
    return g.Softmax(total), norm(g, total)


def sum_added_again(g, x):
    total = g.Add(x, g.input(2, 6, WIDTH))
    return g.Add(norm(g, total), total)


def position_from_the_result(g, x):
    y = norm(g, x)
    return g.Add(y, g.Softmax(y))


def class_token(take):
    def define(g, x):
        x = g.Add(g.linear(g.Softmax(x, axis=1), WIDTH, WIDTH), x)
        x = g.Add(g.linear(g.Relu(norm(g, x)), WIDTH, WIDTH), x)
        return take(g, x)

    return on_rows(define)


def picked_queries(g, x):
    best = g.feed(np.array([[[4], [0]], [[-1], [2]]]))
    boxes = g.Add(g.linear(x, WIDTH, 4), g.numbers(1, 6, 4))
    taken = [(boxes, 4), (x, WIDTH)]
    return tuple(g.Relu(g.GatherElements(y, g.Expand(best, [2, 2, n]), axis=1)) for y, n in taken)


def masked_rows(mask):
    return on_rows(lambda g, x: g.linear(g.Mul(np.float32(mask)[:, None], x), WIDTH, 8))


BLOCK = f"Softmax MatMul+Add Gather+Add+{NORM} MatMul+Add+Add"
# Each with its steps, and the switch without which it takes others.
CASES = {
    "windows": (swin_block(), f"Gather+{NORM} {BLOCK}", "gather-rows"),
    "shifted windows": (swin_block(shift=1), f"Gather+{NORM} {BLOCK}", "fuse-around-norms"),
    "padded windows": (swin_block(5, 7, 1, 3), f"Gather+{NORM}+Where {BLOCK}", "gather-rows"),
    "windows of one image": (swin_block(batch=1), f"Gather+{NORM} {BLOCK}", "register-norms"),
    "windows padded with ones": (swin_block(5, 7, pad_with=1.0), None, None),
    "patches merged by views": (merged_by_views, f"Gather+{NORM}", "gather-rows"),
    "patches merged by slices": (merged_by_slices, f"Gather+Where+{NORM}", "gather-rows"),
    "a roll across the batch": (rolled_across_the_batch, f"Gather+{NORM}", "gather-rows"),
    "a roll along the row": (rolled_along_the_row, f"{NORM} Concat", None),
    "a kept residual": (on_rows(kept_residual), f"Mul+Add+{NORM}", "fuse-around-norms"),
    "a position after": (on_rows(position_after), f"{NORM}+Add MatMul+Add MatMul+Add", None),
    "two norms": (on_rows(lambda g, x: norm(g, norm(g, x))), f"{NORM}+{NORM}", None),
    "norms of other rows": (
        on_rows(lambda g, x: norm(g, norm(g, x), 6, WIDTH)),
        f"{NORM} {NORM}",
        None,
    ),
    "a sum that is read before": (on_rows(sum_read_before), f"Add Softmax {NORM}", None),
    "a sum that is added again": (on_rows(sum_added_again), f"Add+{NORM} Add", None),
    "a position from the result": (on_rows(position_from_the_result), f"{NORM} Softmax Add", None),
    "the class token": (class_token(lambda g, x: g.Gather(x, 0, axis=1)), None, None),
    "the last tokens": (class_token(lambda g, x: g.Slice(x, [-2], [99], [1])), None, None),
    "one channel": (class_token(lambda g, x: g.Gather(x, 3, axis=2)), None, None),
    "picked queries": (on_rows(picked_queries), None, None),
    "masked rows": (masked_rows([1, 0, 1, 1, 0, 1]), "MatMul+Mul+Add", "hoist-epilogues"),
    "scaled rows": (masked_rows([1, 0, 1, 1, 0, 1e-3]), "Mul MatMul+Add", None),
}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[1]])
def test_the_steps_that_are_left(tmp_path, cli, name):
    define, steps, switch = CASES[name]
    case = Case(define, tmp_path)
    assert " ".join(case.steps(cli)) == steps
    if switch:
        assert " ".join(case.steps(cli, "--disable", switch)) != steps


@pytest.mark.parametrize(
    ("name", "share"),
    [("the class token", 6), ("the last tokens", 3), ("picked queries", 3), ("one channel", 1)],
)
def test_layers_run_only_on_the_rows_that_are_taken(tmp_path, cli, name, share):
    case = Case(CASES[name][0], tmp_path)
    assert case.flops(cli) * share == case.flops(cli, "--disable", "take-rows-early")


@pytest.mark.emulated
@pytest.mark.parametrize(
    "name", ["padded windows", "patches merged by slices", "a kept residual", "picked queries"]
)
def test_the_result_stays(tmp_path, cuda, name):
    Case(CASES[name][0], tmp_path).check(cuda)


@pytest.mark.parametrize(("precision", "effort"), [("fp32", "quick"), ("fp16", "normal")])
@pytest.mark.parametrize("name", CASES)
def test_every_result_stays(tmp_path, cuda, name, precision, effort):
    Case(CASES[name][0], tmp_path).check(cuda, precision, effort)


# On both sides of each change in how threads share a row, and of the longest that they hold.
@pytest.mark.parametrize("width", [1, 7, 32, 96, 160, 197, 768, 1032, 1536, 8191, 8192, 8200])
@pytest.mark.parametrize(("rows", "effort"), [(5, "quick"), (5, "normal"), (70_000, "normal")])
def test_rows_of_any_width(tmp_path, cuda, pytestconfig, width, rows, effort):
    most = (1 << 17 if pytestconfig.getoption("--emulate") else 1 << 23) // width + 1

    def define(g):
        # The large mean would cancel in a variance from the mean of squares.
        x = g.feed((g.numbers(min(rows, most), width) + 100).astype(np.float16))
        weights = [g.numbers(width) for _ in range(2)]
        y = g.LayerNormalization(g.Cast(x, to=1), *weights)
        return g.Cast(y, to=10)

    Case(define, tmp_path).check(cuda, "fp16", effort)
