"""What a model's outputs mean is read from its graph, with no recipe and no metadata."""

import functools
import json

import exporters
import numpy as np
import onnx
import pytest
from agreement import reference
from detector_models import Builder, detector, head_model, white, write_recipe, yolov8_head
from exporters import CELL_SIZES, CELLS, CLASSES, PICTURE, SIDES, Net, export, ints

import foveal

tomllib = pytest.importorskip("tomllib")

# The networks are random, so all are fed alike. Everything about the outputs is left to be read.
FEEDING = "conf = 0.01\n[input]\ncolours = 'rgb'\nscale = 0.00392156862745098\nmean = 0\nstd = 1\n"


def named(function):
    return function.__name__


@pytest.fixture(scope="module")
def best_of(tmp_path_factory):
    """A network's best box, score and class for the picture, by ONNX Runtime and NumPy."""

    @functools.cache
    def best(network):
        path = tmp_path_factory.mktemp("plain") / "m.onnx"
        export(path, network, lambda net, boxes, scores: {"b": net.corners(boxes), "s": scores})
        found = reference(path, {"images": np.float32(PICTURE.transpose(2, 0, 1)[None] / 255)})
        row, kind = np.unravel_index(found["s"][0].argmax(), found["s"][0].shape)
        return [*found["b"][0, row].clip(0, SIDES), found["s"][0, row, kind], kind]

    return best


def assert_best(model, want, keys="", device="cpu"):
    __tracebackhide__ = True
    found = detector(model, device, recipe=write_recipe(model.parent, FEEDING + keys))(PICTURE)
    np.testing.assert_allclose(found.boxes[0], want[:4], atol=0.5)
    np.testing.assert_allclose([found.scores[0], found.classes[0]], want[4:], atol=1e-4)


def inspect(cli, model, *flags):
    done = cli("inspect", model, "--toml", "--device", "cpu", *flags, env={"FOVEAL_LOG": "debug"})
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("tail", exporters.TAILS, ids=named)
@pytest.mark.parametrize("network", exporters.NETWORKS, ids=named)
def test_any_tail_on_any_network(tmp_path, best_of, network, tail):
    model = export(tmp_path / "m.onnx", network, tail, channels_last=tail is exporters.tensorflow)
    assert_best(model, best_of(network))


@pytest.mark.emulated
@pytest.mark.parametrize(
    "tail", [exporters.tensorflow, exporters.coco_boxes, exporters.split_for_quantizing], ids=named
)
def test_orders_and_codings_on_each_device(tmp_path, best_of, device, tail):
    model = export(tmp_path / "m.onnx", exporters.yolo26, tail)
    assert_best(model, best_of(exporters.yolo26), device=device)


@pytest.mark.parametrize("form", ["packed", "apart", "repeated"])
@pytest.mark.parametrize(
    "network", [exporters.yolov5, exporters.darknet, exporters.yolox], ids=named
)
def test_objectness_counts_once(tmp_path, best_of, network, form):
    def tail(net, boxes, scores):
        objectness, classes = net.parts
        if form == "apart":
            return {"a": objectness, "b": boxes, "c": classes}
        return {"y": net.join(boxes, objectness, classes if form == "packed" else scores)}

    assert_best(export(tmp_path / "m.onnx", network, tail), best_of(network))


@pytest.mark.parametrize(
    ("network", "tail", "family"),
    [
        (exporters.yolov8, exporters.ultralytics, "yolov8"),
        (exporters.yolov8, exporters.mmdeploy, "end-to-end"),
        (exporters.yolov8, exporters.paddle, "paddle"),
        (exporters.yolo26, exporters.end_to_end, "end-to-end"),
        (exporters.yolov5, exporters.deepstream, "yolov5"),
        (exporters.darknet, exporters.pytorch_yolov4, "darknet"),
        (exporters.yolox, exporters.yolov7_nms, "yolox-decoded"),
        (exporters.retinanet, exporters.mmdeploy, "mmdeploy"),
        (exporters.retinanet, exporters.tensorflow, "tensorflow"),
        (exporters.rt_detr, exporters.rt_detr_deploy, "rt-detr-deploy"),
    ],
)
def test_the_network_tells_the_family_and_needs_no_probe(tmp_path, cli, network, tail, family):
    done = inspect(cli, export(tmp_path / "m.onnx", network, tail), "--cache-dir", tmp_path / "new")
    assert tomllib.loads(done.stdout)["base"] == family
    assert "read from the graph in" in done.stderr


