"""Ultralytics' letterbox for an export of any size, and the option imgsz."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from detector_models import Builder, assert_found, white
from probes import CanvasProbe, assert_fed, noise, normalized

import foveal

METADATA = {
    "author": "Ultralytics",
    "task": "detect",
    "head": "Detect",
    "stride": 8,
    "imgsz": [48, 48],
}


def letterbox(pixels, full=(48, 48), minimal=True, least=(0, 0)):
    """The input, and where the canvas's corners lie in the picture."""
    picture = np.array(pixels.shape[1::-1])
    inner = np.maximum(np.round(picture * min(full / picture)), 1).astype(int)
    canvas = np.maximum(inner + (full - inner) % 8, least) if minimal else np.array(full)
    left, top = start = (canvas - inner) // 2
    boxed = np.full((*canvas[::-1], 3), 114, "u1")
    boxed[top : top + inner[1], left : left + inner[0]] = cv2.resize(pixels, inner.tolist())
    return normalized(boxed), np.r_[-start, canvas - start] * np.tile(picture / inner, 2)


def assert_boxed(result, pixels, **how):
    __tracebackhide__ = True
    want, corners = letterbox(pixels, **how)
    assert_fed(CanvasProbe.fed(result), want)
    np.testing.assert_allclose(result.boxes[0], corners, rtol=1e-5, atol=1e-3)


def cell_model(path, cells=None, best=None):
    """A YOLO head with a box around each cell of 8 x 8 pixels, scored by its brightness."""
    graph = Builder(("batch", 3, "height", "width"))
    weights = np.zeros((5, 3, 8, 8), np.float32)
    weights[4] = 1 / 192
    head = graph.Conv("images", weights, np.float32([12, 12, 8, 8, 0]), strides=[8, 8])
    head = graph.Reshape(head, np.int64([0, 5, -1]))
    if cells:
        head = graph.Add(head, np.zeros((1, 5, cells), np.float32))
    if best:
        head = graph.TopK(head, np.int64([best]), outputs=["best", "where"])
    return graph.save(path, {"output0": head}, names={0: "cell"}, **METADATA)


def cell_detector(model, device="cpu", **options):
    options = {"precision": "fp32", "effort": "quick", "conf": 0.9} | options
    return foveal.Detector(model, device=device, recipe="yolov8", **options)


def test_each_picture_of_a_batch_gets_its_own_canvas(tmp_path, device):
    predictor = CanvasProbe(tmp_path, **METADATA).open(device, max_batch=4)
    special = [(48, 48), (192, 108), (108, 192), (500, 1), (1, 500), (480, 244), (192, 108)]
    sizes = special + np.random.default_rng(2).integers(2, 300, (25, 2)).tolist()
    pictures = [noise(*size) for size in sizes]
    for pixels, result in zip(pictures, predictor(pictures), strict=True):
        assert_boxed(result, pixels)


@pytest.mark.emulated
def test_pictures_of_one_shape_share_a_pass(tmp_path, device):
    model = cell_model(tmp_path / "m.onnx")
    predictor = foveal.Predictor(
        model, recipe="yolov8", conf=0.9, device=device, max_batch=4, effort="quick"
    )
    wide, tall = white(96, 40), white(40, 96)
    found = predictor([wide, tall, wide * 0, wide, tall])
    assert [len(result) for result in found] == [1, 1, 0, 1, 1]
    np.testing.assert_allclose(found[3].boxes, [[16, 12, 32, 28]], atol=0.1)
    np.testing.assert_allclose(found[4].boxes, [[12, 16, 28, 32]], atol=0.1)


def test_a_fixed_size_is_padded_in_full(tmp_path):
    pixels = noise(101, 40)
    assert_boxed(
        CanvasProbe(tmp_path, size=(48, 48), **METADATA).open()(pixels), pixels, minimal=False
    )


def test_a_recipe_can_ask_for_the_full_size(tmp_path):
    pixels = noise(101, 40)
    assert_boxed(
        CanvasProbe(tmp_path, "minimal = false", **METADATA).open()(pixels), pixels, minimal=False
    )


@pytest.mark.parametrize("metadata", [{"head": "RTDETRDecoder"}, {"task": "depth"}])
def test_some_of_its_models_are_stretched(tmp_path, metadata):
    probe, pixels = CanvasProbe(tmp_path, **METADATA | metadata), noise(101, 40)
    assert_fed(probe.fed(probe.open()(pixels)), normalized(cv2.resize(pixels, (48, 48))))


