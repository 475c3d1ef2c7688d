"""Trained detectors on real photos, with no recipe given."""

import numpy as np
import onnx
import pytest
from agreement import assert_same_detections, dequantized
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


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", [*RECIPES, "fastestdet"])
def test_the_gpu_finds_what_onnx_runtime_finds(corpus, photos, cuda, tmp_path, name, precision):
    """If this fails after a kernel's rounding changed, `foveal verify` tells a tie from a fault."""
    model, images = corpus / f"models/detect/{name}.onnx", list(photos.values())
    threshold = 0.65 if name == "fastestdet" else 0.25
    onnx.save(dequantized(onnx.load(model)), tmp_path / "reference.onnx")
    wanted = detector(tmp_path / "reference.onnx", "cpu", conf=threshold)(images)
    found = detector(model, cuda, precision, conf=threshold, strict=True)(images)
    assert sum(len(result.scores) for result in wanted) > 2 * len(images)
    for got, want in zip(found, wanted, strict=True):
        assert_same_detections(got, want, threshold)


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