@pytest.mark.parametrize(
    ("tail", "nms"),
    [(exporters.deepstream, "exact"), (exporters.end_to_end, "none"), (exporters.mmdeploy, "none")],
)
def test_nms_is_done_unless_the_graph_has_no_need(tmp_path, cli, tail, nms):
    done = inspect(cli, export(tmp_path / "m.onnx", exporters.yolov8, tail))
    assert tomllib.loads(done.stdout)["output"]["nms"] == nms


@pytest.mark.parametrize("background", ["first", "last"])
@pytest.mark.parametrize("form", ["logits", "softmax", "spelled"])
def test_the_probe_finds_a_softmaxs_background(tmp_path, form, background):
    net = Net()
    boxes, _ = exporters.retinanet(net)
    bias = np.float32([6, 0, 0] if background == "first" else [0, 0, 6])
    scores = net.Add(net.layer(3), bias)
    if form == "softmax":
        scores = net.Softmax(scores)
    elif form == "spelled":
        powers = net.Exp(net.Sub(scores, net.ReduceMax(scores, axes=[2])))
        scores = net.Div(powers, net.ReduceSum(powers, ints(2)))
    model = net.save(tmp_path / "m.onnx", {"a": boxes, "b": scores})
    found = detector(model, recipe=write_recipe(tmp_path, FEEDING), conf=0)(PICTURE)
    assert len(found) > 0 and found.scores.max() < 0.5
    assert bias.argmax() not in found.classes


@pytest.mark.parametrize("tail", [exporters.deepstream, exporters.pytorch_yolov4], ids=named)
def test_the_probe_settles_boxes_that_the_graph_hides(tmp_path, best_of, tail):
    def network(net):
        boxes, scores = exporters.yolov8(net)
        return net.hidden(boxes), scores

    assert_best(export(tmp_path / "m.onnx", network, tail), best_of(exporters.yolov8))


def no_rows(net, boxes, scores):
    kept = net.NonZero(net.Greater(net.Reshape(net.best(scores)[0], ints(-1)), np.float32(2)))
    rows = exporters.deepstream(net, net.hidden(boxes), scores)["output"]
    return {"y": net.Gather(rows, net.Reshape(kept, ints(-1)), axis=1)}


def in_cells(net, boxes, scores):
    return {"y": net.join(net.Div(boxes, np.float32(8)), scores)}


def from_the_middle(net, boxes, scores):
    return {"y": net.join(net.Sub(net.corners(boxes), SIDES / 2), scores)}


def with_a_vector(net, boxes, scores):
    return {"y": net.join(boxes, scores, net.layer(5))}


def undecoded(net, _, scores):
    return {"loc": net.layer(4), "conf": scores}


def by_level(net, boxes, scores):
    rows = net.join(boxes, scores)
    cuts = {"a": (0, 96), "b": (96, 120)}
    return {name: net.Slice(rows, ints(a), ints(b), ints(1)) for name, (a, b) in cuts.items()}


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (no_rows, "the probe picture gave none, so set output.coding"),
        (in_cells, "run to 12 across an input of 64x96.*set output.units"),
        (from_the_middle, "from its top left corner"),
        (with_a_vector, 'column 7 of "y" is not a box.*set output.class_count'),
        (undecoded, "offsets from anchors, which are not in the graph"),
        (by_level, "boxes of each level apart"),
    ],
)
def test_what_is_not_settled_is_refused(tmp_path, tail, message):
    with pytest.raises(foveal.InvalidInput, match=f"m.onnx: .*{message}"):
        detector(export(tmp_path / "m.onnx", exporters.yolov8, tail))


def test_one_line_settles_what_is_open(tmp_path, best_of):
    model = export(tmp_path / "m.onnx", exporters.yolov8, with_a_vector)
    assert_best(model, best_of(exporters.yolov8), "[output]\nclass_count = 3")

    def tail(net, boxes, scores):
        return {"a": net.Gather(net.hidden(boxes), ints(1, 0, 3, 2), axis=2), "b": scores}

    model = export(tmp_path / "m.onnx", exporters.yolov8, tail, channels_last=True)
    with pytest.raises(foveal.InvalidInput, match="may give y before x, so set output.order"):
        detector(model)
    assert_best(model, best_of(exporters.yolov8), "[output]\norder = 'yx'")


def test_a_refusal_offers_only_what_fits(tmp_path):
    # Whole numbers come last, and the boxes are in pixels, so this is no YOLOv5 and no RT-DETR.
    head = np.zeros((1, 84, 6), np.float32)
    head[0, 0] = [10, 20, 30, 40, 0.9, 1]
    with pytest.raises(foveal.InvalidInput, match=r"\): yolov8, deepstream, yolox-decoded$"):
        detector(head_model(tmp_path / "m.onnx", head))


