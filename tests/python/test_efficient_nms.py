"""EfficientNMS_TRT, as a node and alone, against NumPy."""

import nms_reference
import numpy as np
import onnx
import pytest
from nms_reference import from_centre, random_boxes
from onnx import TensorProto, helper

import foveal

OUTPUTS = ["num_det", "detection_boxes", "detection_scores", "detection_classes"]


def run(device, *arrays, **options):
    results = foveal.efficient_nms(*(foveal.copy_to(a, device) for a in arrays), **options)
    return [np.asarray(r) if device == "cpu" else r.numpy() for r in results]


def assert_equal(got, want, rtol=0):
    __tracebackhide__ = True
    for name, own, other in zip(OUTPUTS, got, want, strict=True):
        np.testing.assert_allclose(own, other.astype(own.dtype), rtol, rtol * 10, err_msg=name)


def check(device, *arrays, rtol=0, **options):
    __tracebackhide__ = True
    want = nms_reference.efficient_nms(*arrays, **options)
    assert want[0].max() > 0
    got = run(device, *arrays, **options)
    assert [array.dtype for array in got] == [np.int32, *[arrays[0].dtype] * 2, np.int32]
    assert_equal(got, want, rtol)


def scene(images=2, rows=70, classes=8, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    boxes = from_centre(random_boxes(rng, (images, rows)))
    return boxes.astype(dtype), (rng.random((images, rows, classes)) ** 6).astype(dtype)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_defaults(device, dtype):
    check(device, *scene(dtype=dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"score_threshold": 0.1, "iou_threshold": 0.2, "max_output_boxes": 7},
        {"background_class": 0},
        {"background_class": 5, "score_threshold": 0.0},
        {"class_agnostic": True, "iou_threshold": 0.1},
        {"box_coding": 1},
    ],
    ids=str,
)
def test_attributes(device, options):
    check(device, *scene(), **options)


def test_logits(device):
    boxes, scores = scene()
    check(device, boxes, scores * 12 - 4, score_activation=True, score_threshold=0.3, rtol=1e-6)


@pytest.mark.parametrize("classes", [1, 3, 91, 300])
def test_box_and_score_shapes(device, classes):
    boxes, scores = scene(rows=41, classes=classes)
    check(device, boxes[:, :, None], scores[..., None])
    check(device, from_centre(random_boxes(np.random.default_rng(1), scores.shape)), scores)


@pytest.mark.parametrize("coding", [0, 1])
@pytest.mark.parametrize("shared", [False, True])
def test_anchors(device, coding, shared):
    rng = np.random.default_rng(2)
    deltas = rng.normal(0, 0.3, (2, 70, 4)).astype(np.float32)
    anchors = random_boxes(rng, (1 if shared else 2, 70))
    check(device, deltas, scene()[1], anchors, box_coding=coding, rtol=1e-5)


def test_corners_in_any_order_leave_as_they_came(device):
    boxes, scores = scene()
    boxes[:, ::2] = boxes[:, ::2][..., [2, 1, 0, 3]]
    check(device, boxes, scores, iou_threshold=0.2)


def test_both_thresholds_include_their_value(device):
    boxes = np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [9, 9, 10, 10]]])
    count, kept, _, _ = run(device, boxes, np.float32([[[0.9], [0.8], [0.5]]]))
    assert count.tolist() == [[2]]
    np.testing.assert_array_equal(kept[0, :2], boxes[0, [0, 2]])


def test_one_box_gives_two_classes(device):
    count, _, scores, classes = run(
        device, np.float32([[[0, 0, 9, 9]]]), np.float32([[[0.6, 0.9]]])
    )
    assert (count.item(), classes[0, :2].tolist()) == (2, [1, 0])
    np.testing.assert_allclose(scores[0, :3], [0.9, 0.6, 0])


def test_areas_past_float16(device):
    boxes = np.float16([[[0, 0, 400, 400], [2, 2, 402, 402]]])
    assert run(device, boxes, np.float16([[[0.9], [0.8]]]))[0].item() == 1


