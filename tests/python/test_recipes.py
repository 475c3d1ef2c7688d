"""Each built-in recipe, chosen by itself, on a head whose answer is worked out by hand."""

import numpy as np
import pytest
from detector_models import Builder, assert_found, detector, head_model, white, yolov8_head

import foveal

NAMES = {0: "ant", 1: "bee", 2: "cat"}


def rows(count, *first):
    head = np.zeros((1, count, len(first[0])), np.float32)
    head[0, : len(first)] = first
    return head


def check(model, device, recipe, *want, size=(128, 64), **options):
    """On a 64x64 canvas, the default picture is halved, and a letterbox puts it 16 from the top."""
    __tracebackhide__ = True
    found = detector(model, device, **options)
    assert found.recipe == recipe
    assert_found(found(white(*size)), *want)


@pytest.mark.emulated
def test_yolov8_gives_a_box_its_best_class_only(tmp_path, device):
    head = yolov8_head([[20, 30, 10, 8, 0, 0.9, 0.6], [21, 30, 10, 8, 0, 0.8, 0]])
    check(head_model(tmp_path / "m.onnx", head), device, "yolov8", [30, 20, 50, 36, 0.9, 1])


def test_yolov8_with_rows_first(tmp_path, device):
    model = head_model(tmp_path / "m.onnx", rows(84, [20, 30, 10, 8, 0, 0.9, 0]), names=NAMES)
    check(model, device, "yolov8", [30, 20, 50, 36, 0.9, 1])


@pytest.mark.parametrize("classes", [1, 3])
def test_yolov5_multiplies_by_objectness_and_clips(tmp_path, device, classes):
    rest = [0] * (classes - 1)
    head = rows(252, [60, 20, 20, 20, 0.5, *rest, 0.8], [9, 30, 4, 4, 0.4, *rest, 0.6])
    check(
        head_model(tmp_path / "m.onnx", head), device, "yolov5", [100, 0, 128, 28, 0.4, len(rest)]
    )


def test_yolox_decodes_its_grid(tmp_path, device):
    head = np.zeros((1, 84, 7), np.float32)
    head[0, 8 + 2] = [0.5, 0.5, np.log(2), 0, 1, 0.9, 0]
    head[0, 64 + 4 + 3] = [0, 0, 0, 0, 0.8, 0, 1]
    want = [24, 16, 56, 32, 0.9, 0], [80, 16, 112, 48, 0.8, 1]
    check(head_model(tmp_path / "m.onnx", head), device, "yolox", *want)


def test_yolox_that_decodes_itself(tmp_path, device):
    model = Builder()
    size = model.Exp(model.gated(rows(84, np.log([2, 2, 1, 1]))))
    parts = model.Mul(size, np.float32(8)), model.gated(rows(84, [1, 0, 0.7]))
    path = model.save(tmp_path / "m.onnx", {"output": model.Concat(*parts, axis=2)})
    check(path, device, "yolox-decoded", [24, 24, 40, 40, 0.7, 1])


@pytest.mark.parametrize("metadata", [{"end2end": True}, {"args": {"nms": True}}, {"names": NAMES}])
def test_end_to_end_suppresses_nothing(tmp_path, device, metadata):
    head = rows(300, [10, 20, 30, 40, 0.5, 2], [10, 20, 30, 40, 0.7, 2])
    want = [20, 8, 60, 48, 0.7, 2], [20, 8, 60, 48, 0.5, 2]
    check(head_model(tmp_path / "m.onnx", head, **metadata), device, "end-to-end", *want)


@pytest.mark.parametrize(
    ("recipe", "tail"), [("rt-detr", [0.1, 0.2, 0.9]), ("rt-detr-end-to-end", [0.9, 2])]
)
def test_ultralytics_rt_detr(tmp_path, device, recipe, tail):
    head = rows(300, [0.5, 0.25, 0.25, 0.5, *tail])
    model = head_model(tmp_path / "m.onnx", head, names=NAMES, description="rtdetr-l model")
    check(model, device, recipe, [48, 0, 80, 32, 0.9, 2])


