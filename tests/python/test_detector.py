"""The Detector: thresholds, batches, sizes and failures."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from detector_models import (
    Builder,
    assert_found,
    detector,
    head_model,
    white,
    write_recipe,
    yolov8_head,
)
from nms_reference import from_centre, greedy, random_boxes

import foveal

ONE_BOX = yolov8_head([[32, 32, 16, 16, 0, 0.9, 0]])


@pytest.mark.parametrize(
    ("rows", "classes", "dtype", "rows_first", "options"),
    [
        (252, 80, np.float32, False, {"conf": 0.5}),
        (252, 80, np.float32, True, {"conf": 0.5, "max_det": 5}),
        (85, 5, np.float16, True, {"conf": 0.1, "iou": 0.1}),
        (2100, 2, np.float16, False, {"conf": 0.001, "max_det": 900}),
        (34000, 1, np.float32, False, {"conf": 0.001, "iou": 0.05, "max_det": 2000}),
    ],
)
def test_nms_agrees_with_numpy(tmp_path, device, rows, classes, dtype, rows_first, options):
    rng = np.random.default_rng(rows)
    head = np.concatenate([random_boxes(rng, (rows,), 64, 30), rng.random((rows, classes))], 1)
    head = head.astype(dtype)
    model = head_model(tmp_path / "m.onnx", (head if rows_first else head.T.copy())[None])
    result = detector(model, device, recipe="yolov8", **options)(white())

    head = np.float32(head)
    head = head[head[:, 4:].max(1) > np.float32(options["conf"])]
    boxes, scores, kinds = from_centre(head[:, :4]), head[:, 4:].max(1), head[:, 4:].argmax(1)
    kept = greedy(boxes, scores, kinds, options.get("iou", 0.7), options.get("max_det", 300), 30000)
    np.testing.assert_array_equal(result.scores, scores[kept])
    np.testing.assert_array_equal(result.classes, kinds[kept])
    np.testing.assert_array_equal(result.boxes, boxes[kept].clip(0, 64))


@pytest.mark.parametrize(
    ("keys", "scores"),
    [
        ("", [0.9, 0.8, 0.7]),
        ("conf_inclusive = true", [0.9, 0.8, 0.7, 0.5]),
        ("iou_inclusive = true", [0.9, 0.7]),
        ("nms = 'plus_one'", [0.9, 0.7]),
        ("class_agnostic = true", [0.9, 0.8]),
        ("multi_label = true", [0.9, 0.8, 0.7, 0.6]),
        ("background = 'first'", [0.7, 0.6]),
        ("max_candidates = 2", [0.9, 0.8]),
    ],
)
def test_the_rules_of_a_recipe(tmp_path, device, keys, scores):
    # The second box is exactly half of the first, and the third is the first again.
    rows = [[8, 8, 8, 8, 0.9, 0, 0.6], [8, 6, 8, 4, 0.8, 0, 0], [8, 8, 8, 8, 0, 0.7, 0]]
    model = head_model(tmp_path / "m.onnx", yolov8_head([*rows, [40, 40, 4, 4, 0.5, 0, 0]]))
    recipe = write_recipe(tmp_path, f"base = 'yolov8'\nconf = 0.5\niou = 0.5\n[output]\n{keys}")
    np.testing.assert_allclose(detector(model, device, recipe=recipe)(white()).scores, scores)


@pytest.mark.parametrize(("batch", "options"), [(4, {}), (1, {}), ("n", {"max_batch": 4})])
def test_each_image_of_a_batch_gets_its_own_result(tmp_path, device, batch, options):
    found = detector(
        head_model(tmp_path / "m.onnx", ONE_BOX, (batch, 3, 64, 64)), device, **options
    )
    for count in (0, 1, 3, 4, 5, 9, 1):
        sides = [16 * (index + 1) for index in range(count)]
        results = found([white(side, side) * (index % 2 == 0) for index, side in enumerate(sides)])
        assert len(results) == count
        for side, result in zip(sides[::2], results[::2], strict=True):
            assert_found(result, [*np.multiply([3, 3, 5, 5], side / 8), 0.9, 1])
        assert all(len(result) == 0 for result in results[1::2])


def test_letterbox_rounding(tmp_path, device):
    head = np.float32([[[0, 373, 1280, 374, 0.9, 0]]])
    model = head_model(tmp_path / "m.onnx", head, (1, 3, 1280, 1280), end2end=True)
    assert_found(detector(model, device)(white(3775, 1571)), [0, 0, 3775, 3775 / 1280, 0.9, 0])


@pytest.mark.parametrize(
    ("metadata", "keys", "canvas"),
    [
        ({}, "", (640, 640)),
        ({"imgsz": [96, 160]}, "", (160, 96)),
        ({"imgsz": [96, 160]}, "size = [50, 100]", (128, 64)),
        ({}, "fit = 'original'", (320, 320)),
    ],
)
def test_the_size_of_a_model_that_leaves_it_open(tmp_path, device, metadata, keys, canvas):
    model = Builder((1, 3, "height", "width"))
    size = model.Gather(model.Shape("images"), np.int64([[[0, 0, 0, 0, 0, 3], [0, 0, 0, 0, 0, 2]]]))
    head = model.Mul(model.cast(size, np.float32), model.gated(np.ones((1, 2, 6), np.float32)))
    path = model.save(tmp_path / "m.onnx", {"output0": head}, **metadata)
    recipe = write_recipe(tmp_path, f"base = 'end-to-end'\n[input]\n{keys}")
    assert tuple(detector(path, device, recipe=recipe)(white(300, 300)).classes) == canvas


@pytest.mark.parametrize("column", [0, 4, 5], ids=["box", "other score", "best score"])
def test_nan_never_passes_as_nothing_found(tmp_path, device, column):
    head = ONE_BOX.copy()
    head[0, column, 0] = np.nan
    with pytest.raises(foveal.NumericError):
        detector(head_model(tmp_path / "m.onnx", head), device)(white())


def test_boxes_can_stay_on_the_device(tmp_path, device):
    head = yolov8_head([[32, 32, 16, 16, 0, 0.9, 0], [8, 8, 4, 4, 0.5, 0, 0]])
    found = detector(head_model(tmp_path / "m.onnx", head), device)
    result, image, boxes = found.detect_on_device(white())
    assert_found(result, [24, 24, 40, 40, 0.9, 1], [6, 6, 10, 10, 0.5, 0])
    np.testing.assert_array_equal(foveal.copy_to(boxes, "cpu"), result.boxes)
    np.testing.assert_array_equal(found(image).boxes, result.boxes)


def test_threads_share_a_detector(tmp_path, device):
    found = detector(head_model(tmp_path / "m.onnx", ONE_BOX), device)
    sides = [8 * (index % 9 + 1) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda side: found(white(side, side)), sides))
    for side, result in zip(sides, results, strict=True):
        assert_found(result, [*np.multiply([3, 3, 5, 5], side / 8), 0.9, 1])


@pytest.mark.parametrize("option", [{"conf": 25}, {"iou": float("nan")}, {"max_det": 0}])
def test_bad_thresholds_are_refused(tmp_path, option):
    with pytest.raises(foveal.InvalidInput, match=f"{next(iter(option))} is .*expected"):
        detector(head_model(tmp_path / "m.onnx", ONE_BOX), **option)