@pytest.mark.parametrize(
    ("tail", "recipe", "shown"),
    [
        (exporters.deepstream, "yolov5", r'columns = \["box", "score", "class"\]'),
        (exporters.deepstream, "yolov8", r'columns = \["box", "score", "class"\]'),
        (exporters.assigned_in_place, "yolov8", 'coding = "corners"'),
        (exporters.pytorch_yolov4, "boxes-scores", 'units = "canvas"'),
    ],
)
def test_a_recipe_that_the_graph_disproves_is_refused(tmp_path, tail, recipe, shown):
    with pytest.raises(foveal.InvalidInput, match=f"the graph shows that output.{shown}"):
        detector(export(tmp_path / "m.onnx", exporters.yolov8, tail), recipe=recipe)


@pytest.mark.parametrize(
    ("tail", "keys", "message"),
    [
        (exporters.pytorch_yolov4, "units = 'pixels'", "within the input's first pixel"),
        (exporters.deepstream, "columns = ['box', 'skip', 'score']", "2, which is no probability"),
    ],
)
def test_a_stated_key_wins_but_an_impossible_result_is_an_error(tmp_path, tail, keys, message):
    model = export(tmp_path / "m.onnx", exporters.yolov8, tail)
    recipe = write_recipe(tmp_path, f"[output]\n{keys}")
    with pytest.raises(foveal.InvalidInput, match=message):
        detector(model, recipe=recipe)(PICTURE)


def extras_tail(kind):
    def tail(net, boxes, scores):
        if kind == "masks":
            planes = net.Conv(net.planes, net.weights(5, 3, 4, 4), strides=[4, 4])
            return {"y": net.join(boxes, scores, net.layer(5)), "z": planes}
        rows = net.Reshape(net.layer(6), ints(1, -1, 2, 3))
        points = net.Mul(net.Add(net.columns(rows, 0, 2), CELLS[:, None]), CELL_SIZES[:, None])
        if kind == "scored points":
            points = net.join(points, net.Sigmoid(net.columns(rows, 2, 3)))
        points = net.Reshape(points, ints(1, len(CELLS), -1))
        parts = (points, scores) if kind == "points first" else (scores, points)
        return {"y": net.join(boxes, *parts)}

    return tail


@pytest.mark.parametrize("recipe", [None, "yolov8"])
@pytest.mark.parametrize("kind", ["masks", "points", "scored points"])
def test_extra_columns_are_not_classes(tmp_path, kind, recipe):
    model = export(tmp_path / "m.onnx", exporters.yolov8, extras_tail(kind))
    found = foveal.Predictor(model, recipe=recipe, device="cpu", labels=["a", "b", "c"])(PICTURE)
    assert len(found) > 0 and found.classes.max() < CLASSES
    if kind == "masks":
        assert len(found.masks) == len(found)
    else:
        assert found.keypoints.shape[1] == 2


def test_points_may_come_before_the_scores(tmp_path, best_of):
    model = export(tmp_path / "m.onnx", exporters.yolov8, extras_tail("points first"))
    assert_best(model, best_of(exporters.yolov8))


def pooled(net, width, layer=True):
    features = net.Conv(net.planes, net.weights(256, 3, 8, 8), strides=[8, 8])
    features = net.Flatten(net.GlobalAveragePool(net.Relu(features)))
    return net.Gemm(features, net.weights(256, width), net.weights(width)) if layer else features


def full_size(net, channels):
    coarse = net.Conv(net.planes, net.weights(channels, 3, 8, 8), strides=[8, 8])
    return net.Resize(coarse, "", np.float32([1, 1, 8, 8]), mode="linear")


OTHER_TASKS = {
    "logits": (lambda net: pooled(net, 10), "classify"),
    "softmax": (lambda net: net.Softmax(pooled(net, 256)), "classify"),
    "log softmax": (lambda net: net.LogSoftmax(pooled(net, 256)), "classify"),
    "sigmoid": (lambda net: net.Sigmoid(pooled(net, 256)), "classify"),
    "pooled": (lambda net: pooled(net, 0, layer=False), "embed"),
    "unit length": (lambda net: net.LpNormalization(pooled(net, 256)), "embed"),
    "class scores": (lambda net: full_size(net, 5), "semantic"),
    "class ids": (lambda net: net.ArgMax(full_size(net, 5), axis=1, keepdims=0), "semantic"),
    "depth": (lambda net: net.Relu(full_size(net, 1)), "dense"),
    "logits or a projection": (lambda net: pooled(net, 256), None),
    "classes or colours": (lambda net: full_size(net, 3), None),
}


