"""Resizing and then cutting out the centre, against Pillow and OpenCV, bit for bit."""

import math

import cv2
import numpy as np
import pytest
from detector_models import write_recipe
from PIL import Image
from probes import CanvasProbe, assert_fed, echo, echo_model, noise, normalized

import foveal

FILL = (10, 20, 30)


def resized_size(picture, size, mode):
    if mode == "squash":
        return size
    if mode == "centre" and size[0] == size[1]:
        return tuple(size[0] * side // min(picture) for side in picture)
    step = (min if mode == "centre" else max)(picture[0] / size[0], picture[1] / size[1])
    return tuple(max(round(side / step), 1) for side in picture)


def centre_crop(pixels, canvas, fraction, mode="centre", offset="nearest", filter="bicubic"):
    picture = pixels.shape[1::-1]
    size = resized_size(picture, tuple(math.floor(side / fraction) for side in canvas), mode)
    if filter == "opencv":
        whole = Image.fromarray(cv2.resize(pixels, size))
    else:
        kind = Image.BICUBIC if filter == "bicubic" else Image.BILINEAR
        whole = Image.fromarray(pixels).resize(size, kind)
    half = round if offset == "nearest" else math.floor
    start = [
        -half((a - b) / 2) if a > b else (b - a) // 2 for a, b in zip(size, canvas, strict=True)
    ]
    cut = Image.new("RGB", canvas, FILL)
    cut.paste(whole, start)
    return normalized(cut)


def keys(fraction, mode="centre", offset="nearest", filter="bicubic"):
    return f"""fit = "crop"
        crop_fraction = {fraction}
        crop_mode = "{mode}"
        crop_offset = "{offset}"
        filter = "{filter}"
        fill = {list(FILL)}
        scale = {1 / 255}
        mean = 0
        std = 1
        """


@pytest.mark.parametrize("filter", ["opencv", "pillow", "bicubic"])
@pytest.mark.parametrize(
    ("canvas", "rule"),
    [
        ((20, 20), (0.875, "centre", "nearest")),
        ((20, 20), (1.0, "centre", "down")),
        ((70, 18), (0.9, "centre", "nearest")),
        ((13, 21), (0.8, "squash", "down")),
        ((20, 20), (0.95, "border", "nearest")),
        ((20, 20), (1.25, "centre", "down")),
    ],
)
def test_any_picture_is_cut_exactly(tmp_path, device, canvas, rule, filter):
    probe = CanvasProbe(tmp_path, keys(*rule, filter), canvas[::-1])
    predictor = probe.open(device)
    special = [(1, 1), (1, 50), (300, 1), (2, 400), canvas, (22, 40), (20, 23), (400, 350)]
    for source in special + np.random.default_rng(1).integers(2, 150, (12, 2)).tolist():
        pixels = noise(*source)
        assert_fed(probe.fed(predictor(pixels)), centre_crop(pixels, canvas, *rule, filter))


@pytest.mark.emulated
@pytest.mark.parametrize("mode", ["centre", "border"])
def test_a_box_is_fed_as_the_picture_that_it_holds(tmp_path, device, mode):
    recipe = write_recipe(tmp_path, "[input]\n" + keys(0.8, mode))
    fed = echo(echo_model(tmp_path / "m.onnx", (12, 12)), device, recipe=recipe)
    pixels = noise(300, 420)
    for x1, y1, x2, y2 in [(0, 0, 300, 420), (7, 9, 40, 27), (5, 5, 20, 38), (8, 0, 10, 400)]:
        want = centre_crop(pixels[y1:y2, x1:x2], (12, 12), 0.8, mode)
        assert_fed(fed(pixels, (x1, y1, x2, y2)), want)


def test_boxes_go_back_through_the_crop(tmp_path):
    found = CanvasProbe(tmp_path, keys(0.5), (10, 10)).open()(noise(80, 40))
    np.testing.assert_allclose(found.boxes[0], [30, 10, 50, 30])


def test_a_long_sliver_costs_only_the_part_that_is_seen(tmp_path):
    probe = CanvasProbe(tmp_path, keys(0.01), (10, 10))
    assert_fed(probe.fed(probe.open()(np.full((1, 2_000_000, 3), 51, "u1"))), np.full(300, 0.2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("crop_fraction = 0", "crop_fraction is .0.; expected"),
        ("crop_fraction = [1, 1, 1]", "one number or .height, width."),
        ("crop_mode = 'middle'", "expected one of centre, squash, border"),
        ("fit = 'nearest_scale'", "needs input.size"),
    ],
)
def test_bad_keys(tmp_path, line, message):
    with pytest.raises(foveal.InvalidInput, match=message):
        CanvasProbe(tmp_path, line).open()