def test_rt_detr_logits_give_a_box_several_classes(tmp_path, device):
    logits = rows(300, [np.log(3) + 9, 0, np.log(4) + 9]) - 9
    head = {"logits": logits, "pred_boxes": rows(300, [0.5, 0.25, 0.25, 0.5])}
    want = [48, 0, 80, 32, 0.8, 2], [48, 0, 80, 32, 0.75, 0]
    check(head_model(tmp_path / "m.onnx", head), device, "rt-detr-logits", *want)


def test_rt_detr_deploy_is_given_its_size(tmp_path, device):
    model = Builder((1, 3, 32, 64))
    size = model.cast(model.input("orig_target_sizes", (1, 2), np.int64), np.float32)
    scale = model.Concat(size, size, axis=1)
    boxes = model.Mul(model.gated(rows(9, [0.25, 0.5, 0.5, 1])), scale)
    outputs = {"labels": np.full((1, 9), 5), "boxes": boxes, "scores": rows(9, [0.6])[..., 0]}
    path = model.save(tmp_path / "m.onnx", outputs)
    check(path, device, "rt-detr-deploy", [32, 32, 64, 64, 0.6, 5])


@pytest.mark.parametrize("mask", [None, (1, 8, 8), (1, "h", "w")])
def test_detr_leaves_out_its_last_class(tmp_path, device, mask):
    model = Builder((1, 3, "h", "w") if mask else (1, 3, 64, 64))
    # Four columns of logits look like boxes, but for their name.
    logits = model.gated(rows(100, np.log([1, 12, 1, 2]), np.log([4, 1, 1, 14])))
    if mask:
        ones = model.cast(model.input("pixel_mask", mask, np.int64), np.float32)
        logits = model.Mul(logits, model.ReduceMin(ones))
    outputs = {"logits": logits, "pred_boxes": rows(100, [0.5, 0.25, 0.25, 0.5])}
    shapes = {"shapes": {"images": [(1, 3, 8, 8), (1, 3, 64, 64), (1, 3, 96, 96)]}} if mask else {}
    if mask and mask[1] == "h":
        shapes["shapes"]["pixel_mask"] = [(1, 8, 8), (1, 64, 64), (1, 96, 96)]
    path = model.save(tmp_path / "m.onnx", outputs)
    check(path, device, "detr", [48, 0, 80, 32, 0.75, 1], **shapes)


def test_boxes_and_scores(tmp_path, device):
    head = {"b": rows(50, [10, 20, 30, 40], [11, 20, 30, 40]), "s": rows(50, [0, 0.5], [0, 0.6])}
    check(head_model(tmp_path / "m.onnx", head), device, "boxes-scores", [22, 8, 60, 48, 0.6, 1])


def test_a_graph_that_ends_in_efficient_nms(tmp_path, device, cli):
    head = yolov8_head([[20, 30, 10, 8, 0, 0.9, 0.6], [21, 30, 10, 8, 0, 0.8, 0]])
    raw = head_model(tmp_path / "raw.onnx", head, names=NAMES)
    for flags in ([], ["--standard"]):
        done = cli("add-nms", raw, "-o", tmp_path / "nms.onnx", *flags)
        assert done.returncode == 0, done.stderr
        want = [30, 20, 50, 36, 0.9, 1], [30, 20, 50, 36, 0.6, 2]
        check(tmp_path / "nms.onnx", device, "efficient-nms", *want)


def test_yolov7_with_nms_in_its_graph(tmp_path, device):
    model = head_model(tmp_path / "m.onnx", np.float32([[0, 10, 20, 30, 40, 7, 0.5]]))
    found = detector(model, device, recipe="yolov7-nms")
    assert_found(found(white(128, 64)), [20, 8, 60, 48, 0.5, 7])


def canvas_reporter(path, normalizes):
    """Finds one box that covers the whole canvas, if the picture is bright, with label 3."""
    model = Builder((3, "height", "width"))
    pixels = model.Sub("images", np.float32(0)) if normalizes else "images"
    bright = model.Greater(
        model.ReduceMax(pixels, axes=[1, 2], keepdims=0), np.float32([0.9, 999, 999])
    )
    chosen = model.Reshape(model.NonZero(bright), np.int64([-1]))
    size = model.cast(model.Gather(model.Shape("images"), np.int64([[0, 0, 2, 1]])), np.float32)
    table = {"boxes": model.Mul(size, np.float32([0, 0, 1, 1])), "labels": np.int64([3])}
    table["scores"] = np.float32([0.95])
    return model.save(path, {name: model.Gather(value, chosen) for name, value in table.items()})