@pytest.mark.parametrize("name", OTHER_TASKS)
def test_the_task_is_read_too(tmp_path, name):
    make, task = OTHER_TASKS[name]
    net = Net()
    model = net.save(tmp_path / "m.onnx", {"y": make(net)})
    if task is None:
        with pytest.raises(foveal.InvalidInput, match='"y" may hold'):
            foveal.Predictor(model, device="cpu")
        return
    predict = foveal.Predictor(model, device="cpu")
    assert predict.task == task
    predict(PICTURE)
    with pytest.raises(foveal.InvalidInput, match=f"its task is {task}"):
        detector(model)


def test_a_spelled_softmax_is_not_taken_twice(tmp_path):
    results = []
    for spelled in (False, True):
        net = Net()
        logits = net.Div(pooled(net, 10), np.float32(50))
        if spelled:
            logits = net.Div(power := net.Exp(logits), net.ReduceSum(power, ints(1)))
        model = net.save(tmp_path / "m.onnx", {"y": logits})
        results += [
            foveal.Predictor(model, recipe=r, device="cpu")(PICTURE) for r in (None, "imagenet")
        ]
    for result in results[1:]:
        np.testing.assert_allclose(result.scores, results[0].scores, rtol=1e-4)


def test_config_json_settles_a_vector(tmp_path):
    net = Net()
    model = net.save(tmp_path / "m.onnx", {"y": pooled(net, 256)})
    (tmp_path / "config.json").write_text(
        json.dumps({"id2label": {i: f"c{i}" for i in range(256)}})
    )
    assert foveal.Predictor(model, device="cpu").task == "classify"


@pytest.mark.parametrize("tail", [exporters.mmdeploy, exporters.tensorflow, extras_tail("masks")])
def test_what_inspect_prints_loads_back(tmp_path, cli, capfd, tail):
    model = export(tmp_path / "m.onnx", exporters.yolov8, tail)
    toml = inspect(cli, model).stdout
    marks = {line.split()[0]: line.split("# ")[1] for line in toml.splitlines() if "  # " in line}
    assert (marks["coding"], marks["colours"]) == ("known from the graph", "assumed")
    want, got = (detector(model, recipe=r)(PICTURE) for r in (None, write_recipe(tmp_path, toml)))
    assert len(want) > 0 and capfd.readouterr().err == ""
    for column in ("boxes", "scores", "classes"):
        np.testing.assert_array_equal(getattr(got, column), getattr(want, column))
    corrected = write_recipe(tmp_path, toml.replace('"rgb"', '"bgr"'))
    assert 'colours = "bgr"' in inspect(cli, model, "--recipe", corrected).stdout
    assert not np.array_equal(detector(model, recipe=corrected)(PICTURE).boxes, want.boxes)


def test_inspect_says_why_there_is_no_recipe(tmp_path, cli):
    model = export(tmp_path / "m.onnx", exporters.yolov8, in_cells)
    assert "set output.units" in cli("inspect", model).stdout
    assert "set output.units" in json.loads(cli("inspect", model, "--json").stdout)["recipe_error"]
    assert cli("inspect", model, "--toml").returncode == 2


def test_a_model_is_examined_once(tmp_path, cli):
    def how(model):
        lines = inspect(cli, model, "--cache-dir", tmp_path / "cache").stderr.splitlines()
        return [line.split(": read ")[1].split(" in ")[0] for line in lines if ": read " in line]

    model = head_model(tmp_path / "m.onnx", yolov8_head([[32, 32, 16, 16, 0, 0.9, 0]]))
    assert [how(model), how(model)] == [["from the graph and a probe"], ["from the cache"]]
    head_model(model, yolov8_head([[32, 32, 16, 16, 0, 0.8, 0]]))
    assert how(model) == ["from the graph and a probe"]
    detector(model).engine.save(tmp_path / "m.foveal")
    assert how(tmp_path / "m.foveal") == []


