"""Every operator family against ONNX Runtime, on odd sizes, alone in fp32 and in fp16 features."""

import numpy as np
import pytest
from agreement import assert_agrees, reference
from operator_cases import Builder, Fed, build, case, check, floats, integers, reals, run, weights

import foveal

IMAGE = floats(2, 16, 9, 11)
ODD = floats(2, 5, 7, 13)
TOKENS = floats(2, 19, 40)
NAN = Fed(np.where(ODD.array > 2, np.nan, ODD.array))


def conv(x, filters, *window, op="Conv", group=1, **attributes):
    channels = x.array.shape[1]
    shape = (filters, channels // group) if op == "Conv" else (channels, filters // group)
    kernel = weights(*shape, *window, scale=(channels / group * np.prod(window)) ** -0.5)
    return case(op, x, kernel, weights(filters), group=group, **attributes)


LAYERS = [
    conv(IMAGE, 24, 3, 3, pads=[1, 1, 1, 1], emulated=True),
    conv(floats(1, 3, 17, 21), 16, 7, 7, strides=[2, 2], pads=[3, 3, 3, 3]),
    conv(ODD, 7, 3, 2, strides=[2, 1], pads=[0, 1, 2, 0]),
    conv(IMAGE, 8, 3, 3, dilations=[2, 3], pads=[2, 3, 2, 3]),
    conv(IMAGE, 12, 3, 3, group=4, auto_pad="SAME_UPPER", strides=[2, 2]),
    conv(IMAGE, 16, 5, 5, group=16, pads=[2, 2, 2, 2]),
    conv(ODD, 10, 3, 3, group=5, auto_pad="SAME_LOWER", strides=[2, 2]),
    conv(floats(2, 6, 23), 9, 5, pads=[2, 1], strides=[2]),
    conv(floats(1, 4, 5, 6, 7), 8, 3, 3, 3, pads=[1] * 6),
    conv(IMAGE, 8, 2, 2, op="ConvTranspose", strides=[2, 2]),
    conv(ODD, 3, 3, 4, op="ConvTranspose", strides=[2, 3], pads=[1, 0, 1, 2],
         output_padding=[1, 0]),
    conv(IMAGE, 16, 4, 4, op="ConvTranspose", group=16, strides=[2, 2], pads=[1, 1, 1, 1]),
    conv(floats(2, 4, 9), 6, 3, op="ConvTranspose", dilations=[2]),
    case("Gemm", floats(3, 37), weights(21, 37), weights(21), transB=1, alpha=0.5, beta=2.0),
    case("Gemm", floats(37, 3), floats(37, 21), floats(3, 1), transA=1),
    case("MatMul", TOKENS, weights(40, 33)),
    case("MatMul", floats(2, 3, 70, 24), floats(2, 3, 24, 67), emulated=True),
    case("MatMul", floats(3, 72, 136), floats(3, 136, 80)),
    case("MatMul", floats(2, 1, 5, 131), floats(3, 131, 9)),
    case("MatMul", floats(40), floats(2, 40, 7)),
    case("MatMul", integers(2, 5, 7, dtype=np.int32), integers(7, 3, dtype=np.int32)),
    case("Einsum", floats(2, 7, 16), IMAGE, equation="bqc,bchw->bqhw"),
    case("Einsum", floats(2, 3, 9, 8), floats(2, 3, 5, 8), equation="...id,...jd->...ji"),
    case("Einsum", floats(3, 4, 5), floats(5, 4), equation="ijk,kj"),
    case("Einsum", floats(3, 4, 4), equation="bii->b"),
    case("Attention", *(floats(2, 4, n, 16) for n in (9, 13, 13)), opset=23, emulated=True),
    case("Attention", floats(2, 9, 32), floats(2, 9, 16), floats(2, 9, 8), opset=23,
         q_num_heads=4, kv_num_heads=2, is_causal=1),
    case("DeformConv", IMAGE, weights(6, 8, 3, 3, scale=0.2), floats(2, 36, 5, 11), weights(6),
         floats(2, 18, 5, 11), group=2, offset_group=2, pads=[1] * 4, strides=[2, 1], opset=22),
]  # fmt: skip

ELEMENTWISE = [
    case("Add", IMAGE, floats(2, 16, 1, 1)),
    case("Mul", ODD, weights(7, 1)),
    case("PRelu", IMAGE, weights(16, 1, 1)),
    case("Clip", ODD, np.float32(-0.5), None),
    case("Where", integers(7, 1, low=0, high=2, dtype=bool), ODD, np.float32(3)),
    case("BatchNormalization", ODD, *[weights(5)] * 3, weights(5) ** 2 + 0.5),
    case("Gelu", TOKENS, opset=20),
    case("Mod", integers(3, 7), [4, -3, 5, -7, 2, 1, 9]),
    case("DynamicQuantizeLinear", floats(3, 700), outputs=3),
]

VIEWS = [
    case("Transpose", IMAGE, perm=[0, 3, 1, 2]),
    case("Reshape", IMAGE, [2, 4, 4, -1]),
    case("Flatten", ODD, axis=2),
    case("Slice", IMAGE, [8, -1, 1], [16, -99, 10], [1, 2, 3], [1, -2, 3]),
    case("Split", IMAGE, [3, 8, 5], axis=1, outputs=3),
    case("Concat", IMAGE, floats(2, 3, 9, 11), weights(2, 8, 9, 11), axis=1),
    case("Concat", ODD, floats(2, 5, 7, 0), ODD, axis=-1),
    case("Expand", floats(2, 8, 1, 5), [2, 8, 3, 5]),
    case("Tile", IMAGE, [2, 1, 3, 2]),
    case("DepthToSpace", floats(2, 32, 3, 5), blocksize=2, mode="DCR"),
    case("DepthToSpace", floats(2, 18, 3, 5), blocksize=3, mode="CRD"),
    case("SpaceToDepth", floats(2, 8, 6, 10), blocksize=2),
    case("Pad", IMAGE, [0, 0, 1, 2, 0, 0, 3, 0], np.float32(1.5), emulated=True),
    case("Pad", IMAGE, [0, 3, -2, 1, 1, -1, 0, -4]),
    case("Pad", ODD, pads=[0, 0, 1, 1, 0, 0, 2, 2], value=-2.0, opset=9),
    *(case("Pad", IMAGE, [4, 1, 2, 3], None, [2, -1], mode=m) for m in ("reflect", "edge", "wrap")),
    case("Trilu", ODD, np.int64(-2), upper=0),
    case("OneHot", integers(3, 5), np.int64(7), reals(-1, 2), axis=1),
]

POOLS = [
    case("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, emulated=True),
    case("MaxPool", IMAGE, kernel_shape=[13, 9], pads=[6, 4, 6, 4]),
    case("MaxPool", ODD, kernel_shape=[2, 3], strides=[2, 3], ceil_mode=1),
    case("MaxPool", ODD, kernel_shape=[3, 2], dilations=[2, 3], pads=[1, 1, 2, 0]),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], pads=[1, 0, 1, 1], outputs=2),
    case("MaxPool", floats(1, 2, 4, 5, 6), kernel_shape=[2, 3, 2], storage_order=1, outputs=2),
    case("MaxPool", integers(2, 3, 17, dtype=np.int8), kernel_shape=[4], pads=[3, 1]),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 0, 1, 2], strides=[2, 1]),
    case("AveragePool", ODD, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 5], ceil_mode=1,
         count_include_pad=1),
    case("AveragePool", IMAGE, kernel_shape=[9, 11]),
    case("AveragePool", IMAGE, kernel_shape=[7, 7], auto_pad="SAME_UPPER"),
    case("LpPool", IMAGE, kernel_shape=[2, 3], p=3),
    case("LRN", IMAGE, size=5, alpha=0.3),
    case("GlobalAveragePool", floats(2, 24, 31, 17), emulated=True),
    case("GlobalAveragePool", floats(1, 8, 150, 131, mean=1)),
    case("GlobalMaxPool", ODD),
    case("GlobalLpPool", IMAGE, p=3),
]  # fmt: skip


