"""On a model that gives final boxes, an option takes effect or says that it cannot."""

import numpy as np
import onnx
import pytest
from detector_models import Builder, detector, head_model, white, write_recipe, yolov8_head
from people import mirror_model
from streaming import paint

import foveal

# The second overlaps the first by 0.6.
BOXES = np.float32([[0, 0, 20, 20], [5, 0, 25, 20], [30, 30, 40, 40], [50, 50, 60, 60]])
SCORES = np.float32([0.9, 0.8, 0.4, 0.1])


def graph_with_nms(path, form, conf=0.25):
    """NMS at an overlap of 0.5, in the ways that exporters write it."""
    make = Builder()
    boxes, scores = make.gated(BOXES[None]), make.gated(SCORES[None])
    limit, iou, least = np.int64([1 << 62]), np.float32([0.5]), np.float32([conf])
    if form in ("filter", "other filter"):
        tested = scores if form == "filter" else make.Sqrt(scores)
        # As Ultralytics' nms=True does it: score[score > conf], then torchvision's nms.
        passed = make.Transpose(make.NonZero(make.Greater(tested, np.float32(conf))))
        boxes, scores = (
            make.Unsqueeze(make.GatherND(x, passed), np.int64([0])) for x in (boxes, scores)
        )
        settings = limit, make.Unsqueeze(np.float32(0.5), np.int64([0]))
    elif form == "computed":
        settings = limit, make.Abs(iou), make.Abs(least)
    else:
        settings = np.int64([50]), iou, least
    picks = make.NonMaxSuppression(boxes, make.Unsqueeze(scores, np.int64([1])), *settings)
    rows = make.Gather(picks, np.int64(2), axis=1)
    column = make.Unsqueeze(make.Gather(scores, rows, axis=1), np.int64([2]))
    classes = make.Sub(column, column)
    kept = make.Concat(make.Gather(boxes, rows, axis=1), column, classes, axis=2)
    padded = make.Pad(kept, np.int64([0, 0, 0, 0, 10, 0]))
    first = make.Slice(padded, np.int64([0]), np.int64([10]), np.int64([1]))
    output = make.Reshape(first, np.int64([1, 10, 6]))
    return make.save(path, {"output0": output}, args={"nms": True, "imgsz": (64, 64)})


@pytest.fixture(params=["filter", "inputs", "plugin", "standard"])
def model(request, cli, tmp_path):
    if request.param in ("filter", "inputs"):
        return graph_with_nms(tmp_path / "m.onnx", request.param)
    centred = np.c_[(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]]
    raw = head_model(tmp_path / "raw.onnx", yolov8_head(np.c_[centred, SCORES, np.zeros((4, 2))]))
    flags = ["--standard"] if request.param == "standard" else []
    done = cli("add-nms", raw, "-o", tmp_path / "m.onnx", "--iou", 0.5, *flags)
    assert done.returncode == 0, done.stderr
    return tmp_path / "m.onnx"


def scores_of(model, device="cpu", **options):
    return np.round(np.float64(detector(model, device, **options)(white()).scores), 3).tolist()


def test_conf_and_iou_reach_the_graphs_own_nms(model, device, capfd):
    assert scores_of(model, device, conf=0.001, iou=0.7) == [0.9, 0.8, 0.4, 0.1]
    assert "effect" not in capfd.readouterr().err


def test_each_threshold_alone(model, tmp_path):
    assert scores_of(model) == [0.9, 0.4]
    assert scores_of(model, conf=0.5) == [0.9]
    assert scores_of(model, conf=0) == [0.9, 0.4, 0.1]
    assert scores_of(model, iou=0.7) == [0.9, 0.8, 0.4]
    recipe = write_recipe(tmp_path, f"base = '{detector(model).recipe}'\nconf = 0.05")
    assert scores_of(model, recipe=recipe) == [0.9, 0.4, 0.1]


