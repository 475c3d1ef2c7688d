"""Exports that look like another kind, and files beside a model that say too much."""

import exporters
import numpy as np
import pytest
from detector_models import Builder, detector, head_model, yolov8_head
from exporters import CELL_SIZES, CELLS, PICTURE, Net, export, ints
from probes import write_json
from test_reading import inspect, named, pooled, tomllib

import foveal

NAMES = ["a", "b", "c"]


def recipe_of(cli, model):
    return tomllib.loads(inspect(cli, model).stdout)


def cut_softmax(net):
    """As Detectron2's heads: the background comes last, and is dropped before NMS."""
    return exporters.retinanet(net)[0], net.columns(net.Softmax(net.layer(4)), 0, 3)


@pytest.mark.parametrize("tail", [exporters.deepstream, exporters.yolov7_nms], ids=named)
@pytest.mark.parametrize("network", [exporters.retinanet, cut_softmax], ids=named)
def test_class_ids_from_zero_keep_their_names(tmp_path, network, tail):
    model = export(tmp_path / "m.onnx", network, tail)
    assert list(detector(model, labels=NAMES).labels) == NAMES


def test_class_ids_from_one_follow_a_background(tmp_path):
    def tail(net, boxes, scores):
        score, kind = net.best(scores)
        return {"y": net.join(net.corners(boxes), score, net.Add(kind, np.float32(1)))}

    model = export(tmp_path / "m.onnx", exporters.retinanet, tail)
    assert list(detector(model, labels=NAMES).labels) == ["background", *NAMES]


def test_boxes_for_every_cell_get_nms_though_their_scores_are_hidden(tmp_path, cli):
    def tail(net, boxes, scores):
        return {"boxes": boxes, "scores": net.Clip(net.HardSigmoid(scores), *np.float32([0, 1]))}

    model = export(tmp_path / "m.onnx", exporters.retinanet, tail)
    assert recipe_of(cli, model)["output"]["nms"] == "exact"


def test_the_scores_of_keypoints_are_not_classes(tmp_path, capfd):
    """As YOLO-NAS-Pose gives them."""

    def tail(net, boxes, scores):
        points = net.Reshape(net.layer(10), ints(1, -1, 5, 2))
        visible = net.Sigmoid(net.layer(5))
        return {"a": boxes, "b": net.columns(scores, 0, 1), "c": points, "d": visible}

    def plain(net, boxes, scores):
        return {"a": boxes, "b": net.columns(scores, 0, 1)}

    got, want = (
        detector(export(tmp_path / f"{each.__name__}.onnx", exporters.yolov8, each))(PICTURE)
        for each in (tail, plain)
    )
    assert len(want) > 0 and 'the output "c" is not read' in capfd.readouterr().err
    np.testing.assert_array_equal([got.scores, got.classes], [want.scores, want.classes])


def with_extra(path, kind, form):
    """A detector with masks or an angle, in one output with the boxes or apart from them."""
    net = Net()
    boxes, scores = exporters.yolov8(net)
    others = {}
    if kind == "masks":
        extra = net.layer(5)
        others["z"] = net.Conv(net.planes, net.weights(5, 3, 4, 4), strides=[4, 4])
    else:
        extra = net.layer(1)
        turned = net.Mul(net.join(net.Cos(extra), net.Sin(extra)), net.layer(1))
        centre = net.Mul(net.Add(turned, CELLS + 0.5), CELL_SIZES)
        boxes = net.join(centre, net.pair(boxes)[1])
    if form == "packed":
        return net.save(path, {"y": net.join(boxes, scores, extra), **others})
    extra = net.Transpose(extra, perm=[0, 2, 1]) if form == "transposed" else extra
    return net.save(path, {"a": boxes, "b": scores, "c": extra, **others})


@pytest.mark.parametrize("kind", ["masks", "rotated"])
def test_extras_in_outputs_of_their_own(tmp_path, kind):
    got, want = (
        detector(with_extra(tmp_path / f"{form}.onnx", kind, form), iou=0.5)(PICTURE)
        for form in ("apart", "packed")
    )
    assert len(want) > 0
    np.testing.assert_allclose(got.boxes, want.boxes, atol=1e-3)
    np.testing.assert_allclose(np.float32(getattr(got, kind)), np.float32(getattr(want, kind)))