def resize(x, scales=None, sizes=None, roi=None, transform="half_pixel", **attributes):
    scales = None if scales is None else reals(*scales)
    attributes["coordinate_transformation_mode"] = transform
    return case("Resize", x, roi, scales, sizes, **attributes)


SAMPLING = [
    resize(IMAGE, [1, 1, 2, 2], transform="asymmetric", nearest_mode="floor", emulated=True),
    resize(IMAGE, [1, 1, 3, 2]),
    resize(IMAGE, sizes=[2, 16, 17, 22], transform="asymmetric", nearest_mode="floor"),
    resize(ODD, [1, 1, 2, 0.5], transform="asymmetric", nearest_mode="round_prefer_ceil"),
    resize(ODD, sizes=[2, 5, 13, 5], transform="align_corners", nearest_mode="ceil"),
    resize(integers(1, 5, 7, 3, low=0, dtype=np.uint8), [1, 1.5, 2.5, 1]),
    resize(IMAGE, [1, 1, 2, 2], mode="linear", emulated=True),
    resize(IMAGE, sizes=[2, 16, 1, 30], mode="linear", transform="pytorch_half_pixel"),
    resize(ODD, sizes=[2, 5, 20, 6], mode="linear", transform="align_corners"),
    resize(ODD, [1, 1, 1.7, 0.6], mode="linear", transform="half_pixel_symmetric"),
    resize(floats(1, 2, 3, 4, 5), [1, 1, 2, 1.5, 2], mode="linear"),
    resize(IMAGE, sizes=[2, 16, 6, 7], roi=reals(0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1), mode="linear",
           transform="tf_crop_and_resize", extrapolation_value=3.0),
    resize(IMAGE, sizes=[20, 20], axes=[2, 3], mode="linear",
           keep_aspect_ratio_policy="not_larger"),
    resize(IMAGE, sizes=[2, 16, 4, 3], mode="linear", antialias=1),
    resize(IMAGE, sizes=[2, 16, 14, 14], mode="cubic"),
    resize(ODD, [1, 1, 0.6, 0.4], mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5),
    case("Resize", ODD, reals(1, 1, 0.6, 1.5), opset=10),
    case("Upsample", IMAGE, reals(1, 1, 2, 3), mode="linear", opset=9),
    *(
        case("GridSample", IMAGE, floats(2, 5, 7, 2), mode=mode, padding_mode=padding,
             align_corners=corners, opset=20)
        for mode, padding, corners in [
            ("linear", "zeros", 0), ("linear", "reflection", 1), ("nearest", "border", 0),
            ("cubic", "reflection", 0), ("cubic", "border", 1),
        ]
    ),
    case("GridSample", ODD, floats(2, 5, 7, 2), mode="nearest", opset=20),
    case("AffineGrid", floats(2, 2, 3), [2, 3, 5, 7], opset=20),
]  # fmt: skip