def test_an_engine_file_keeps_them(model, tmp_path):
    detector(model, conf=0.2, iou=0.7).engine.save(tmp_path / "a.foveal")
    assert scores_of(tmp_path / "a.foveal", conf=0.05) == [0.9, 0.8, 0.4, 0.1]
    detector(model, conf=0.05).engine.save(tmp_path / "b.foveal")
    assert scores_of(tmp_path / "b.foveal") == [0.9, 0.4, 0.1]


def test_an_exports_own_threshold_is_the_default(tmp_path):
    model = graph_with_nms(tmp_path / "m.onnx", "filter", conf=0.6)
    assert scores_of(model) == [0.9]
    assert scores_of(model, conf=0.25) == [0.9, 0.4]


def ultralytics_export(path, edit=None):
    """The nodes that torch.onnx makes of Ultralytics' NMSModel, for one image and two classes.

    `edit(make, boxes, scores)` gives a further mask of the boxes to keep.
    """
    make = Builder()

    def ints(*values):
        return np.int64(values)

    raw = make.gated(np.c_[BOXES, SCORES, np.zeros(4)].astype("f4").T[None])
    rows = make.Transpose(raw, perm=[0, 2, 1])
    make.Split(rows, ints(4, 2), axis=2, outputs=["all_boxes", "by_class"])
    best = (
        make.ReduceMax("by_class", axes=[-1], keepdims=0),
        make.ArgMax("by_class", axis=-1, keepdims=0),
    )
    boxes, scores, classes = (make.Gather(x, np.int64(0), axis=0) for x in ("all_boxes", *best))
    mask = make.Greater(scores, np.float32(0.25))
    if edit:
        mask = make.And(mask, edit(make, boxes, scores))
    passed = make.Transpose(make.NonZero(mask), perm=[1, 0])
    boxes, scores, classes = (make.GatherND(x, passed) for x in (boxes, scores, classes))
    classes = make.cast(make.Reshape(classes, ints(-1, 1)), np.float32)
    half = np.float32(0.5)
    apart = make.Add(make.Mul(make.Div(boxes, np.float32(64)), half), make.Mul(classes, half))
    picks = make.NonMaxSuppression(
        make.Unsqueeze(apart, ints(0)),
        make.Unsqueeze(make.Unsqueeze(scores, ints(0)), ints(0)),
        ints(2**63 - 1),
        np.float32([0.5]),
    )
    keep = make.Slice(make.Squeeze(make.Gather(picks, ints(2), axis=1), ints(1)), ints(0), ints(10))
    column = make.Reshape(make.Gather(scores, keep), ints(-1, 1))
    kept = make.Concat(make.Gather(boxes, keep), column, make.Gather(classes, keep), axis=-1)
    spare = make.Sub(ints(10), make.Gather(make.Shape(kept), ints(0)))
    padded = make.Pad(kept, make.Concat(ints(0, 0), spare, ints(0), axis=0))
    update = make.Reshape(make.Expand(padded, ints(10, 6)), ints(1, 10, 6))
    out = make.ScatterND(np.zeros((1, 10, 6), "f4"), np.int64([[0]]), update)
    output = make.Slice(out, ints(0), ints(1), ints(0))
    return make.save(path, {"output0": output}, args={"nms": True, "imgsz": (64, 64)})


def test_ultralytics_own_graph(tmp_path, device, capfd):
    model = ultralytics_export(tmp_path / "m.onnx")
    assert scores_of(model, device) == [0.9, 0.4]
    assert scores_of(model, device, conf=0.001, iou=0.7) == [0.9, 0.8, 0.4, 0.1]
    assert "effect" not in capfd.readouterr().err


def test_an_upper_bound_on_scores_is_left_alone(tmp_path):
    model = ultralytics_export(
        tmp_path / "m.onnx", lambda make, _, scores: make.Less(scores, np.float32(0.85))
    )
    assert scores_of(model, conf=0.001) == [0.8, 0.4, 0.1]


