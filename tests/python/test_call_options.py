"""--classes, --imgsz, --stride, one call's thresholds, and results that cannot be."""

import json

import cv2
import numpy as np
import pytest
from detector_models import Builder, head_model, white, write_recipe
from task_references import predictor, raw_head
from toys import assert_one_line

import foveal

NAMES = ["cat", "dog", "traffic light"]
# The first two overlap. The third's best class is 0, though class 1 passes too.
ROWS = np.float32(
    [
        [20, 20, 10, 10, 0.9, 0, 0],
        [21, 20, 10, 10, 0, 0.8, 0],
        [40, 40, 10, 10, 0.7, 0.6, 0],
        [50, 10, 10, 10, 0, 0, 0.5],
    ]
)
AGNOSTIC = "base = 'yolov8'\noutput.class_agnostic = true"


def scores_of(result):
    return np.float64(result.scores).round(3).tolist()


@pytest.mark.emulated
def test_classes_are_chosen_before_nms_and_max_det(tmp_path, device):
    options = {"labels": NAMES, "classes": ["dog", 2], "max_det": 2}
    model = predictor(tmp_path, {"y": raw_head(ROWS)}, AGNOSTIC, device, **options)
    assert scores_of(model(white())) == [0.8, 0.5]


def test_classes_with_several_for_a_box(tmp_path, device):
    recipe = "base = 'yolov8'\noutput.multi_label = true"
    model = predictor(tmp_path, {"y": raw_head(ROWS)}, recipe, device, classes=1)
    assert scores_of(model(white())) == [0.8, 0.6]


def test_classes_of_a_model_that_gives_ids(tmp_path, device):
    rows = np.float32([[[5, 5, 20, 20, 0.9, 4], [5, 5, 20, 20, 0.8, 7], [5, 5, 20, 20, 0.7, 4]]])
    model = predictor(tmp_path, {"y": rows}, "base = 'end-to-end'", device, classes=np.int64([7]))
    assert scores_of(model(white(), max_det=1)) == [0.8]


def test_a_classifier_ranks_only_the_chosen_classes(tmp_path, device):
    logits = np.log(np.float32([[1, 2, 3, 4]]))
    found = predictor(tmp_path, {"y": logits}, "task = 'classify'", device, classes=[0, 2])(white())
    assert (found.classes.tolist(), scores_of(found)) == ([2, 0], [0.3, 0.1])


def test_a_classifier_in_yolo_text(tmp_path):
    logits = np.log(np.float32([[1, 6, 3]]))
    cv2.imwrite(str(tmp_path / "a.png"), white())
    model = predictor(tmp_path, {"y": logits}, "task = 'classify'", labels=NAMES)
    model.stream(tmp_path / "a.png", output=tmp_path / "out", format="yolo").finish()
    assert (tmp_path / "out/labels/a.txt").read_text() == "0.60 dog\n0.30 traffic light\n0.10 cat\n"


@pytest.fixture
def detect(tmp_path, cli):
    model = head_model(tmp_path / "m.onnx", raw_head(ROWS), names=dict(enumerate(NAMES)))
    cv2.imwrite(str(tmp_path / "a.png"), white())

    def run(*flags, source=tmp_path / "a.png"):
        return cli("detect", model, source, "--recipe", "yolov8", "--device", "cpu", *flags)

    return run


def test_classes_on_the_command_line(detect, tmp_path):
    done = detect("--classes", "traffic light, 1", "-o", tmp_path / "out")
    assert [each["class"] for each in json.loads(done.stdout)["detections"]] == [1, 2]
    assert_one_line(detect("--classes", "0", "-o", tmp_path / "out", "--resume"), "--classes 1,2")


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--classes", "Light", "such as traffic light"),
        ("--classes", "3", "0 to 2"),
        ("--classes", "0,,1", "like 0,2"),
        ("--classes", "", "like 0,2"),
        ("--imgsz", "64xx", "--imgsz"),
        ("--stride", "0", "1 or more"),
    ],
)
def test_a_bad_value_is_refused(detect, flag, value, message):
    assert_one_line(detect(flag, value), message)


def test_an_empty_list_of_classes_is_refused(tmp_path):
    with pytest.raises(foveal.InvalidInput, match="classes is empty"):
        predictor(tmp_path, {"y": raw_head(ROWS)}, AGNOSTIC, classes=[])