def test_a_chain_of_overlaps_keeps_every_other_box(device):
    boxes = np.float32([[[x, 0, x + 4, 4] for x in range(90)]])
    check(device, boxes, np.linspace(1, 0.6, 90, dtype=np.float32).reshape(1, -1, 1))


@pytest.mark.emulated
def test_ties_go_to_the_lower_index(device):
    boxes, scores = scene(1, 330, 4)
    check(device, boxes, np.full_like(scores, 0.75), max_output_boxes=1000)


def test_only_the_best_5000_enter(device):
    boxes, scores = scene(1, 900, 8, np.float16)
    check(device, boxes, scores**0.2, score_threshold=0.001, max_output_boxes=6000)


@pytest.mark.parametrize("threshold", [0.25, 0.001])
def test_a_full_size_head(device, threshold):
    rng = np.random.default_rng(3)
    boxes = from_centre(random_boxes(rng, (2, 8400), 640, 200)).astype(np.float16)
    scores = np.minimum(3e-5 / (rng.random((2, 8400, 80)) + 3e-5), 1) ** 0.6
    check(device, boxes, scores.astype(np.float16), score_threshold=threshold)


@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 0, 3), (0, 5, 3)])
def test_nothing_to_keep(device, shape):
    got = run(device, np.ones((*shape[:2], 4), np.float32), np.zeros(shape, np.float32))
    assert [a.shape[1:] for a in got] == [(1,), (100, 4), (100,), (100,)]
    assert all(len(a) == shape[0] and not a.any() for a in got)


@pytest.mark.parametrize("where", ["score", "box"])
def test_nan_is_reported(device, where):
    boxes, scores = scene()
    scores[1, 33, 2] = 1
    (scores if where == "score" else boxes)[1, 33, 2] = np.nan
    with pytest.raises(foveal.NumericError):
        run(device, boxes, scores)
    check(device, *scene())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"iou_threshold": 0}, "iou_threshold is 0"),
        ({"score_threshold": -1}, "score_threshold is -1"),
        ({"max_output_boxes": 0}, "max_output_boxes is 0"),
        ({"box_coding": 2}, "box_coding is 2"),
        ({"boxes": np.zeros((2, 69, 4), np.float32)}, r"\[2,69,4\].*\[2,70,8\]"),
        ({"boxes": np.zeros((2, 70, 4), np.float16)}, "all float32 or all float16"),
        ({"anchors": np.zeros((3, 70, 4), np.float32)}, r"anchors are \[3,70,4\]"),
    ],
)
def test_bad_input_is_refused(change, message):
    boxes, scores = scene()
    with pytest.raises(foveal.InvalidInput, match=message):
        foveal.efficient_nms(**{"boxes": boxes, "scores": scores, **change})


@pytest.mark.parametrize("domain", ["TRT", "trt.plugins", ""])
@pytest.mark.parametrize("as_lists", [False, True])
def test_every_spelling_of_the_node_agrees(tmp_path, device, domain, as_lists):
    ints = {"max_output_boxes": 20, "background_class": -1, "score_activation": 0, "box_coding": 0}
    floats = {"score_threshold": 0.3, "iou_threshold": 0.4}
    spelled = {k: [v] for k, v in ints.items()} if as_lists else {**ints, "class_agnostic": 0}
    node = helper.make_node(
        "EfficientNMS_TRT",
        ["boxes", "scores"],
        OUTPUTS,
        domain=domain,
        plugin_version="1",
        **spelled,
        **floats,
    )
    real, whole, info = TensorProto.FLOAT, TensorProto.INT32, helper.make_tensor_value_info
    inputs = [info("boxes", real, ["B", 70, 4]), info("scores", real, ["B", 70, 8])]
    outputs = [info(n, t, None) for n, t in zip(OUTPUTS, [whole, real, real, whole], strict=True)]
    graph = helper.make_graph([node], "nms", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, tmp_path / "nms.onnx")

    boxes, scores = scene(images=3)
    engine = foveal.Engine(tmp_path / "nms.onnx", device=device, effort="quick")
    got = engine.run({"boxes": boxes, "scores": scores})
    want = nms_reference.efficient_nms(boxes, scores, **ints, **floats)
    assert_equal([got[name] for name in OUTPUTS], want)
