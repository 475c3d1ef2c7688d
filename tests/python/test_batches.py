"""Any number of rows gives each row's own result, or a clear error."""

import json

import numpy as np
import onnxruntime
import pytest
from agreement import assert_agrees, reference
from toys import classifier, each_alone, noise, open_engine, write_model

import foveal


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("batch", "options"),
    [
        (4, {}),
        (1, {}),
        (1, {"max_batch": 4}),
        (1, {"disable": ["rebatch"]}),
        ("N", {}),
        ("N", {"max_batch": 4}),
        ("N", {"shapes": {"x": ((2, 3, 8, 8), (3, 3, 8, 8), (4, 3, 8, 8))}}),
    ],
    ids=["static", "one", "rebatched", "looped", "symbolic", "max_batch", "profile"],
)
def test_any_batch_gives_each_row_its_own_result(tmp_path, device, batch, options):
    model = classifier(tmp_path, batch)
    x = noise(9, 3, 8, 8)
    want = each_alone(model, x, 4 if batch == 4 else 1)
    engine = open_engine(model, device, **options)
    for rows in (9, 1, 4, 0, 3, 5):
        assert_agrees(engine.run({"x": x[:rows]})["y"], want[:rows], name=f"{rows} rows")


@pytest.mark.emulated
@pytest.mark.parametrize("batch", [4, 1, "N"])
def test_device_tensors_are_split_and_padded(tmp_path, cuda, batch):
    model = classifier(tmp_path, batch, size="5,5")
    x = noise(7, 3, 5, 5)
    want = each_alone(model, x, 4 if batch == 4 else 1)
    engine = open_engine(model, cuda, max_batch=4)
    for rows in (7, 3, 0):
        got = engine.run({"x": foveal.copy_to(x[:rows], cuda)})["y"]
        assert_agrees(got.numpy(), want[:rows])


def test_a_smaller_batch_leaves_earlier_results_alone(tmp_path, device):
    model = classifier(tmp_path)
    context = open_engine(model, device, max_batch=8).create_context()
    x = noise(10, 3, 8, 8)
    untouched = x.copy()
    first = context.run({"x": x[:8]})["y"]
    second = context.run({"x": x[8:]})["y"]
    assert_agrees([first, second], np.split(each_alone(model, x), [8]))
    np.testing.assert_array_equal(x, untouched)


@pytest.mark.parametrize("batch", [1, 4, "N"])
def test_images_in_a_batch_stay_apart(tmp_path, device, batch):
    model = classifier(tmp_path, batch)
    a = noise(3, 8, 8) * 10
    x = np.stack([a, 0 * a, a, 0 * a])
    got = open_engine(model, device, max_batch=4).run({"x": x})["y"]
    for row, want in zip(got, each_alone(model, x, 4 if batch == 4 else 1)):
        assert_agrees(row, want)


def test_a_dynamic_scale_is_not_shared_between_rows(tmp_path):
    model = write_model(
        tmp_path,
        """(float[1,16] x) => (float[1,16] y) {
            q, s, z = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, s, z)
        }""",
    )
    x = noise(3, 16) * np.float32([[1], [1000], [0.01]])
    np.testing.assert_array_equal(
        open_engine(model, "cpu").run({"x": x})["y"], each_alone(model, x)
    )


def test_padding_does_not_divide_by_zero(tmp_path, device):
    model = write_model(
        tmp_path, "(float[4,6] x) => (float[4,6] y) { n = ReduceL2<axes = [1]>(x) y = Div(x, n) }"
    )
    x = noise(1, 6)
    got = open_engine(model, device, precision="fp16").run({"x": x})["y"]
    assert_agrees(got, x / np.linalg.norm(x), "fp16")


