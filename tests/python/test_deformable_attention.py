"""Deformable attention runs as one kernel, however a library spells the views around it."""

import numpy as np
import pytest
from expressions import Case

LEVELS = [(5, 6), (3, 2), (1, 2)]
QUERIES, HEADS = 7, 2
FUSED = "Mul+Add+Mul+Sub+DeformableAttention"


def cut(g, x, start, count, axis):
    return g.Slice(x, [start], [start + count], [axis])


def attention(
    batch=2,
    size=16,
    points=(4, 4, 4),
    stacked=False,
    softmax=-1,
    apart=False,
    order=None,
    **sampling,
):
    """`stacked` is Deformable DETR's spelling, and the default RT-DETRv2's. `apart` gives each
    level a tensor of its own, and `order` stacks the levels in another order than the grid's."""
    levels, total, maps = LEVELS[: len(points)], sum(points), batch * HEADS

    def define(g):
        pixels = sum(h * w for h, w in levels)
        value = g.linear(g.input(batch, pixels, 8), 8, HEADS * size)
        per_point = [len(levels), points[0]] if stacked else [total]
        offsets = g.input(batch, QUERIES, HEADS, *per_point, 2)
        centres = g.random.uniform(0, 1, (batch, QUERIES, 1, *[1] * len(per_point), 2))
        places = g.Add(g.feed(centres.astype(np.float32)), g.Mul(offsets, 0.3))
        grid = g.Sub(g.Mul(places, 2.0), 1.0)
        by_head = g.Transpose(g.Reshape(value, [batch, -1, HEADS, size]), perm=[0, 2, 3, 1])

        samples, start = [], 0
        for level, (h, w) in enumerate(levels):
            if apart:
                image = g.input(maps, size, h, w)
            elif stacked:
                image = g.Transpose(cut(g, value, start, h * w, 1), perm=[0, 2, 1])
            else:
                image = cut(g, g.Reshape(by_head, [maps, size, -1]), start, h * w, 2)
            own = g.Gather(grid, level, axis=3) if stacked else grid
            own = g.Reshape(g.Transpose(own, perm=[0, 2, 1, 3, 4]), [maps, QUERIES, -1, 2])
            if not stacked:
                own = cut(g, own, sum(points[:level]), points[level], 2)
            samples.append(g.GridSample(g.Reshape(image, [maps, size, h, w]), own, **sampling))
            start += h * w
        samples = [samples[level] for level in order or range(len(levels))]
        if stacked:
            stack = g.Concat(*[g.Unsqueeze(each, [3]) for each in samples], axis=3)
            joined = g.Reshape(stack, [maps, size, QUERIES, total])
        else:
            joined = g.Concat(*samples, axis=-1)

        weights = g.input(batch, QUERIES, HEADS, total)
        if softmax:
            weights = g.Softmax(weights, axis=softmax)
        weights = g.Reshape(g.Transpose(weights, perm=[0, 2, 1, 3]), [maps, 1, QUERIES, total])
        sums = g.ReduceSum(g.Mul(joined, weights), [-1], keepdims=0)
        rows = g.Transpose(g.Reshape(sums, [batch, -1, QUERIES]), perm=[0, 2, 1])
        return g.linear(rows, HEADS * size, 8)

    return define


# Each with the steps between its two linear layers.
FUSES = {
    "split": (attention(), FUSED),
    "stacked": (attention(stacked=True), FUSED),
    "one image": (attention(batch=1, size=32, stacked=True), FUSED),
    "uneven points": (attention(batch=3, size=24, points=(3, 6, 10)), FUSED),
    "one point": (attention(size=3, points=(1,)), FUSED),
    "plain weights": (attention(softmax=None, points=(2, 3)), FUSED),
    "a softmax over the heads": (attention(softmax=2), f"Softmax {FUSED}"),
    "levels in another order": (attention(order=[2, 0, 1]), None),
}
STAYS = {
    "aligned corners": attention(align_corners=1),
    "nearest": attention(mode="nearest"),
    "a border": attention(padding_mode="border"),
}


@pytest.mark.parametrize("name", FUSES)
def test_it_is_one_step(tmp_path, cli, name):
    define, expected = FUSES[name]
    case = Case(define, tmp_path)
    steps = " ".join(case.steps(cli))
    assert "DeformableAttention" in steps and "GridSample" not in steps
    assert expected is None or steps == f"MatMul+Add {expected} MatMul+Add"
    assert "GridSample" in case.steps(cli, "--disable", "fuse-deformable")


@pytest.mark.parametrize("name", STAYS)
def test_other_sampling_is_left_alone(tmp_path, cli, name):
    assert "GridSample" in Case(STAYS[name], tmp_path).steps(cli)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["stacked", "uneven points", "levels in another order"])
def test_the_result_stays(tmp_path, cuda, name):
    Case(FUSES[name][0], tmp_path).check(cuda)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", [*FUSES, "levels apart"])
def test_the_tuned_result_stays(tmp_path, cuda, name, precision):
    define = FUSES[name][0] if name in FUSES else attention(apart=True)
    Case(define, tmp_path).check(cuda, precision, "normal")
