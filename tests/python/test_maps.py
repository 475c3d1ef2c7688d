"""The tasks "semantic" and "dense"."""

import json
import pickle

import cv2
import numpy as np
import pytest
from detector_models import white
from task_references import from_rle, letterbox_of, predictor, smooth_noise, unletterboxed

import foveal

LOGITS = smooth_noise(1, 5, 16, 16)
DEPTH = smooth_noise(1, 16, 16) + 5


def assert_classes(found, scores):
    assert found.shape == scores.shape[1:]
    assert (scores.max(0) - np.take_along_axis(scores, found[None], 0)).max() < 1e-3


@pytest.mark.emulated
def test_scores_are_resized_before_the_best_is_chosen(tmp_path, device):
    model = predictor(tmp_path, {"y": LOGITS}, "base = 'yolo-semantic'", device, batch=4)
    sizes = [(100, 69), (31, 64), (1, 1)]
    for result, size in zip(model([white(*size) for size in sizes]), sizes):
        assert result.map.dtype == np.uint8
        assert_classes(result.map, np.stack([unletterboxed(each, *size) for each in LOGITS[0]]))


def test_channels_last_and_over_255_classes(tmp_path, device):
    scores = np.concatenate([np.full((1, 295, 16, 16), -9, "f"), LOGITS], 1)
    recipe = "task = 'semantic'\noutput.channels = 'last'"
    found = predictor(tmp_path, {"y": scores.transpose(0, 2, 3, 1)}, recipe, device)(white(40, 30))
    assert found.map.dtype == np.int32
    assert_classes(found.map - 295, np.stack([cv2.resize(each, (40, 30)) for each in LOGITS[0]]))


def test_one_score_tells_two_classes_apart(tmp_path, device):
    found = predictor(tmp_path, {"y": LOGITS[:, :1]}, "task = 'semantic'", device)(white(40, 30))
    logits = cv2.resize(LOGITS[0, 0], (40, 30))
    assert_classes(found.map, np.stack([logits * 0, logits]))


def test_class_ids_take_the_nearest_and_may_be_filtered(tmp_path, device):
    ids = np.random.default_rng(0).integers(4, size=(1, 64, 64))
    options = {"labels": list("abcd"), "classes": ["b", 3]}
    found = predictor(tmp_path, {"y": ids}, "base = 'yolo-semantic'", device, **options)
    x, y, width, height = letterbox_of(128, 80)
    wanted = ids[0, y : y + height, x : x + width].repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(found(white(128, 80)).map, np.where(wanted % 2, wanted, 255))


@pytest.mark.parametrize("resize", ["bilinear", "bicubic", "corners"])
def test_numbers_are_resized_to_the_picture(tmp_path, device, resize):
    recipe = f"base = 'yolo-depth'\noutput.resize = '{resize}'"
    result = predictor(tmp_path, {"y": DEPTH}, recipe, device)(white(76, 31))
    if resize == "corners":
        np.testing.assert_allclose(result.map[::2, ::5], DEPTH[0], atol=1e-4)
    else:
        way = cv2.INTER_CUBIC if resize == "bicubic" else cv2.INTER_LINEAR
        wanted = cv2.resize(DEPTH[0], (76, 31), interpolation=way)
        np.testing.assert_allclose(result.map, wanted, atol=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).map, result.map)


@pytest.mark.emulated
def test_several_numbers_for_each_pixel(tmp_path, device):
    recipe = "base = 'yolo-depth'\noutput.resize = 'bilinear'"
    result = predictor(tmp_path, {"y": LOGITS[:, :3]}, recipe, device)(white(50, 20))
    wanted = cv2.resize(LOGITS[0, :3].transpose(1, 2, 0), (50, 20))
    np.testing.assert_allclose(result.map, wanted, atol=1e-4)
    assert foveal.draw(white(50, 20), result).std() > 10


@pytest.mark.emulated
@pytest.mark.parametrize("task", ["semantic", "dense"])
def test_a_nan_is_an_error(tmp_path, device, task):
    with pytest.raises(foveal.NumericError, match="NaN"):
        predictor(tmp_path, {"y": LOGITS * np.float32("nan")}, f"task = '{task}'", device)(white())


def write_maps(cli, folder, *flags):
    cv2.imwrite(str(folder / "a.png"), white(50, 40))
    flags = "--recipe", folder / "mine.toml", "--device", "cpu", "-o", folder / "out", *flags
    done = cli("predict", folder / "m.onnx", folder / "a.png", *flags)
    assert done.returncode == 0, done.stderr
    assert (folder / "out/maps.jsonl").read_text() == done.stdout
    return json.loads(done.stdout)["map"]


def test_a_map_of_classes_is_written_whole(tmp_path, cli):
    wanted = predictor(tmp_path, {"y": LOGITS}, "task = 'semantic'")(white(50, 40)).map
    line = write_maps(cli, tmp_path, "--draw")
    assert [each["class"] for each in line["classes"]] == np.unique(wanted).tolist()
    for each in line["classes"]:
        np.testing.assert_array_equal(from_rle(each["mask"]), wanted == each["class"])
        assert each["pixels"] == (wanted == each["class"]).sum()
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "out/maps/a.png"), -1), wanted)
    assert (tmp_path / "out/a.png").exists()


def test_each_class_is_drawn_in_a_colour_of_its_own(tmp_path):
    result = predictor(tmp_path, {"y": LOGITS}, "task = 'semantic'")(white(200, 100))
    # The legend is on the left.
    ids, colours = result.map[:, 100:].ravel(), foveal.draw(white(200, 100), result)[:, 100:]
    pairs = np.unique(np.column_stack([ids, colours.reshape(-1, 3)]), axis=0)
    assert len(pairs) == len(np.unique(ids)) == len(np.unique(pairs[:, 1:], axis=0)) > 2


def test_a_map_of_numbers_is_written_as_npy_or_png(tmp_path, cli):
    wanted = predictor(tmp_path, {"y": DEPTH}, "task = 'dense'")(white(50, 40)).map
    write_maps(cli, tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out/maps/a.npy"), wanted)
    line = write_maps(cli, tmp_path, "--format", "png")
    levels = cv2.imread(str(tmp_path / "out/maps/a.png"), -1) / 65535
    assert line["size"] == [40, 50]
    numbers = line["min"] + levels * (line["max"] - line["min"])
    np.testing.assert_allclose(numbers, wanted, atol=1e-4)


def test_what_is_no_map_is_refused(tmp_path):
    with pytest.raises(foveal.InvalidInput, match="expected a map"):
        predictor(tmp_path, {"y": np.ones((1, 7), "f")}, "task = 'dense'")
    with pytest.raises(foveal.InvalidInput, match="none of its class ids"):
        predictor(tmp_path, {"y": DEPTH}, "task = 'semantic'\noutput.holds = 'classes'")(white())