APART = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "transposed": "t = Transpose<perm = [2,0,1]>(x) s = Softmax<axis = 0>(t)"
    " y = Transpose<perm = [1,2,0]>(s)",
    "merged axes": "r = Reshape(x, rows_of_4) m = MatMul(r, w) y = Reshape(m, back)",
    "attention": "t = Transpose<perm = [0,2,1]>(x) a = MatMul(x, t) y = MatMul(a, x)",
    "einsum": 'y = Einsum<equation = "bij,jk->bik">(x, w)',
    "expanded token": "s = Shape(x) e = Expand(w, s) y = Add(x, e)",
    "gather": "y = Gather<axis = 1>(x, order)",
    "mean": "m = ReduceMean<axes = [1]>(x) y = Sub(x, m)",
}
MIXED = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "mean": "m = ReduceMean<axes = [0]>(x) y = Sub(x, m)",
    "global maximum": "m = ReduceMax(x) y = Div(x, m)",
    "reversed": "y = Slice(x, last, far, zero, last)",
    "running sum": "a = Squeeze(zero) y = CumSum(x, a)",
    "transposed": "t = Transpose<perm = [1,0,2]>(x) y = Reshape(t, back)",
    "first row": "f = Gather(x, zero) y = Add(x, f)",
    "shifted": "y = Pad(x, shift)",
}
CONSTANTS = {
    "w": noise(4, 4),
    "rows_of_4": [-1, 4],
    "back": [-1, 4, 4],
    "order": [3, 1, 0, 2],
    "zero": [0],
    "last": [-1],
    "far": [-1000],
    "shift": [1, 0, 0, -1, 0, 0],
}


def over_rows(folder, batch, body):
    text = f"(float[{batch},4,4] x) => (float[{batch},4,4] y) {{ {body} }}"
    return write_model(folder, text, **CONSTANTS)


@pytest.mark.parametrize("batch", [4, "N"])
@pytest.mark.parametrize("body", APART.values(), ids=APART)
def test_rows_that_stay_apart_are_split(tmp_path, device, batch, body):
    model = over_rows(tmp_path, batch, body)
    x = noise(7, 4, 4)
    got = open_engine(model, device, max_batch=4).run({"x": x})["y"]
    assert_agrees(got, each_alone(model, x, 4))


@pytest.mark.parametrize("batch", [4, "N"])
@pytest.mark.parametrize("body", MIXED.values(), ids=MIXED)
def test_rows_that_mix_are_never_split_or_padded(tmp_path, device, batch, body):
    model = over_rows(tmp_path, batch, body)
    engine = open_engine(model, device, max_batch=4)
    x = {"x": noise(4 if batch == 4 else 3, 4, 4)}
    assert_agrees(engine.run(x), reference(model, x))
    with pytest.raises(foveal.InvalidInput, match=r"\[7,4,4\].*cannot be split or padded"):
        engine.run({"x": noise(7, 4, 4)})


@pytest.mark.parametrize(
    ("batch", "body", "reason"),
    [
        ("N", "n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)", "computes with the batch size"),
        (4, "u = Unsqueeze(w, axis) t = Transpose(u) y = Add(x, t)", "may mix the rows"),
    ],
    ids=["by their number", "by their position"],
)
def test_rows_that_depend_on_the_batch_are_never_split(tmp_path, device, batch, body, reason):
    text = f"(float[{batch},4,4] x) => (float[{batch},4,4] y) {{ {body} }}"
    model = write_model(tmp_path, text, w=noise(4, 4), axis=[0])
    with pytest.raises(foveal.InvalidInput, match=reason):
        open_engine(model, device, max_batch=4).run({"x": noise(5, 4, 4)})


SQUEEZED = {
    "at the end": "y = Squeeze(x)",
    "before a softmax": "s = Squeeze(x) p = Softmax<axis = 1>(s) y = Reshape(p, back)",
    "before a view": "r = Reshape(x, flat) s = Squeeze(r) y = Reshape(s, keep)",
    "before a linear layer": "r = Reshape(x, flat) s = Squeeze(r) y = Gemm(s, m)",
}


@pytest.mark.emulated
@pytest.mark.parametrize("body", SQUEEZED.values(), ids=SQUEEZED)
def test_a_row_that_is_left_over_keeps_its_axis(tmp_path, device, body):
    text = f"(float[N,4,4] x) => (float[] y) {{ {body} }}"
    model = write_model(
        tmp_path, text, back=[-1, 4, 4], flat=[-1, 16], keep=[0, -1], m=noise(16, 3)
    )
    x = {"x": noise(5, 4, 4)}
    assert_agrees(open_engine(model, device, max_batch=4).run(x), reference(model, x))


@pytest.mark.emulated
@pytest.mark.parametrize("rows", [2, 6])
def test_such_a_row_is_padded_with_real_rows(tmp_path, device, rows):
    """A row of zeros would be out of range."""
    text = "(int64[N,1] x) => (float[] y) { i = Sub(x, first) g = Gather(t, i) y = Squeeze(g) }"
    model = write_model(tmp_path, text, t=noise(10, 3), first=np.int64(100))
    x = {"x": np.arange(100, 100 + rows).reshape(rows, 1)}
    assert_agrees(open_engine(model, device, max_batch=4).run(x), reference(model, x))