ROWS = [
    case("Softmax", floats(2, 16, 4, 37, scale=4), axis=1, emulated=True),
    case("Softmax", IMAGE, axis=2),
    case("Softmax", floats(3, 197, 197, scale=3)),
    case("Softmax", floats(2, 5003, mean=500)),
    case("Softmax", ODD, axis=2, opset=11),
    case("LogSoftmax", floats(1, 301, 3), axis=-1),
    case("Hardmax", IMAGE, axis=1),
    case("Hardmax", ODD, axis=2, opset=11),
    case("LayerNormalization", TOKENS, weights(40), weights(40), outputs=3, emulated=True),
    case("LayerNormalization", floats(2, 5, 7, 13, mean=30), weights(7, 13), axis=2),
    case("RMSNormalization", TOKENS, weights(40), opset=23),
    case("InstanceNormalization", IMAGE, weights(16), weights(16, mean=1)),
    case("InstanceNormalization", floats(1, 8, 150, 131, mean=3), weights(8), weights(8, mean=1)),
    case("GroupNormalization", IMAGE, weights(16), weights(16, mean=1), num_groups=4, opset=21),
    case("LpNormalization", IMAGE, axis=1),
    case("LpNormalization", Fed(np.zeros((2, 9), "f")), p=1),
    case("MeanVarianceNormalization", ODD),
    case("ReduceMean", IMAGE, [2, 3], keepdims=0),
    case("ReduceMean", IMAGE, [1]),
    case("ReduceSum", ODD, [0, 2]),
    case("ReduceSum", floats(3, 0, 5), [1]),
    case("ReduceSum", integers(3, 40001), keepdims=0),
    case("ReduceMax", floats(1, 300, 80), [-1], keepdims=0),
    case("ReduceMin", integers(5, 33, dtype=np.int8), [0]),
    case("ReduceProd", ODD, [1]),
    case("ReduceL1", IMAGE, [3, 1]),
    case("ReduceL2", floats(3, 512, mean=300), [1]),
    case("ReduceSumSquare", ODD),
    case("ReduceLogSum", floats(4, 9, mean=5), [1]),
    case("ReduceLogSumExp", floats(2, 40001, mean=200), [1]),
    case("ArgMax", IMAGE, axis=1, keepdims=0, emulated=True),
    case("ArgMin", integers(3, 1000, dtype=np.int32), axis=1, select_last_index=1),
    case("CumSum", IMAGE, np.int64(2), reverse=1),
    case("CumSum", integers(3, 77), np.int64(-1), exclusive=1),
]