def test_rotated_boxes_are_not_taken_as_upright(tmp_path):
    with pytest.raises(foveal.InvalidInput, match="turned by an angle.*set output.rotated"):
        detector(with_extra(tmp_path / "m.onnx", "rotated", "transposed"))


def test_a_stray_config_json_does_not_outweigh_the_graph(tmp_path, cli):
    def one_class(net, boxes, _):
        return {"y": net.join(boxes, net.parts[0], net.columns(net.parts[1], 0, 1))}

    write_json(tmp_path / "config.json", {"num_classes": 2})
    model = export(tmp_path / "m.onnx", exporters.yolov5, one_class)
    assert recipe_of(cli, model)["output"]["columns"] == ["box", "objectness", "scores"]


def test_a_changed_processor_is_probed_again(tmp_path, cli):
    model = head_model(tmp_path / "m.onnx", yolov8_head([[32, 32, 16, 16, 0, 0.9, 0]]))
    for rescales in (True, False):
        settings = {"image_processor_type": "RTDetrImageProcessor", "do_rescale": rescales}
        write_json(tmp_path / "preprocessor_config.json", settings)
        assert "and a probe" in inspect(cli, model, "--cache-dir", tmp_path / "cache").stderr


def test_config_json_says_that_classes_do_not_exclude_each_other(tmp_path):
    net = Net()
    twos = net.Add(net.Mul(pooled(net, 3), np.float32(1e-9)), np.float32(2))
    model = net.save(tmp_path / "m.onnx", {"y": twos})
    write_json(tmp_path / "config.json", {"problem_type": "multi_label_classification"})
    scores = foveal.Predictor(model, device="cpu")(PICTURE).scores
    np.testing.assert_allclose(scores, [1 / (1 + np.exp(-2))] * 3, atol=1e-5)


def test_landmarks_are_not_logits(tmp_path):
    net = Net()
    logits = pooled(net, 196)
    points = net.Add(net.Mul(logits, np.float32(1e-5)), np.float32(0.5))
    with pytest.raises(foveal.InvalidInput, match="or some other numbers"):
        foveal.Predictor(net.save(tmp_path / "points.onnx", {"y": points}), device="cpu")
    model = net.save(tmp_path / "logits.onnx", {"z": logits})
    assert foveal.Predictor(model, device="cpu").task == "classify"


def test_a_second_head_is_not_dropped_in_silence(tmp_path, capfd):
    net = Net()
    model = net.save(tmp_path / "m.onnx", {"gender": pooled(net, 2), "glasses": pooled(net, 2)})
    foveal.Predictor(model, device="cpu")
    assert 'the output "glasses" is not read' in capfd.readouterr().err


def test_tokens_that_make_a_square_are_no_map(tmp_path):
    net = Builder()
    patches = net.Conv("images", np.ones((16, 3, 16, 16), np.float32), strides=[16, 16])
    tokens = net.Transpose(net.Reshape(patches, ints(1, 16, 16)), perm=[0, 2, 1])
    model = net.save(tmp_path / "m.onnx", {"last_hidden_state": tokens})
    assert foveal.Predictor(model, device="cpu").task == "embed"


def test_a_u_net_of_any_size_gets_one_that_it_can_halve(tmp_path):
    net = Builder((1, 3, "h", "w"))
    fine = net.Conv("images", np.ones((1, 3, 1, 1), np.float32))
    coarse = net.MaxPool(fine, kernel_shape=[32, 32], strides=[32, 32])
    joined = net.Add(fine, net.Resize(coarse, "", np.float32([1, 1, 32, 32])))
    model = net.save(tmp_path / "m.onnx", {"y": net.Sigmoid(joined)})
    assert foveal.Predictor(model, device="cpu")(PICTURE).map.shape == PICTURE.shape[:2]


@pytest.mark.parametrize(("swaps", "colours"), [(False, "bgr"), (True, "rgb")])
def test_the_graphs_own_mean_tells_the_colours(tmp_path, cli, swaps, colours):
    net = Net()
    pixels = net.Gather("images", ints(2, 1, 0), axis=1) if swaps else "images"
    net.planes = net.Sub(pixels, np.float32([103.53, 116.28, 123.675]).reshape(3, 1, 1))
    model = net.save(tmp_path / "m.onnx", {"y": pooled(net, 10)})
    assert recipe_of(cli, model)["input"]["colours"] == colours