# `n` is [len(x)]. Each result has the same shape at any batch size, but other values.
BY_BATCH_SIZE = {
    "a slice's start": "e = Add(n, two) a = Slice(x, n, e, one) y = ReduceSum(a, one)",
    "a slice's end": "a = Slice(x, zero, n, one) y = ReduceSum(a, one)",
    "a slice's end past a short axis": "a = Slice(x, zero, two, one) b = Slice(a, zero, n, one)"
    " y = ReduceSum(b, one)",
    "a slice's step": "e = Mul(n, two) a = Slice(x, zero, e, one, n) y = ReduceSum(a, one)",
    "a tile": "r = Concat<axis = 0>(one, n) a = Tile(x, r) y = ReduceSum(a, one)",
    "an expansion": "m = ReduceSum(x, one) s = Concat<axis = 0>(n, n) a = Expand(m, s)"
    " y = ReduceSum(a, one)",
}


def with_batch_size(folder, body):
    text = f"(float[N,12] x) => (float[N,1] y) {{ s0 = Shape(x) n = Gather(s0, zero) {body} }}"
    return write_model(folder, text, zero=[0], one=[1], two=[2])


@pytest.mark.parametrize("body", BY_BATCH_SIZE.values(), ids=BY_BATCH_SIZE)
def test_rows_that_are_cut_or_repeated_by_the_batch_size_are_never_split(tmp_path, body):
    model = with_batch_size(tmp_path, body)
    engine = open_engine(model, "cpu", max_batch=4)
    x = {"x": noise(3, 12)}
    assert_agrees(engine.run(x), reference(model, x))
    with pytest.raises(foveal.InvalidInput, match="computes with the batch size"):
        engine.run({"x": noise(5, 12)})


def test_a_slice_up_to_the_batch_size_leaves_the_rows_apart(tmp_path):
    body = "b = Concat<axis = 0>(zero, one) e = Concat<axis = 0>(n, two) y = Slice(x, b, e)"
    x = noise(5, 12)
    engine = open_engine(with_batch_size(tmp_path, body), "cpu", max_batch=4)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x[:, 1:2])


ATTENTION = {
    "plain": "y = Attention(x, k, v)",
    "causal": "y = Attention<is_causal = 1>(x, k, v)",
    "packed heads": "a = Reshape(x, packed) b = Reshape(k, packed)"
    " o = Attention<q_num_heads = 4, kv_num_heads = 4>(a, b, a) y = Reshape(o, unpacked)",
    "one mask": "y = Attention(x, k, v, mask)",
    # There are as many heads as rows in a pass, but this mask's first axis is not the batch.
    "a mask a head": "y = Attention(x, k, v, head_masks)",
    "a mask with a batch of one": "m = Unsqueeze(head_masks, zero) y = Attention(x, k, v, m)",
    "a mask a row": "m = ReduceSum(k, one) y = Attention(x, k, v, m)",
    "a boolean mask a row": "m = Greater(k, low) y = Attention(x, k, v, m)",
    "a cache": "y, keys, values = Attention(x, k, v, , v, k)",
    "learned queries": "s = Shape(x) q = Expand(head_masks, s) y = Attention(q, k, v)",
}
needs_attention = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23),
    reason="ONNX Runtime runs Attention from 1.23 on",
)


def attending(folder, batch, body, **constants):
    shape = f"float[{batch},4,5,5]"
    text = f"({shape} x) => ({shape} y) {{ k = Sin(x) v = Cos(x) {body} }}"
    constants |= {"mask": noise(5, 5), "head_masks": noise(4, 5, 5), "low": np.float32(-0.9)}
    constants |= {"packed": [0, 5, 20], "unpacked": [0, 4, 5, 5], "zero": [0], "one": [1]}
    return write_model(folder, text, opset=23, **constants)


