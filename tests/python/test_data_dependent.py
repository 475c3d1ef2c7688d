"""Operators whose results have a size that depends on the data, and If and Loop."""

import re

import numpy as np
import onnx
import pytest
from agreement import assert_agrees, reference

import foveal

pytestmark = pytest.mark.emulated
on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


class Case:
    """A graph in ONNX's text form, on one engine that serves every call."""

    def __init__(self, path, device, text, opset, options):
        header = f'<ir_version: 9, opset_import: ["" : {opset}]>\n'
        self.model = onnx.parser.parse_model(header + "graph " + text)
        onnx.save(self.model, path)
        self.precision = options["precision"]
        self.engine = foveal.Engine(path, device=device, effort="quick", **options)

    def check(self, **feeds):
        got, want = self.engine.run(feeds), reference(self.model, feeds)
        assert_agrees(got, want, self.precision)
        assert {name: got[name].dtype for name in got} == {name: want[name].dtype for name in want}
        return got


@pytest.fixture
def case(tmp_path, device):
    def make(text, opset=17, **options):
        options = {"precision": "fp32", "strict": True, **options}
        return Case(tmp_path / "model.onnx", device, text, opset, options)

    return make


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def random_boxes(rng, *shape, extent=100):
    corners = rng.uniform(0, extent, (*shape, 2))
    return np.concatenate([corners, corners + rng.uniform(1, 30, (*shape, 2))], -1).astype("f4")


def test_results_grow_shrink_and_vanish_on_one_engine(case, rng):
    select = case("""(float[700, 4] boxes, float[700] scores)
        => (float[n, 4] kept, float[n] areas, float[4] sums, int64 count, float[m] twice) {
      half = Constant<value = float {0.5}>()
      zero = Constant<value = int64[1] {0}>()
      two = Constant<value = int64 {2}>()
      three = Constant<value = int64 {3}>()
      good = Greater(scores, half)
      found = NonZero(good)
      rows = Squeeze(found, zero)
      kept = Gather(boxes, rows)
      width = Gather<axis = 1>(kept, two)
      height = Gather<axis = 1>(kept, three)
      product = Mul(width, height)
      areas = Add(product, half)
      sums = ReduceSum<keepdims = 0>(kept, zero)
      count = Size(rows)
      twice = Concat<axis = 0>(areas, width)
    }""")
    results = []
    for count in (3, 700, 0, 1, 258, 0, 3):
        scores = (rng.permutation(700) < count).astype("f4")
        got = select.check(boxes=random_boxes(rng, 700), scores=scores)
        assert got["count"] == count
        results.append((got["kept"], got["kept"].copy()))
    assert all(np.array_equal(kept, copy) for kept, copy in results)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [("float", "f4", (3, 5, 41)), ("uint8", "u1", (300_000,)), ("int64", "i8", (2, 1))],
)
def test_nonzero(case, rng, name, dtype, shape):
    nonzero = case(
        f"({name}{list(shape)} x) => (int64[r, n] y) {{ t = Transpose(x) y = NonZero(t) }}"
    )
    for share in (0.01, 0, 1):
        nonzero.check(x=(rng.random(shape) < share).astype(dtype))


@pytest.mark.parametrize(("attribute", "dims"), [("<axis = -2>", "a, b, c"), ("", "a")])
def test_compress(case, rng, attribute, dims):
    compress = case(f"""(float[3, 7, 2] x, bool[6] mask) => (float[{dims}] y) {{
      y = Compress{attribute}(x, mask)
    }}""")
    for share in (0.5, 0, 1):
        compress.check(x=rng.random((3, 7, 2), "f4"), mask=rng.random(6) < share)


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("int64", "i8")])
def test_range(case, name, dtype):
    steps = case(f"({name} a, {name} b, {name} c) => ({name}[n] y) {{ y = Range(a, b, c) }}")
    for bounds in ((0, 900, 3), (10, 3, -2), (5, 5, 1), (5, 0, 1)):
        steps.check(**{key: np.array(v, dtype) for key, v in zip("abc", bounds, strict=True)})


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "axis", "k", "largest"),
    [
        ("float", "f4", (2, 18_000), 1, 1100, 1),
        ("float", "f4", (1, 17_000), -1, 3, 0),
        ("float", "f4", (5, 21, 13), 1, 21, 1),
        ("float", "f4", (3, 1), 1, 1, 1),
        ("int64", "i8", (2100, 2), 0, 2100, 0),
        ("int32", "i4", (1025,), 0, 7, 1),
        ("double", "f8", (3, 40), 1, 5, 1),
    ],
)
def test_top_k_breaks_ties_by_index(case, rng, name, dtype, shape, axis, k, largest):
    dims = ", ".join("abc"[: len(shape)])
    top = case(f"""({name}{list(shape)} x) => ({name}[{dims}] values, int64[{dims}] indices) {{
      k = Constant<value = int64[1] {{{k}}}>()
      values, indices = TopK<axis = {axis}, largest = {largest}>(x, k)
    }}""")
    x = rng.integers(-300, 300, shape).astype(dtype)
    top.check(x=x * 2**40 if dtype == "i8" else x)