def test_imgsz_is_height_then_width(tmp_path, cli):
    graph = Builder((1, 3, "h", "w"))
    sides = graph.cast(graph.Gather(graph.Shape("images"), np.int64([2, 3])), np.float32)
    pixel = graph.ReduceMean("images", axes=[1, 2, 3])
    model = graph.save(tmp_path / "m.onnx", {"y": graph.Mul(pixel, sides)})
    recipe = write_recipe(tmp_path, "base = 'yolo-depth'")
    found = foveal.Predictor(model, recipe=recipe, imgsz=(32, 96), device="cpu")(white(2, 1))
    np.testing.assert_allclose(found.map, [[32, 96]], rtol=1e-4)
    cv2.imwrite(str(tmp_path / "a.png"), white(2, 1))
    flags = "--recipe", recipe, "--imgsz", "32x96", "--device", "cpu"
    line = json.loads(cli("predict", model, tmp_path / "a.png", *flags).stdout)["map"]
    assert [line["min"], line["max"]] == pytest.approx([32, 96], rel=1e-4)


def test_a_stride_keeps_the_frames_numbers_and_resumes(corpus, tmp_path):
    model = predictor(tmp_path, {"y": raw_head(ROWS)}, AGNOSTIC)
    video, options = corpus / "video/people_12s.mp4", {"output": tmp_path / "out", "stride": 30}
    with model.stream(video, **options) as frames:
        assert [next(frames).frame, next(frames).frame] == [0, 30]
    with pytest.raises(foveal.InvalidInput, match="--stride 30"):
        model.stream(video, output=tmp_path / "out", resume=True)
    assert [each.frame for each in model.stream(video, resume=True, **options)] == [60, 90, 120]
    lines = (tmp_path / "out/detections.jsonl").read_text().splitlines()
    assert [json.loads(line)["time"] for line in lines] == [0, 3, 6, 9, 12]


def test_a_longer_stride_leaves_no_labels_of_other_frames(corpus, tmp_path):
    model = predictor(tmp_path, {"y": raw_head(ROWS)}, AGNOSTIC)
    video, options = corpus / "video/people_12s.mp4", {"output": tmp_path / "out", "format": "yolo"}
    for stride in (30, 100):
        model.stream(video, stride=stride, **options).finish()
    labels = {path.name for path in (tmp_path / "out/labels").iterdir()}
    assert labels == {"people_12s_0.txt", "people_12s_100.txt"}


@pytest.mark.parametrize(("option", "value"), [("classes", 1), ("imgsz", 64)])
def test_a_resumed_run_names_the_option_that_came_or_went(tmp_path, option, value):
    cv2.imwrite(str(tmp_path / "a.png"), white())
    outputs = {"y": raw_head(ROWS)}
    models = [predictor(tmp_path, outputs, AGNOSTIC, **given) for given in ({}, {option: value})]
    for (first, second), who in ((models, "this run has"), (models[::-1], "earlier run had")):
        first.stream(tmp_path / "a.png", output=tmp_path / "out").finish()
        with pytest.raises(foveal.InvalidInput, match=f'{who} "--{option} {value}", .* not;'):
            second.stream(tmp_path / "a.png", output=tmp_path / "out", resume=True)


def test_thresholds_hold_for_one_call(tmp_path, device):
    model = predictor(tmp_path, {"y": raw_head(ROWS)}, AGNOSTIC, device)
    assert scores_of(model(white(), conf=0.6)) == [0.9, 0.7]
    assert scores_of(model([white()], iou=0.9, max_det=3)[0]) == [0.9, 0.8, 0.7]
    assert scores_of(model(white())) == [0.9, 0.7, 0.5]
    for options, message in (({"conf": 25}, "0 to 1"), ({"max_det": 301}, "room for 300")):
        with pytest.raises(foveal.InvalidInput, match=message):
            model(white(), **options)


def test_a_threshold_that_cannot_take_effect_warns_once(tmp_path, capfd):
    rows = np.float32([[[5, 5, 20, 20, 0.9, 4]]])
    model = predictor(tmp_path, {"y": rows}, "base = 'end-to-end'")
    for _ in range(2):
        model(white(), iou=0.5)
    assert capfd.readouterr().err.count("the model does no NMS") == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([5, 5, 20, 20, 79, 0], "score 79, which is no probability"),
        ([0.1, 0.2, 0.9, 1, 0.9, 0], "first pixel"),
        ([5, 5, 20, 20, 0.9, 0.37], "class -1"),
    ],
)
def test_an_impossible_result_is_an_error(tmp_path, row, message):
    with pytest.raises(foveal.Error, match=message):
        predictor(tmp_path, {"y": np.float32([[row]])}, "base = 'end-to-end'")(white(640, 400))
