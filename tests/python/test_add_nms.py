import json

import numpy as np
import onnx
import onnx.parser
import pytest
from agreement import assert_agrees, assert_same_detections, reference

import foveal

NAMES = ["num_det", "detection_boxes", "detection_scores", "detection_classes"]
# cx, cy, w, h, objectness and two classes. Row 1 overlaps row 0, and row 3 is too weak.
HEAD = np.array(
    [
        [50, 50, 20, 20, 1.0, 0.875, 0.625],
        [51, 50, 20, 20, 0.5, 1.0, 0.0],
        [10, 20, 4, 8, 0.5, 0.0, 0.5],
        [90, 90, 4, 4, 0.5, 0.25, 0.25],
    ],
    np.float32,
)


def head_model(folder, opset=13, columns=7):
    """The "picture" is the head itself, so a test sets every number."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}], metadata_props: ["author": "Zoë"]>
        g (float[batch,1,4,{columns}] images) => (float[batch,4,{columns}] head)
          <int64[3] shape = {{0,4,{columns}}}> {{ head = Reshape(images, shape) }}""")
    onnx.save(model, folder / "head.onnx")
    return folder / "head.onnx"


def add_nms(cli, model, output, *flags):
    result = cli("add-nms", model, "-o", output, *flags)
    assert result.returncode == 0, result.stderr
    return output


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize(("opset", "standard"), [(9, False), (11, True), (18, True)])
def test_the_outputs_are_the_plugins(cli, tmp_path, device, opset, standard, agnostic):
    flags = ["--standard"] * standard + ["--class-agnostic"] * agnostic
    source = head_model(tmp_path, opset)
    path = add_nms(cli, source, tmp_path / "nms.onnx", "--recipe=yolov5", "--max-det=9", *flags)
    feeds = {"images": np.stack([HEAD, HEAD * 0])[:, None]}

    rows = [([40, 40, 60, 60], 0.875, 0), ([40, 40, 60, 60], 0.625, 1), ([8, 16, 12, 24], 0.25, 1)]
    if agnostic:
        del rows[1]
    want = [np.zeros(shape) for shape in [(2, 1), (2, 9, 4), (2, 9), (2, 9)]]
    want[0][0] = len(rows)
    for slot, row in enumerate(rows):
        want[1][0, slot], want[2][0, slot], want[3][0, slot] = row
    want = dict(zip(NAMES, want, strict=True))
    engine = foveal.Engine(path, device=device, effort="quick")
    assert_agrees(engine.run(feeds), want)
    assert not engine.run({"images": feeds["images"][1:]})["num_det"].any()

    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=standard)
    assert [output.name for output in model.graph.output] == NAMES
    domains = {entry.domain: entry.version for entry in model.opset_import}
    assert domains == ({"": opset} if standard else {"": opset, "TRT": 1})
    assert {entry.key: entry.value for entry in model.metadata_props}["author"] == "Zoë"
    if standard:
        assert_agrees(reference(path, feeds), want)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("yolox_nano", []), ("yolov5n_fp16", ["--standard"]), ("yolov8n_int8", [])],
)
def test_a_real_model_finds_the_same_objects(cli, corpus, tmp_path, name, flags):
    source = corpus / "models" / "detect" / f"{name}.onnx"
    path = add_nms(cli, source, tmp_path / "nms.onnx", *flags)
    photo = corpus / "images" / "coco" / "000000000785.jpg"
    want, got = (
        json.loads(cli("detect", model, photo, "--device=cpu").stdout)["detections"]
        for model in (source, path)
    )
    assert want
    assert_same_detections(got, want, 0.25)
    assert got[0].get("label") == want[0].get("label")
    assert "needs no NMS" in cli("add-nms", path, "-o", tmp_path / "twice.onnx").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recipe=yolov5", "--standard"], "needs opset 11"),
        (["--recipe=yolov5", "--iou=0"], "--iou"),
        (["--recipe=yolov5", "--max-det=0"], "--max-det"),
        (["--recipe=fastestdet"], "head.onnx"),
    ],
)
def test_a_refusal_writes_nothing(cli, tmp_path, flags, message):
    result = cli("add-nms", head_model(tmp_path, 10), "-o", tmp_path / "nms.onnx", *flags)
    assert result.returncode == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["head.onnx"]


def test_the_source_is_never_replaced(cli, tmp_path):
    source = head_model(tmp_path)
    before = source.read_bytes()
    assert "would replace" in cli("add-nms", source, "-o", source, "--recipe=yolov5").stderr
    assert source.read_bytes() == before
