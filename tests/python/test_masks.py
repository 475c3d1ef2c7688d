"""Instance masks."""

import json
import pickle

import cv2
import numpy as np
import pytest
from detector_models import Builder, white, write_recipe
from task_references import (
    assert_mask,
    from_rle,
    inside,
    predictor,
    raw_head,
    smooth_noise,
    unletterboxed,
)

import foveal

PROTOTYPES = smooth_noise(1, 4, 16, 16)
# cx, cy, w, h, two scores and four coefficients.
ROWS = np.float32(
    [
        [32, 32, 80, 80, 0.9, 0, 1, -0.5, 0.3, 0],
        [20.3, 33.6, 21, 17, 0, 0.8, 0, 1, 1, -1],
        [45, 30, 30.5, 9, 0.7, 0, -1, 0, 0.5, 1],
    ]
)
RAW = "base = 'yolov8'\noutput.mask_kind = 'prototypes'"
PLANES = """
conf = 0.25
input = {{ fit = '{fit}', scale = 0.004 }}
output = {{ boxes = 'b', scores = 's', nms = 'none', mask_kind = '{kind}' }}
"""


def segmenter(folder, device="cpu", rows=ROWS, prototypes=PROTOTYPES, **options):
    outputs = {"output0": raw_head(rows, max(len(rows), 84)), "output1": prototypes}
    return predictor(folder, outputs, RAW + "\noutput.layout = 'columns_first'", device, **options)


def assert_masks(result, width, height, rows=ROWS, prototypes=PROTOTYPES):
    assert result.masks.shape == (len(result), height, width)
    assert result.masks.dtype == bool
    for box, score, mask in zip(result.boxes, result.scores, result.masks):
        (row,) = rows[rows[:, 4:6].max(1) == score]
        logits = unletterboxed(np.tensordot(row[6:], prototypes[0], 1), width, height)
        assert_mask(mask, logits, where=inside(box, width, height))


@pytest.mark.emulated
def test_prototype_masks_at_any_size_in_a_padded_batch(tmp_path, device):
    model = segmenter(tmp_path, device, batch=4)
    # The padding ends on a cell's edge, in its middle, and at a quarter.
    sizes = [(64, 48), (200, 138), (67, 131), (9, 7), (1, 1)]
    for result, size in zip(model([white(*size) for size in sizes]), sizes):
        assert len(result) == 3 or size[0] < 10
        assert_masks(result, *size)
    nothing = model(white(30, 20) * 0)
    assert (nothing.masks.shape, nothing.rles) == ((0, 20, 30), [])


def test_prototypes_that_are_far_finer_than_the_picture(tmp_path, device):
    prototypes = smooth_noise(1, 4, 128, 128)
    result = segmenter(tmp_path, device, prototypes=prototypes)(white(40, 40))
    logits = cv2.resize(np.tensordot(ROWS[0, 6:], prototypes[0], 1), (40, 40))
    assert_mask(result.masks[0], logits)


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_prototypes_that_a_convolution_leaves_in_fp16(tmp_path, cuda, effort):
    """Their channels lie side by side, and are loaded several at a time."""
    random = np.random.default_rng(0)
    graph = Builder()
    weights = random.normal(size=(16, 3, 1, 1)).astype("f")
    prototypes = graph.Conv("images", weights, -weights.sum((1, 2, 3)) / 2, strides=[4, 4])
    rows = np.column_stack([ROWS[:, :6], random.normal(size=(3, 16))])
    model = graph.save(tmp_path / "m.onnx", {"output0": raw_head(rows), "output1": prototypes})
    picture = np.uint8(np.clip(smooth_noise(3, 90, 130).transpose(1, 2, 0) * 90 + 128, 0, 255))
    found, wanted = (
        foveal.Predictor(model, recipe=write_recipe(tmp_path, RAW), device=each, effort=effort)(
            picture
        )
        for each in (cuda, "cpu")
    )
    assert len(found) == len(wanted) > 1
    assert (found.masks ^ wanted.masks).sum() < 0.01 * wanted.masks.sum()


def test_a_detection_with_an_empty_mask_is_dropped(tmp_path):
    rows = ROWS.copy()
    rows[1, 6:] = 0
    result = segmenter(tmp_path, rows=rows)(white())
    np.testing.assert_array_equal(result.scores, ROWS[[0, 2], 4])
    assert_masks(result, 64, 64)


def many_masks(count):
    rows = np.tile(ROWS[0], (count, 1))
    rows[:, 4] = np.linspace(0.9, 0.3, count)
    rows[:, 6:] = np.random.default_rng(0).normal(size=(count, 4))
    return rows


def test_more_masks_than_there_was_room_for(tmp_path, device):
    rows = many_masks(70)
    model = segmenter(tmp_path, device, rows, iou=1)
    for side in (32, 400, 32, 400):
        result = model(white(side, side))
        assert len(result) == 70
        assert_masks(result[::23], side, side, rows)


def test_300_large_masks_of_a_4k_picture(tmp_path, cuda, request):
    if request.config.getoption("--emulate"):
        pytest.skip("too large for the emulator")
    rows = many_masks(300)
    result = segmenter(tmp_path, cuda, rows, iou=1)(white(3840, 2160))
    assert len(result) == 300
    assert_masks(result[::37], 3840, 2160, rows)


@pytest.mark.emulated
def test_a_plane_for_each_row_is_not_cut_to_its_box(tmp_path, device):
    planes = smooth_noise(1, 3, 16, 16) - 1.2
    planes[0, 2] = -1
    outputs = {"b": np.float32([[[1, 2, 9, 9]] * 3]), "s": np.float32([[0.5, 0.9, 0.7]])}
    recipe = PLANES.format(fit="letterbox", kind="picture")
    result = predictor(tmp_path, outputs | {"m": planes}, recipe, device)(white(150, 99))
    assert [mask.any() for mask in result.masks] == [True, False, True]
    for mask, row in zip(result.masks, [1, 2, 0]):
        assert_mask(mask, unletterboxed(planes[0, row], 150, 99))


