"""Trained detectors on real photos, with no recipe given."""

import numpy as np
import pytest
from agreement import assert_same_detections
from coco_map import EXPECTED_MAP50, as_rows, least_map50, map50
from detector_models import detector

import foveal

RECIPES = {
    "yolox_nano": "yolox",
    "yolov5n_fp16": "yolov5",
    "yolov8n_int8": "yolov8",
    "yolo26n_e2e_int8": "end-to-end",
}


@pytest.fixture(scope="module")
def photos(corpus):
    paths = sorted((corpus / "images/coco").glob("*.jpg"))
    return {path.name: foveal.read_image(path) for path in paths}


@pytest.mark.parametrize("name", EXPECTED_MAP50)
def test_map50(corpus, photos, device, name):
    model = corpus / f"models/detect/{name}.onnx"
    found = detector(model, device, "fp16", conf=0.01, iou=0.45, max_det=100, strict=True)
    assert found.recipe == RECIPES[name]
    results = dict(zip(photos, map(as_rows, found(list(photos.values()))), strict=True))
    score = map50(results, corpus / "images/coco/instances.json")
    print(f"{name} on {device}: mAP50 {score:.4f}")
    assert score >= least_map50(name, device)


NEAR_TIE = pytest.mark.xfail(
    reason="NMS keeps the other of two tied boxes; see docs/verify.md", raises=AssertionError
)


@pytest.mark.parametrize("name", [pytest.param("yolox_nano", marks=NEAR_TIE), "yolov5n_fp16"])
def test_fp16_finds_what_the_cpu_finds(corpus, photos, cuda, name):
    model, images = corpus / f"models/detect/{name}.onnx", list(photos.values())[:8]
    results = (detector(model, device, "fp16", conf=0.25)(images) for device in (cuda, "cpu"))
    for got, want in zip(*results, strict=True):
        assert_same_detections(got, want, 0.25)


def test_fastestdet(corpus, photos, device):
    found = detector(corpus / "models/detect/fastestdet.onnx", device)
    result = found(photos["000000000785.jpg"])
    assert (found.recipe, result.classes[0]) == ("fastestdet", 0)
    np.testing.assert_allclose(result.scores[0], 0.94, atol=0.01)
    np.testing.assert_allclose(result.boxes[0], [284, 51, 491, 380], atol=1)


def test_ultraface(corpus, device):
    found = detector(corpus / "models/face/ultraface_mask_640.onnx", device)
    result = found(foveal.read_image(corpus / "images/faces/two_people.jpg"))
    assert (found.recipe, result.classes.tolist()) == ("ultraface", [1, 1])
    assert result.scores.min() >= 0.97