def test_a_recipe_that_stands_alone_keeps_its_own_defaults(tmp_path):
    """Its [input] leaves out the scale, which is then 1, and not the family's 1/255."""
    model = Builder()
    level = model.Div(model.ReduceMax("images"), np.float32(255))
    head = model.Mul(level, yolov8_head([[32, 32, 16, 16, 0, 0.9, 0]]))
    path = model.save(tmp_path / "m.onnx", {"y": model.Reshape(head, ints(1, 7, 84))})
    text = "[input]\ncolours = 'bgr'\n[output]\ncolumns = ['box', 'scores']\ncoding = 'centre'"
    found = detector(path, recipe=write_recipe(tmp_path, text))(white())
    np.testing.assert_allclose(found.scores, [0.9])


def with_tail(source, path, tail):
    """The corpus's YOLOv8 without its metadata, and with a tail on its boxes and scores."""
    model, net = onnx.load(source), Net()
    rows = net.Transpose(model.graph.output[0].name, perm=[0, 2, 1])
    outputs = tail(net, net.columns(rows, 0, 4), net.columns(rows, 4, 84))
    for name, value in outputs.items():
        net.Identity(value, outputs=[name])
    model.opset_import[0].version = 11
    del model.metadata_props[:], model.graph.output[:], model.graph.value_info[:]
    model.graph.node.extend(net.nodes)
    model.graph.initializer.extend(net.constants)
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def test_a_trained_model_that_finds_the_sign_shows_its_order(tmp_path, corpus, cli):
    def tail(net, boxes, scores):
        hidden = net.hidden(exporters.coco_boxes(net, boxes, scores)["a"])
        return {"a": net.Gather(hidden, ints(1, 0, 3, 2), axis=2), "b": scores}

    source = corpus / "models/detect/yolov8n_int8.onnx"
    model = with_tail(source, tmp_path / "m.onnx", tail)
    toml = inspect(cli, model).stdout
    for line in ('coding = "corner_size"', 'order = "yx"', 'units = "pixels"'):
        assert f"{line:44}  # known from the probe picture" in toml
    photo = foveal.read_image(corpus / "images/coco/000000000785.jpg")
    want, got = detector(source)(photo), detector(model)(photo)
    np.testing.assert_allclose(got.boxes[0], want.boxes[0], atol=0.5)


@pytest.mark.parametrize(
    ("name", "family", "keys"),
    [
        ("detect/yolov5n_fp16", "yolov5", {"columns": ["box", "objectness", "scores"]}),
        ("detect/yolov8n_int8", "yolov8", {"class_count": 80}),
        ("detect/yolo26n_e2e_int8", "end-to-end", {"coding": "corners", "nms": "none"}),
        ("detect/yolox_nano", "yolox", {"coding": "grid_exp"}),
        ("segment/yolov8n_seg_int8", "yolov8", {"class_count": 80, "mask_kind": "prototypes"}),
        ("pose/yolo11n_pose_qdq", "yolov8", {"class_count": 1, "keypoint_shape": [17, 3]}),
        ("face/ultraface_mask_640", "ultraface", {"background": "first", "units": "canvas"}),
        ("classify/mobilenet_v2_qdq", "imagenet", {"activation": "softmax"}),
    ],
)
def test_the_corpus_without_its_metadata(tmp_path, corpus, cli, name, family, keys):
    model = onnx.load(corpus / f"models/{name}.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx")
    done = inspect(cli, tmp_path / "m.onnx", "--cache-dir", tmp_path / "new")
    recipe = tomllib.loads(done.stdout)
    assert recipe["base"] == family and keys.items() <= recipe["output"].items()
    assert "read from the graph in" in done.stderr


def test_outputs_that_are_declared_for_another_size(tmp_path):
    """As in InsightFace's SCRFD: any input size, but the rows of 640 x 640."""
    net, outputs = Builder((1, 3, "h", "w")), {}
    for columns in (1, 4):
        for stride in (8, 16, 32):
            weights = np.full((2 * columns, 3, stride, stride), stride**-2 / 3, np.float32)
            level = net.Transpose(
                net.Conv("images", weights, strides=[stride] * 2), perm=[0, 2, 3, 1]
            )
            rows = net.Reshape(level, ints(-1, columns))
            outputs[f"{columns}_{stride}"] = net.Sigmoid(rows) if columns == 1 else rows
    model = onnx.load(net.save(tmp_path / "m.onnx", outputs))
    model.opset_import[0].version = 11
    for output in model.graph.output:
        stride = int(output.name.split("_")[1])
        output.type.tensor_type.shape.dim[0].dim_value = 2 * (640 // stride) ** 2
    onnx.save(model, tmp_path / "m.onnx")
    found = foveal.Predictor(tmp_path / "m.onnx", device="cpu", imgsz=64)
    assert found.recipe == "scrfd" and len(found(white())) > 0