def test_a_small_plane_is_pasted_into_its_box(tmp_path, device):
    boxes = np.float32([[4.3, 10.6, 40.2, 33], [50, -8, 70, 30], [9, 9, 9, 20]])
    planes = 1 / (1 + np.exp(-2 * smooth_noise(3, 1, 7, 7)))
    graph = Builder()
    outputs = {"b": boxes, "s": np.float32([0.9, 0.8, 0.7]), "m": planes}
    model = graph.save(tmp_path / "m.onnx", outputs)
    recipe = write_recipe(tmp_path, PLANES.format(fit="stretch", kind="box"))
    options = {"device": device, "precision": "fp32", "effort": "quick"}
    result = foveal.Predictor(model, recipe=recipe, **options)(white(128, 96))
    assert result.boxes[1].tolist() == [100, 0, 128, 45]
    assert not result.masks[2].any()
    for mask, box, plane in zip(result.masks[:2], boxes * [2, 1.5, 2, 1.5], planes[:, 0]):
        # Linear interpolation along each axis, with zeros around the plane.
        weights = [
            np.maximum(1 - np.abs((place - low) / (high - low) * 7 - 0.5 - np.arange(7)), 0)
            for place, low, high in (
                (np.arange(96)[:, None] + 0.5, box[1], box[3]),
                (np.arange(128)[:, None] + 0.5, box[0], box[2]),
            )
        ]
        assert mask.any()
        assert_mask(mask, weights[0] @ plane @ weights[1].T, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_run_lengths_and_polygons_of_ragged_masks(tmp_path, seed):
    """With a height of 64, runs go on from a column's foot to the next one's top."""
    random = np.random.default_rng(seed)
    planes = smooth_noise(1, 6, 64, 64, seed=seed) + random.normal(0, 0.1 * seed, (64, 64))
    planes[0, :2] = np.reshape([1, -1], (2, 1, 1))
    outputs = {"b": np.float32([[[1, 2, 9, 9]] * 6]), "s": np.full((1, 6), 0.5, "f")}
    recipe = PLANES.format(fit="stretch", kind="picture")
    result = predictor(tmp_path, outputs | {"m": planes.astype("f")}, recipe)(white())
    lines = json.loads(foveal.to_json(result))["detections"]
    for mask, rle, line, polygon in zip(result.masks, result.rles, lines, result.polygons):
        assert line["mask"] == rle
        np.testing.assert_array_equal(from_rle(rle), mask)
        contours, _ = cv2.findContours(np.uint8(mask), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if len(contours) == 1:
            np.testing.assert_array_equal(polygon, contours[0][:, 0])
        turns = {tuple(point) for contour in contours for point in contour[:, 0]}
        assert set(map(tuple, polygon)) == turns
        area = sum(cv2.contourArea(contour) for contour in contours)
        assert len(contours) > 2 or area == (cv2.contourArea(polygon) if contours else 0)


def test_masks_follow_their_rows_and_survive_pickling(tmp_path):
    result = segmenter(tmp_path)(white(90, 70))
    assert result.masks is result.masks
    for other in (result[[2, 0]], pickle.loads(pickle.dumps(result[[2, 0]]))):
        np.testing.assert_array_equal(other.masks, result.masks[[2, 0]])
    with pytest.raises(foveal.InvalidInput, match="image of 90x70, not 64x64"):
        foveal.draw(white(), result)


def test_an_engine_file_and_a_detector_keep_the_masks(tmp_path, device):
    model = segmenter(tmp_path, device)
    model.engine.save(tmp_path / "m.foveal")
    detector = foveal.Detector(tmp_path / "m.foveal", device=device)
    found, _, boxes = detector.detect_on_device(white())
    assert tuple(boxes.shape) == (3, 4)
    np.testing.assert_array_equal(found.masks, model(white()).masks)


def test_a_nan_in_the_prototypes_is_an_error(tmp_path, device):
    prototypes = PROTOTYPES.copy()
    prototypes[0, 1, 8, 8] = np.nan
    with pytest.raises(foveal.NumericError, match="NaN"):
        segmenter(tmp_path, device, prototypes=prototypes)(white())


def test_the_corpus_model_in_each_format(corpus, cli, tmp_path):
    model = corpus / "models/segment/yolov8n_seg_int8.onnx"
    photo = corpus / "images/coco/000000000785.jpg"
    for name in ("coco", "yolo"):
        flags = "-o", tmp_path, "--format", name, "--device", "cpu", "--draw"
        done = cli("detect", model, photo, *flags)
        assert done.returncode == 0, done.stderr
    person, skis = json.loads((tmp_path / "detections.json").read_text())
    masks = [from_rle(each["segmentation"]) for each in (person, skis)]
    # What Ultralytics finds with retina_masks=True.
    np.testing.assert_allclose([mask.sum() for mask in masks], [31065, 7748], rtol=0.02)

    first = (tmp_path / "labels/000000000785.txt").read_text().splitlines()[0].split()
    points = np.int32((np.float32(first[1:]).reshape(-1, 2) * [640, 425]).round())
    filled = cv2.fillPoly(np.zeros((425, 640), np.uint8), [points], 1) > 0
    assert first[0] == "0"
    assert (filled & masks[0]).sum() / (filled | masks[0]).sum() > 0.97
    change = np.abs(cv2.imread(str(tmp_path / photo.name)) - np.int32(cv2.imread(str(photo))))
    assert np.median(change[masks[0]]) > 5 * np.median(change[~masks[0]]) + 5
