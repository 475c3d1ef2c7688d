"""Keypoints and rotated boxes."""

import json

import cv2
import numpy as np
import pytest
from detector_models import head_model, white
from task_references import predictor, prob_iou, raw_head

import foveal

# cx, cy, w, h, a score, and two points.
POSES = np.float32(
    [[20, 30, 10, 10, 0.5, 18, 29, 0.9, 70, 2, 0.1], [40, 30, 10, 10, 0.8, 41, 31, 1, 0, 40, 0]]
)
# At twice the size, less 16 rows of padding, and clipped.
POINTS = [[[82, 30, 1], [0, 48, 0]], [[36, 26, 0.9], [128, 0, 0.1]]]
ROTATED = "base = 'yolov8'\noutput.rotated = true\noutput.layout = 'columns_first'"


@pytest.mark.emulated
@pytest.mark.parametrize("form", ["raw", "final"])
def test_keypoints_are_unpadded_and_clipped(tmp_path, device, form):
    head = raw_head(POSES)
    if form == "final":
        corners = np.hstack([POSES[:, :2] - 5, POSES[:, :2] + 5])
        head = np.hstack([corners, np.insert(POSES[:, 4:], 1, 0, axis=1)])[None]
    base = {"raw": "yolov8", "final": "end-to-end"}[form]
    recipe = f"base = '{base}'\noutput.keypoint_shape = [2, 3]"
    result = predictor(tmp_path, {"y": head}, recipe, device)(white(128, 64))
    np.testing.assert_allclose(result.keypoints, POINTS, atol=1e-4)
    np.testing.assert_allclose(result.boxes[0], [70, 18, 90, 38], atol=1e-4)


def test_keypoints_in_an_output_of_their_own(tmp_path, device):
    points = np.float32([[[[0.5, 0.25, 0], [1, 1, np.log(3)]]]])
    outputs = {"b": np.float32([[[0, 0, 1, 1]]]), "s": np.float32([[0.9]]), "k": points}
    recipe = """conf = 0.5
    input.scale = 0.004
    [output]
    boxes = 'b'
    scores = 's'
    units = 'image'
    keypoints = 'k'
    keypoint_shape = [2, 3]
    keypoint_activation = 'sigmoid'"""
    result = predictor(tmp_path, outputs, recipe, device)(white(100, 40))
    np.testing.assert_allclose(result.keypoints, [[[50, 10, 0.5], [100, 40, 0.75]]], rtol=1e-6)


def run_on_white(cli, model, folder, *flags):
    cv2.imwrite(str(folder / "a b.png"), white(128, 64))
    flags = "-o", folder / "out", "--device", "cpu", *flags
    done = cli("predict", model, folder / "a b.png", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0])["detections"]


@pytest.mark.parametrize("columns", [2, 3])
def test_keypoints_in_each_format(tmp_path, cli, columns):
    head = raw_head(POSES if columns == 3 else np.delete(POSES, [7, 10], axis=1))
    metadata = {"task": "pose", "names": {0: "person"}, "kpt_shape": [2, columns]}
    model = head_model(tmp_path / "m.onnx", head, **metadata)
    wanted = np.float32(POINTS)
    wanted[..., columns:] = 1
    found = run_on_white(cli, model, tmp_path, "--format", "yolo", "--recipe", "yolov8")
    np.testing.assert_allclose([each["keypoints"] for each in found], wanted)
    lines = np.loadtxt(tmp_path / "out/labels/a b.txt")
    np.testing.assert_allclose(lines[:, 5:], (wanted / [128, 64, 1])[..., :columns].reshape(2, -1))
    run_on_white(cli, model, tmp_path, "--format", "coco", "--recipe", "yolov8")
    best = json.loads((tmp_path / "out/detections.json").read_text())[0]
    assert (best["category_id"], best["keypoints"]) == (1, wanted[0].ravel().tolist())


def test_the_corpus_pose_model(corpus, device):
    model = foveal.Predictor(corpus / "models/pose/yolo11n_pose_qdq.onnx", device=device)
    (points,) = model(corpus / "images/coco/000000000785.jpg").keypoints
    # The nose, wrists and ankles that Ultralytics finds. The model moves them in steps of 4.
    wanted = [[369, 76], [441, 168], [313, 176], [485, 345], [409, 337]]
    np.testing.assert_allclose(points[[0, 9, 10, 15, 16], :2], wanted, atol=9)