INDEXING = [
    case("Gather", IMAGE, np.int64(-2), axis=1),
    case("Gather", IMAGE, [7, 4, 1], axis=2),
    case("Gather", IMAGE, integers(2, 3, high=9), axis=2, emulated=True),
    case("Gather", weights(10, 24), integers(5, dtype=np.int32)),
    case("Gather", TOKENS, [0, 5, 5, -1], axis=-1),
    case("GatherElements", TOKENS, integers(2, 7, 33), axis=1),
    case("GatherND", IMAGE, integers(2, 3, 2, high=9), batch_dims=1),
    case("Scatter", TOKENS, integers(2, 30, 40), floats(2, 30, 40), axis=1, opset=10),
    *(
        case("ScatterElements", ODD, integers(2, 4, 7, 20), floats(2, 4, 7, 20), axis=3,
             reduction=reduction, emulated=reduction == "none")
        for reduction in ("none", "add", "max")
    ),
    case("ScatterND", IMAGE, [[[0, 3], [1, -1]], [[0, 9], [1, 0]]], floats(2, 2, 9, 11)),
    case("MaxUnpool", ODD, integers(2, 5, 7, 13, low=0, high=3640), kernel_shape=[2, 2],
         strides=[2, 2]),
    case("ScatterND", floats(10, 8), integers(25, 1), floats(25, 8), reduction="mul"),
]  # fmt: skip


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "operator", LAYERS + ELEMENTWISE + VIEWS + POOLS + SAMPLING + ROWS + INDEXING
)
def test_agrees_with_onnx_runtime(operator, device, precision, tmp_path):
    check(operator, device, precision, tmp_path)


@pytest.mark.parametrize(
    "operator", [each for each in POOLS + SAMPLING + ROWS + INDEXING if each.marks]
)
def test_kernels_specialized_to_a_shape_agree(operator, cuda, tmp_path):
    check(operator, cuda, "fp16", tmp_path, effort="normal")


@pytest.mark.parametrize(
    "operator",
    [
        case("Gather", TOKENS, integers(3), axis=1, emulated=True),
        case("GatherElements", TOKENS, integers(2, 3, 40), axis=1),
        case("ScatterND", floats(19, 4), integers(3, 1), floats(3, 4)),
    ],
)
@pytest.mark.parametrize("index", [19, -20, 2**32])
def test_an_index_out_of_range_is_an_error_that_names_the_node(operator, index, device, tmp_path):
    model, feeds, _ = build(operator)
    feeds["input1"] = np.full_like(feeds["input1"], index)
    with pytest.raises(foveal.Error, match=operator[0]):
        run(model, feeds, tmp_path, device=device)


@pytest.mark.parametrize(
    ("op", "attributes"), [("MaxPool", {"kernel_shape": [1, 12]}), ("ReduceMax", {"axes": [3]})]
)
def test_a_maximum_keeps_nan(op, attributes, cuda, tmp_path):
    builder = Builder(13)
    (name,) = builder.node(op, [builder.input(NAN)], **attributes)
    window = 12 if op == "MaxPool" else 13
    want = np.lib.stride_tricks.sliding_window_view(NAN.array, window, axis=3).max(axis=-1)
    got = run(builder.model({name: want}), builder.feeds, tmp_path, device=cuda, precision="fp32")
    assert np.isnan(want).any()
    np.testing.assert_array_equal(got[name], want)


def test_padding_with_the_lowest_float_does_not_overflow_fp16(cuda, tmp_path):
    builder = Builder(13)
    x = builder.as_feature(builder.input(IMAGE), IMAGE.array)
    pads, lowest = builder.input([0, 0, 1, 1] * 2), builder.input(np.finfo("f").min)
    (y,) = builder.node("MaxPool", builder.node("Pad", [x, pads, lowest]), kernel_shape=[3, 3])
    outputs = {builder.as_feature(y, IMAGE.array): IMAGE.array}
    model = builder.model(outputs)
    got = run(model, builder.feeds, tmp_path, device=cuda, precision="fp16")
    assert_agrees(got, reference(model, builder.feeds), "fp16")