def test_a_filter_on_another_column_is_left_alone(tmp_path, capfd):
    make = Builder()
    # The rows are boxes in pixels, scores and classes; the first box starts at x = 0.1.
    left = make.gated(np.float32([[[0.1], [5], [30], [50]]]))
    rest = make.gated(np.c_[BOXES[:, 1:], SCORES, np.zeros(4)].astype("f4")[None])
    inside = make.cast(make.Greater(left, np.float32(0.3)), np.float32)
    rows = make.Mul(make.Concat(left, rest, axis=2), inside)
    model = make.save(tmp_path / "m.onnx", {"output0": rows}, end2end=True)
    assert scores_of(model, recipe="end-to-end", conf=0.05) == [0.8, 0.4, 0.1]
    assert "conf 0.05 may have no effect" in capfd.readouterr().err


def test_a_mask_head_after_the_nms_does_not_hide_it(tmp_path):
    model = onnx.load(graph_with_nms(tmp_path / "m.onnx", "inputs"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["output0", "w"], ["masks"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((6, 32), "f4"), "w"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("masks", 1, [1, 10, 32]))
    onnx.save(model, tmp_path / "m.onnx")
    found = scores_of(tmp_path / "m.onnx", recipe="end-to-end", conf=0.05, iou=0.7)
    assert found == [0.9, 0.8, 0.4, 0.1]


def test_a_proposal_networks_nms_is_left_alone(tmp_path, capfd):
    model = onnx.load(graph_with_nms(tmp_path / "m.onnx", "inputs"))
    model.graph.node[-1].op_type = "MatMul"
    model.graph.node[-1].input.append("second_stage")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.eye(6, dtype="f4"), "second_stage")
    )
    onnx.save(model, tmp_path / "m.onnx")
    assert scores_of(tmp_path / "m.onnx", conf=0.05, iou=0.7) == [0.9, 0.4]
    assert "iou 0.7 has no effect" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("computed", {"conf": 0.01}, "conf 0.01 may have no effect"),
        ("other filter", {"conf": 0.01}, "conf 0.01 may have no effect"),
        ("computed", {"recipe": "conf = 0.01"}, "conf 0.01 may have no effect"),
        ("computed", {"iou": 0.7}, "iou 0.7 has no effect: the model's own NMS"),
        ("filter", {"max_det": 11}, "max_det 11 has no effect past 10"),
        ("no nms", {"iou": 0.7}, "iou 0.7 has no effect: the model and recipe end-to-end do no"),
        ("no nms", {"max_det": 1000}, "max_det 1000 has no effect past 300"),
        ("no nms", {"recipe": "iou = 0.5"}, "iou 0.5 has no effect"),
        ("no nms", {"recipe": "input.size = [32, 32]"}, "input.size has no effect"),
        ("no nms", {"recipe": "output.class_agnostic = true"}, "class_agnostic has no effect"),
        ("no nms", {"recipe": "output.multi_label = true"}, "multi_label has no effect"),
        ("no nms", {"conf": 0.001, "max_det": 300}, None),
    ],
)
def test_what_cannot_take_effect_says_so(tmp_path, capfd, form, options, message):
    if form == "no nms":
        model = head_model(tmp_path / "m.onnx", np.zeros((1, 300, 6), np.float32), end2end=True)
    else:
        model = graph_with_nms(tmp_path / "m.onnx", form)
    if "recipe" in options:
        options = {"recipe": write_recipe(tmp_path, f"base = 'end-to-end'\n{options['recipe']}")}
    detector(model, **options)
    warnings = capfd.readouterr().err
    assert message in warnings if message else warnings == ""


def test_the_command_says_so_even_when_quiet(cli, tmp_path):
    model = head_model(tmp_path / "m.onnx", np.zeros((1, 300, 6), np.float32), end2end=True)
    done = cli("detect", model, paint(tmp_path / "a.png", "red"), "-q", "--iou", 0.5)
    assert done.returncode == 0 and "iou 0.5 has no effect" in done.stderr


def test_a_face_stages_key_in_an_embedders_recipe(tmp_path, capfd):
    recipe = write_recipe(tmp_path, "activation = 'softmax'")
    foveal.Embedder(mirror_model(tmp_path / "m.onnx"), recipe=recipe, device="cpu")
    assert "activation has no effect: it is for the mask stage" in capfd.readouterr().err