@pytest.mark.emulated
def test_any_better_rotated_box_suppresses(tmp_path, device):
    random = np.random.default_rng(1)
    boxes = random.uniform([25, 25, 20, 6, -1], [40, 40, 30, 12, 3], (60, 5)).astype("f")
    classes, scores = random.integers(2, size=60), np.linspace(0.9, 0.3, 60, dtype="f")
    rows = np.column_stack([boxes[:, :4], np.eye(2)[classes] * scores[:, None], boxes[:, 4]])
    overlaps = np.float64([[prob_iou(a, b) for b in boxes] for a in boxes])
    beats = np.triu((overlaps > 0.5) & (classes == classes[:, None]), 1)
    kept = ~beats.any(0)
    assert (~kept & ~beats[kept].any(0)).any(), "greedy NMS would keep more"

    model = predictor(tmp_path, {"y": raw_head(random.permutation(rows))}, ROTATED, device, iou=0.5)
    result = model(white(128, 32))
    np.testing.assert_array_equal(result.scores, scores[kept])
    wanted = (boxes[kept] - [0, 24, 0, 0, 0]) * [2, 2, 2, 2, 1]
    np.testing.assert_allclose(result.rotated, wanted, atol=1e-4)
    corners = np.float32([cv2.boxPoints((b[:2], b[2:4], np.degrees(b[4]))) for b in wanted])
    np.testing.assert_allclose(result.boxes, np.hstack([corners.min(1), corners.max(1)]), atol=1e-3)
    np.testing.assert_array_equal(model(white(), max_det=3).scores, scores[kept][:3])


def test_rotated_boxes_in_each_format(tmp_path, cli):
    head = raw_head([[32, 32, 20, 10, 0, 0.9, 0, np.pi / 2]])
    names = {0: "plane", 1: "../small vehicle", 2: "plane"}
    model = head_model(tmp_path / "m.onnx", head, task="obb", names=names)
    corners = [54, 52, 74, 52, 74, 12, 54, 12]
    (found,) = run_on_white(cli, model, tmp_path, "--format", "yolo", "--recipe", "yolov8")
    assert (found["rotated"], found["box"]) == ([64, 32, 40, 20, 1.5708], [54, 12, 74, 52])
    line = np.loadtxt(tmp_path / "out/labels/a b.txt")
    np.testing.assert_allclose(line, [1, *np.divide(corners, [128, 64] * 4)], atol=1e-6)

    run_on_white(cli, model, tmp_path, "--format", "coco", "--recipe", "yolov8")
    (entry,) = json.loads((tmp_path / "out/detections.json").read_text())
    assert (entry["rbox"], entry["poly"], "bbox" in entry) == (found["rotated"], corners, False)

    line = "a_b 0.90000 " + " ".join(f"{each}.00" for each in corners) + "\n"
    for conf, text in ((0.5, line), (0.95, "")):
        run_on_white(cli, model, tmp_path, "--format", "dota", "--recipe", "yolov8", "--conf", conf)
        files = {path.name: path.read_text() for path in (tmp_path / "out").glob("Task1*")}
        empty = {"Task1_plane.txt": "", "Task1_plane-2.txt": ""}
        assert files == empty | {"Task1_..-small-vehicle.txt": text}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("output.keypoint_shape = [17]", r"such as \[17, 3\]"),
        ("output.keypoint_shape = [17, 3]", "expected 56 columns, but found 11"),
        ("output.mask_kind = 'prototypes'", "set output.masks"),
        ("output.rotated = true\ninput.fit = 'stretch'", "rotated boxes with fit"),
        ("output.rotated = true\noutput.keypoint_shape = [1, 3]", "two things are at the end"),
    ],
)
def test_a_recipe_that_cannot_hold_is_refused(tmp_path, lines, message):
    with pytest.raises(foveal.Error, match=message):
        predictor(tmp_path, {"y": raw_head(POSES)}, f"base = 'yolov8'\n{lines}")