@needs_attention
@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.emulated), 4, "N"])
@pytest.mark.parametrize("body", ATTENTION.values(), ids=ATTENTION)
def test_attention_gives_each_row_its_own_result(tmp_path, device, batch, body):
    model = attending(tmp_path, batch, body)
    x = noise(7, 4, 5, 5)
    try:
        got = open_engine(model, device, max_batch=4).run({"x": x})["y"]
    except foveal.Unsupported as error:
        # A GPU leaves an Attention with a cache to the CPU.
        if "opset is too new" in str(error) and (device == "cpu" or body == ATTENTION["a cache"]):
            pytest.skip("the ONNX Runtime that foveal loaded has no Attention")
        raise
    assert_agrees(got, each_alone(model, x, 4 if batch == 4 else 1))


@pytest.mark.parametrize("body", ATTENTION.values(), ids=ATTENTION)
def test_attention_exported_for_one_row_takes_a_batch_in_one_pass(tmp_path, cli, body):
    flags = ("--json", "--device", "cpu", "--batch", 4, "--max-batch", 4)
    result = cli("inspect", attending(tmp_path, 1, body), *flags)
    assert json.loads(result.stdout)["plan"]["shapes"] == {"x": [4, 4, 5, 5]}


def test_a_mask_for_each_place_in_the_batch_is_never_split(tmp_path, device):
    model = attending(tmp_path, 4, "y = Attention(x, k, v, places)", places=noise(4, 1, 5, 5))
    with pytest.raises(foveal.InvalidInput, match=r"\(Attention\) may mix the rows"):
        open_engine(model, device, max_batch=4).run({"x": noise(7, 4, 5, 5)})


def test_a_symbolic_batch_without_a_profile_runs_as_given(tmp_path, device):
    model = over_rows(tmp_path, "N", MIXED["mean"])
    engine = open_engine(model, device)
    for rows in (2, 37):
        x = {"x": noise(rows, 4, 4)}
        assert_agrees(engine.run(x), reference(model, x))


@pytest.mark.parametrize("batch", [1, 4, "N"])
def test_an_input_without_a_batch_axis_goes_whole_to_every_pass(tmp_path, device, batch):
    text = f"(float[3] gain, float[{batch},3] x) => (float[{batch},3] y) {{ y = Mul(x, gain) }}"
    engine = open_engine(write_model(tmp_path, text), device, max_batch=2)
    for rows in (3, 5):
        x, gain = noise(rows, 3), noise(3)
        assert_agrees(engine.run({"x": x, "gain": gain})["y"], x * gain)


def test_inputs_that_share_a_batch_must_agree(tmp_path, device):
    text = "(float[1,3] a, float[1,3] b) => (float[1,3] y) { y = Add(a, b) }"
    engine = open_engine(write_model(tmp_path, text), device)
    a, b = noise(5, 3), noise(5, 3, seed=1)
    assert_agrees(engine.run({"a": a, "b": b})["y"], a + b)
    with pytest.raises(foveal.InvalidInput, match=r"\[5,3\].*\[1,3\].*share a batch axis"):
        engine.run({"a": a, "b": b[:1]})


@pytest.mark.parametrize(
    ("text", "shape", "reason"),
    [
        (
            "(float[3,H,W] x) => (float[1,3,H,W] y) { y = Unsqueeze(x, zero) }",
            (6, 4, 4),
            "no batch axis",
        ),
        ("(float[1,4] x) => (float[4] y) { y = Squeeze(x, zero) }", (2, 4), "no batch axis"),
        (
            "(float[1,4] x) => (int64[1,n] y) { s = Squeeze(x, zero) y = NonZero(s) }",
            (2, 4),
            "depends on the data",
        ),
    ],
    ids=["channels first", "squeezed", "data-dependent"],
)
def test_a_first_axis_that_is_no_batch_is_not_cut(tmp_path, device, text, shape, reason):
    engine = open_engine(write_model(tmp_path, text, zero=[0]), device)
    with pytest.raises(foveal.InvalidInput, match=f"the model takes.*{reason}"):
        engine.run({"x": noise(*shape)})


@pytest.mark.parametrize(
    "name", ["reid/osnet_x0_25_msmt17", "face/mobilefacenet", "face/ssrnet_age"]
)
def test_real_models_take_any_batch(corpus, device, name):
    model = corpus / "models" / f"{name}.onnx"
    engine = open_engine(model, device, max_batch=4)
    (given,), (result,) = engine.inputs, engine.outputs
    x = noise(7, *given.shape[1:])
    want = np.concatenate([reference(model, {given.name: row[None]})[result.name] for row in x])
    assert_agrees(engine.run({given.name: x})[result.name], want)