def test_a_profile_bounds_the_canvas(tmp_path):
    shapes = {"images": ((1, 3, 32, 32), (1, 3, 64, 64), (1, 3, 80, 80))}
    probe, pixels = CanvasProbe(tmp_path, **METADATA), noise(200, 20)
    assert_boxed(probe.open(shapes=shapes)(pixels), pixels, full=(64, 64), least=(32, 32))
    assert_boxed(probe.open(shapes=shapes, imgsz=40)(pixels), pixels, full=(40, 40), least=(32, 32))
    with pytest.raises(
        foveal.InvalidInput, match="imgsz is 96x96, but the profile allows 32x32 to 80x80"
    ):
        probe.open(shapes=shapes, imgsz=96)


@pytest.mark.parametrize("flaw", [{"cells": 36}, {"best": 20}])
def test_a_model_that_cannot_take_a_thin_canvas_gets_a_wider_one(tmp_path, flaw):
    found = cell_detector(cell_model(tmp_path / "m.onnx", **flaw), conf=0.5)(white(96, 10))
    assert len(found) == 1
    assert found.boxes[0, [0, 2]].tolist() == [16, 32]


@pytest.mark.parametrize(("imgsz", "full"), [(64, (64, 64)), ((24, 56), (56, 24)), (33, (40, 40))])
def test_imgsz(tmp_path, imgsz, full):
    predictor = CanvasProbe(tmp_path, **METADATA).open(imgsz=imgsz)
    for pixels in noise(101, 40), noise(30, 70):
        assert_boxed(predictor(pixels), pixels, full=full)


@pytest.mark.parametrize(
    ("fit", "imgsz", "count"),
    [("shortest_edge", 10, 10 * 20), ("original", 10, 5 * 10), ("shortest_edge", (7, 9), 7 * 9)],
)
def test_imgsz_for_a_size_that_follows_the_picture(tmp_path, fit, imgsz, count):
    probe = CanvasProbe(tmp_path, f"fit = '{fit}'\nlongest = 2000\nscale = 0.001")
    assert len(probe.open(imgsz=imgsz)(noise(100, 50))) == 3 * count


def test_imgsz_that_cannot_be(tmp_path, capfd):
    probe = CanvasProbe(tmp_path, size=(48, 48), **METADATA)
    assert len(probe.open(imgsz=64)(noise(9, 9))) == 3 * 48 * 48
    assert "imgsz 64x64 has no effect: the model takes only 48x48" in capfd.readouterr().err
    for imgsz in 0, -32, 20_000, (1, 2, 3):
        with pytest.raises(foveal.InvalidInput, match="imgsz"):
            probe.open(imgsz=imgsz)


def test_an_engine_file_keeps_the_letterbox_and_imgsz(tmp_path, cli):
    probe, pixels = CanvasProbe(tmp_path, **METADATA), noise(101, 40)
    engine = tmp_path / "m.foveal"
    done = cli(
        "build",
        probe.model,
        "-o",
        engine,
        "--recipe",
        probe.recipe,
        "--imgsz",
        64,
        "--device",
        "cpu",
    )
    assert done.returncode == 0, done.stderr
    assert_boxed(foveal.Predictor(engine, device="cpu")(pixels), pixels, full=(64, 64))


@pytest.mark.emulated
def test_a_frozen_engine_takes_any_picture(tmp_path, cuda, cli):
    engine = tmp_path / "m.foveal"
    flags = "--recipe", "yolov8", "--device", cuda, "--precision", "fp32", "--effort", "quick"
    done = cli("build", cell_model(tmp_path / "m.onnx"), "-o", engine, *flags)
    assert done.returncode == 0, done.stderr
    frozen = foveal.Detector(
        engine, device=cuda, conf=0.9, frozen=True, cache_dir=tmp_path / "empty"
    )
    assert_found(frozen(white(40, 48)), [8, 8, 16, 16, 1, 0])
    for side in range(8, 49, 8):
        assert len(frozen(white(48, side))) == len(frozen(white(side, 48))) == 1


@pytest.mark.emulated
def test_a_steady_size_is_tuned_and_odd_sizes_are_not(tmp_path, cuda):
    """One call at a time, since a stream's threads may take their batches in any order."""
    script = """if True:
        import sys
        import numpy as np
        import foveal

        model, device, cache = sys.argv[1:]
        options = {"recipe": "yolov8", "effort": "quick", "max_batch": 2, "cache_dir": cache}
        detector = foveal.Detector(model, device=device, **options)
        for sizes in [(8, 48)], [(16, 48), (48, 16), (24, 48)] * 3, [(16, 48)] * 64:
            for size in sizes:
                detector([np.zeros((*size, 3), "u1")] * 2)
            print("next", file=sys.stderr, flush=True)
        """
    model = cell_model(tmp_path / "m.onnx")
    done = subprocess.run(
        [sys.executable, "-c", script, model, cuda, tmp_path / "cache"],
        env=os.environ | {"FOVEAL_LOG": "debug"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    builds = [part.count("building for a batch of 2") for part in done.stderr.split("next\n")]
    assert builds == [1, 0, 1, 0]