@pytest.mark.parametrize(
    ("size", "canvas", "ratio"),
    [
        ((640, 480), (1088, 800), 800 / 480),
        ((427, 640), (800, 1216), 800 / 427),
        ((1920, 1080), (1440, 800), 800 / 1080),
    ],
)
def test_faster_rcnn_follows_the_picture(tmp_path, device, size, canvas, ratio):
    model = canvas_reporter(tmp_path / "m.onnx", normalizes=False)
    check(model, device, "faster-rcnn", [0, 0, *np.divide(canvas, ratio), 0.95, 2], size=size)


def test_faster_rcnn_is_scaled_to_fit_its_profile(tmp_path, device):
    shapes = {"images": [(3, 1, 1), (3, 96, 96), (3, 96, 170)]}
    found = detector(canvas_reporter(tmp_path / "m.onnx", normalizes=False), device, shapes=shapes)
    portrait, nothing, wide = found([white(480, 640), white() * 0, white(1920, 1080)])
    assert_found(portrait, [0, 0, 96 * 640 / 96, 640, 0.95, 2])
    assert_found(nothing)
    assert_found(wide, [0, 0, 1920, 96 * 1920 / 160, 0.95, 2])


def test_torchvision_gets_the_picture_as_it_is(tmp_path, device):
    model = canvas_reporter(tmp_path / "m.onnx", normalizes=True)
    check(model, device, "torchvision", [0, 0, 75, 130, 0.95, 3], size=(75, 130))


@pytest.mark.parametrize(
    ("extra", "prototypes", "metadata"),
    [
        (32, True, {}),
        (32, True, {"task": "segment", "names": NAMES}),
        (51, False, {"task": "pose", "names": NAMES}),
    ],
)
def test_segment_and_pose_heads_give_their_boxes(tmp_path, device, extra, prototypes, metadata):
    head = {"output0": yolov8_head([[20, 30, 10, 8, 0, 0.9, 0] + [7] * extra], 3 + extra)}
    if prototypes:
        head["output1"] = np.ones((1, 32, 16, 16), np.float32)
    model = head_model(tmp_path / "m.onnx", head, **metadata)
    check(model, device, "yolov8", [30, 20, 50, 36, 0.9, 1])


@pytest.mark.parametrize(
    ("shape", "metadata", "message"),
    [
        ((1, 1000), {}, r"\[1,1000\] are not those of any detector"),
        ((1, 300, 6), {}, "several recipes.*end-to-end, rt-detr-end-to-end, rt-detr$"),
        ((1, 9, 84), {"names": NAMES}, "metadata has 3 names, but the model has 5 classes"),
        ((1, 7, 84), {"names": "{0: 'ant"}, 'metadata "names": expected a closing quote'),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, shape, metadata, message):
    model = head_model(tmp_path / "m.onnx", np.zeros(shape, np.float32), **metadata)
    with pytest.raises(foveal.Error, match=f"m.onnx: .*{message}"):
        detector(model)


def test_extra_columns_without_metadata_are_refused(tmp_path):
    model = Builder()
    box, scores, angle = (model.gated(np.ones((1, n, 84), np.float32)) for n in (4, 3, 1))
    head = model.Concat(box, model.Sigmoid(scores), angle, axis=1)
    with pytest.raises(foveal.InvalidInput, match="column 7 .* is not a box, a score"):
        detector(model.save(tmp_path / "m.onnx", {"output0": head}))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("detr", "does not fit the outputs"),
        ("yolox", "grid has 84"),
        ("yolo9000", "yolov5, .*yolov8"),
    ],
)
def test_a_wrong_recipe_is_refused(tmp_path, recipe, message):
    model = head_model(tmp_path / "m.onnx", np.zeros((1, 252, 8), np.float32))
    with pytest.raises(foveal.InvalidInput, match=message):
        detector(model, recipe=recipe)(white())
