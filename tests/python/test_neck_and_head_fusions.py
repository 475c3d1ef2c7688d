"""Pooling pyramids, box decoding and upsampled levels each take one kernel."""

import pytest
from expressions import Case


def pointwise(g, x, inputs, outputs):
    return g.Conv(x, g.numbers(outputs, inputs, 1, 1, spread=inputs**-0.5), g.numbers(outputs))


def pool(g, x, window, **attributes):
    return g.MaxPool(x, kernel_shape=[window] * 2, **{"pads": [window // 2] * 4} | attributes)


def pyramid(shape=(2, 16, 9, 7), windows=(5, 5, 5), chained=True, **attributes):
    def define(g):
        levels = [pointwise(g, g.input(*shape), shape[1], shape[1])]
        for window in windows:
            levels.append(pool(g, levels[-1 if chained else 0], window, **attributes))
        return pointwise(g, g.Concat(*levels, axis=1), shape[1] * len(levels), 8)

    return define


def decoding(centres=True, after=lambda g, boxes: g.Mul(boxes, g.numbers(1, 20))):
    def define(g):
        distances, anchors = g.input(2, 4, 20), g.numbers(1, 2, 20)
        low = g.Sub(anchors, g.Slice(distances, [0], [2], [1]))
        high = g.Add(anchors, g.Slice(distances, [2], [4], [1]))
        parts = (g.Div(g.Add(low, high), 2.0), g.Sub(high, low)) if centres else (low, high)
        return after(g, g.Concat(*parts, axis=1))

    return define


def rotary(g):
    x = g.input(2, 3, 5, 8)
    turned = g.Concat(g.Neg(g.Slice(x, [4], [8], [3])), g.Slice(x, [0], [4], [3]), axis=-1)
    return g.Add(g.Mul(x, g.numbers(5, 8)), g.Mul(turned, g.numbers(5, 8)))


def activations_joined(g):
    x = g.input(2, 5, 8)
    parts = g.Relu(g.linear(x, 8, 8)), g.Sigmoid(g.linear(x, 8, 8))
    return g.Mul(g.Concat(*parts, axis=2), g.numbers(16))


def segmentation(sizes=((12, 18), (6, 9), (3, 5), (1, 2)), tokens=True, **resizing):
    def define(g):
        parts = []
        for height, width in sizes:
            if tokens:
                level = g.linear(g.input(2, height * width, 8), 8, 16)
                level = g.Reshape(g.Transpose(level, perm=[0, 2, 1]), [2, 16, height, width])
            else:
                level = g.Relu(pointwise(g, g.input(2, 8, height, width), 8, 16))
            parts.append(g.Resize(level, "", "", [2, 16, 12, 18], **{"mode": "linear"} | resizing))
        mixed = pointwise(g, g.Concat(*reversed(parts), axis=1), 16 * len(parts), 16)
        return pointwise(g, g.Relu(mixed), 16, 5)

    return define


def tiled(window):
    def define(g):
        x = g.Relu(pointwise(g, g.input(2, 8, 17, 19), 8, 16))
        weights = g.numbers(16, 16, *window, spread=0.1)
        return g.Conv(x, weights, g.numbers(16), strides=window)

    return define


def heads_as_an_image(g):
    heads = g.Reshape(pointwise(g, g.input(2, 8, 3, 4), 8, 48), [2, 2, 24, 12])
    values = g.Reshape(g.Slice(heads, [8], [24], [2]), [2, 32, 3, 4])
    return g.Conv(values, g.numbers(32, 1, 3, 3), group=32, pads=[1] * 4)


POOLS = "Conv PoolPyramid Conv"
SUMMED = "UpsampledSum"
CORNERS = {"coordinate_transformation_mode": "align_corners"}
# Each with its steps, and the switch without which it takes others.
CASES = {
    "chained pools": (pyramid(), POOLS, "fuse-pools"),
    "pools side by side": (pyramid(windows=(9, 5, 13), chained=False), POOLS, None),
    "pools of many images": (pyramid((20, 128, 20, 20)), POOLS, None),
    "pools of odd channels": (pyramid((1, 6, 4, 3), (3, 7)), POOLS, None),
    "pools of a large image": (pyramid((1, 8, 60, 60), (3, 3)), POOLS, None),
    "pools off centre": (
        pyramid(windows=(3, 3), pads=[0, 0, 2, 2]),
        "Conv MaxPool MaxPool Conv",
        None,
    ),
    "centres and sizes": (decoding(), "Sub+Add+Add+Div+Sub+Where+Mul", "fuse-concat"),
    "corners": (decoding(centres=False), "Sub+Add+Where+Mul", "fuse-concat"),
    "a factor for each coordinate": (
        decoding(after=lambda g, boxes: g.Mul(boxes, g.numbers(4, 1))),
        "Sub+Add+Add+Div+Sub+Where+Mul",
        None,
    ),
    "rotary positions": (rotary, None, None),
    "activations joined": (activations_joined, "MatMul+Add+Relu MatMul+Add+Sigmoid Mul", None),
    "upsampled tokens": (segmentation(), None, None),
    "upsampled by corners": (segmentation(tokens=False, **CORNERS), None, None),
    "all upsampled": (segmentation([(6, 9), (12, 4), (5, 18)]), None, None),
    "square tiles": (tiled([4, 4]), None, None),
    "oblong tiles": (tiled([8, 3]), None, None),
    "heads as an image": (heads_as_an_image, None, None),
}


def kernels_of(case, cli, *flags):
    return [step["ops"] for step in case.plan(cli, *flags)]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[1]])
def test_the_steps_that_are_left(tmp_path, cli, name):
    define, steps, switch = CASES[name]
    case = Case(define, tmp_path)
    assert sorted(case.steps(cli)[0].split("+")) == sorted(steps.split()[0].split("+"))
    assert case.steps(cli)[1:] == steps.split()[1:]
    if switch:
        assert len(case.steps(cli, "--disable", switch)) > len(steps.split())


@pytest.mark.parametrize("name", ["upsampled tokens", "upsampled by corners", "all upsampled"])
def test_levels_are_convolved_before_they_are_upsampled(tmp_path, cli, name):
    case = Case(CASES[name][0], tmp_path)
    kernels = kernels_of(case, cli)
    assert kernels.count(SUMMED) == 1 and not {"Resize", "Concat", "MatMul+Add"} & set(kernels)
    assert "Resize" in kernels_of(case, cli, "--disable", "fuse-upsample")


@pytest.mark.parametrize(
    "define", [segmentation(mode="cubic"), segmentation([(24, 36), (20, 20), (12, 18)])]
)
def test_other_resizing_is_left_alone(tmp_path, cli, define):
    assert SUMMED not in kernels_of(Case(define, tmp_path), cli)


@pytest.mark.parametrize(("name", "copies"), [("square tiles", 0), ("heads as an image", 1)])
def test_copies_between_convolutions(tmp_path, cli, name, copies):
    steps = Case(CASES[name][0], tmp_path).plan(cli)
    first = next(index for index, step in enumerate(steps) if step["flops"] > 0)
    assert sum(step["flops"] == 0 for step in steps[first:]) == copies


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["chained pools", "centres and sizes", "oblong tiles"])
def test_the_result_stays(tmp_path, cuda, name):
    Case(CASES[name][0], tmp_path).check(cuda, "fp16")


@pytest.mark.emulated
def test_the_pyramid_kernel_gives_each_level(tmp_path, cuda):
    def define(g):
        first = pool(g, pointwise(g, g.input(2, 8, 9, 7), 8, 8), 5)
        return pointwise(g, g.Concat(first, pool(g, first, 3), axis=1), 16, 8)

    Case(define, tmp_path).check(cuda, "fp32", "normal")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_the_tuned_result_stays(tmp_path, cuda, name, precision):
    Case(CASES[name][0], tmp_path).check(cuda, precision, "normal")