def test_top_k_with_a_computed_k(case, rng):
    top = case("""(float[2, 50] x, int64[1] k) => (float[2, n] values, int64[2, n] indices) {
      values, indices = TopK(x, k)
    }""")
    x = rng.standard_normal((2, 50), "f4")
    x[0, :4] = [-0.0, np.inf, 0.0, -np.inf]
    for k in (4, 50, 0, 1):
        top.check(x=x, k=ints(k))
    with pytest.raises(foveal.InvalidInput, match="TopK"):
        top.engine.run({"x": x, "k": ints(51)})


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("images", "classes", "count"), [(1, 2, 1300), (2, 5, 300)])
def test_non_max_suppression(case, rng, centred, images, classes, count):
    suppress = case(f"""(float[{images}, {count}, 4] boxes,
        float[{images}, {classes}, {count}] scores,
        int64[1] limit, float[1] iou, float[1] least) => (int64[n, 3] kept) {{
      kept = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, limit, iou, least)
    }}""")
    boxes = random_boxes(rng, images, count)
    boxes[:, ::7] = boxes[:, ::7, [2, 3, 0, 1]]
    boxes[:, 5] = 3
    scores = rng.integers(0, 200, (images, classes, count)).astype("f4") / 200
    for limit, iou, least in (
        (2**62, 0.5, -1),
        (600, 0.9, 0.1),
        (5, 0, 0.5),
        (900, 0.5, 2),
        (0, 1, 0),
    ):
        suppress.check(
            boxes=boxes, scores=scores, limit=ints(limit), iou=floats(iou), least=floats(least)
        )


def test_a_chain_of_overlaps_keeps_every_second_box(case):
    suppress = case("""(float[1, 70, 4] boxes, float[1, 1, 70] scores) => (int64[n, 3] kept) {
      limit = Constant<value = int64[1] {1000}>()
      iou = Constant<value = float[1] {0.3}>()
      kept = NonMaxSuppression(boxes, scores, limit, iou)
    }""")
    left = np.arange(70, dtype="f4")
    boxes = np.stack([left, 0 * left, left + 2, 0 * left + 1], -1)[None]
    got = suppress.check(boxes=boxes, scores=-left[None, None])
    assert got["kept"][:, 2].tolist() == list(range(0, 70, 2))


@pytest.mark.parametrize(
    ("opset", "channels", "attributes"),
    [
        (10, 8, "sampling_ratio = 2"),
        (16, 8, "sampling_ratio = 0"),
        (16, 3, 'mode = "max", coordinate_transformation_mode = "output_half_pixel"'),
    ],
)
def test_roi_align(case, device, rng, opset, channels, attributes):
    align = case(
        f"""(float[2, {channels}, 13, 17] x, float[9, 4] rois, int64[9] images)
            => (float[9, {channels}, 3, 4] y) {{
          y = RoiAlign<output_height = 3, output_width = 4, spatial_scale = 0.25, {attributes}>(
            x, rois, images)
        }}""",
        opset,
    )
    rois = random_boxes(rng, 9, extent=50)
    rois[:3] = [[-20, -9, 90, 70], [8, 8, 8, 8], [100, 100, 120, 120]]
    feeds = {"x": rng.standard_normal((2, channels, 13, 17), "f4"), "rois": rois}
    align.check(**feeds, images=rng.integers(0, 2, 9))
    if device == "cuda":
        with pytest.raises(foveal.InvalidInput, match="out of range"):
            align.engine.run({**feeds, "images": np.full(9, 2)})


def test_a_shape_computed_from_the_data(case, rng):
    reshape = case("""(float[24] x, float[2] sizes) => (float[a, b] y) {
      shape = Cast<to = 7>(sizes)
      table = Reshape(x, shape)
      y = Softmax(table)
    }""")
    for sizes in ((4, 6), (1, -1), (12, 2)):
        reshape.check(x=rng.random(24, "f4"), sizes=floats(*sizes))
    with pytest.raises(foveal.InvalidInput, match="Reshape"):
        reshape.engine.run({"x": rng.random(24, "f4"), "sizes": floats(5, 5)})
    reshape.check(x=rng.random(24, "f4"), sizes=floats(3, 8))


def test_if_takes_the_branch_that_the_data_asks_for(case):
    branch = case("""(float[5] x) => (float[n] y, float[5] z) {
      zero = Constant<value = float {0}>()
      sum = ReduceSum<keepdims = 0>(x)
      positive = Greater(sum, zero)
      y, z = If(positive) <
        then_branch = yes () => (float[n] kept, float[5] same) {
          mask = Greater(x, zero)
          kept = Compress(x, mask)
          same = Identity(x)
        },
        else_branch = no () => (float[n] none, float[5] scaled) {
          none = Constant<value = float[2] {7, 8}>()
          scaled = Mul(x, sum)
        }>
    }""")
    for x in ((1, -1, 2, 0, 3), (-5, 1, 1, 1, 1), (9, 0, 0, 0, 0)):
        branch.check(x=floats(*x))


def test_loop_carries_scans_and_stops(case):
    loop = case("""(float[3] x, int64 trips, float bound) => (float[m] grown, float[n, 3] steps) {
      yes = Constant<value = bool {1}>()
      last, grown, steps = Loop(trips, yes, x, x) <
        body = step (int64 i, bool go, float[3] value, float[k] all)
            => (bool more, float[3] next, float[l] longer, float[3] seen) {
          number = Cast<to = 1>(i)
          doubled = Add(value, value)
          next = Add(doubled, number)
          longer = Concat<axis = 0>(all, next)
          seen = Neg(next)
          top = ReduceMax<keepdims = 0>(next)
          more = Less(top, bound)
        }>
    }""")
    for trips, bound, made in ((4, 1e9, 4), (100, 20, 3), (0, 1, 0), (1, 1, 1)):
        got = loop.check(x=floats(1, 2, 3), trips=np.array(trips), bound=np.array(bound, "f4"))
        assert got["steps"].shape == (made, 3)


UNIQUE = """(float[6] x) => (float[n] y) {
  distinct = Unique(x)
  y = Neg(distinct)
}"""


def test_an_operator_without_a_kernel_runs_on_the_cpu(case):
    unique = case(UNIQUE, strict=False)
    for x in ((3, 1, 3, 2, 1, 1), (4, 4, 4, 4, 4, 4)):
        unique.check(x=floats(*x))


@on_gpu
def test_strict_refuses_the_cpu_by_name(case):
    with pytest.raises(foveal.Unsupported, match="Unique"):
        case(UNIQUE).check(x=floats(3, 1, 3, 2, 1, 1))


@pytest.fixture
def driver_calls(request, monkeypatch, capfd):
    """Returns the names of the driver's events since it was last called."""
    if not request.config.getoption("--emulate"):
        pytest.skip("only the emulator counts the driver's calls")
    monkeypatch.setenv("FOVEAL_EMULATOR_TRACE", "1")
    return lambda: re.findall(r"emulator: (.*\S)", capfd.readouterr().err)


@on_gpu
def test_independent_sizes_share_a_wait(case, driver_calls, rng):
    branches = "\n".join(
        f"""least{i} = Constant<value = float {{0.{i}}}>() over{i} = Greater(x, least{i})
        some{i} = Compress(x, over{i}) found{i} = NonZero(some{i})"""
        for i in range(1, 7)
    )
    joined = ", ".join(f"found{i}" for i in range(1, 7))
    search = case(
        f"(float[500] x) => (int64[1, n] y) {{ {branches} y = Concat<axis = 1>({joined}) }}"
    )
    for _ in range(2):
        driver_calls()
        search.check(x=rng.random(500, "f4"))
    # Two rounds of sizes, and the result.
    assert driver_calls().count("wait") == 3


@on_gpu
def test_a_new_count_compiles_nothing(case, driver_calls, rng):
    select = case("""(float[1100, 4] boxes, float[1100] scores, bool[1100] wanted)
        => (float[n, 4] shifted, float[n] best, float[n, 4] shares, float[1100, 4] placed) {
      zero = Constant<value = int64[1] {0}>()
      found = NonZero(wanted)
      rows = Squeeze(found, zero)
      kept = Gather(boxes, rows)
      best = Gather(scores, rows)
      top = ReduceMax<keepdims = 0>(kept)
      shifted = Add(kept, top)
      shares = Softmax(kept)
      column = Transpose(found)
      shape = Shape(kept)
      places = Expand(column, shape)
      placed = ScatterElements(boxes, places, shifted)
    }""")
    feeds = {"boxes": random_boxes(rng, 1100), "scores": rng.random(1100, "f4")}
    select.check(**feeds, wanted=np.arange(1100) < 7)
    driver_calls()
    for count in (1, 2, 8, 33, 256, 1099):
        select.check(**feeds, wanted=np.arange(1100) < count)
        assert [call for call in driver_calls() if call.startswith("load")] == [], count
