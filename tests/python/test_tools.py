"""What the commands build, inspect, bench, verify and add-nms do, called from Python."""

import json
import re
import sys

import numpy as np
import pytest
from streaming import colour_model, paint
from test_add_nms import head_model
from toys import classifier, noise, write_model

import foveal


def test_build_writes_a_file_that_inspect_describes_as_the_command_does(cli, tmp_path):
    file = tmp_path / "m.foveal"
    engine = foveal.build(classifier(tmp_path), file, device="cpu", max_batch=4, keep_fp32="c")
    assert engine.run({"x": noise(2, 3, 8, 8)})["y"].shape == (2, 5)
    found = foveal.inspect(file, batch=2, device="cpu")
    assert found == json.loads(cli("inspect", file, "--batch=2", "--json", "--device=cpu").stdout)
    assert (found["format"], found["max_batch"], found["keep_fp32"]) == ("foveal", 4, ["c"])
    assert found["plan"]["shapes"] == {"x": [2, 3, 8, 8]}


def test_inspect_prints_each_steps_precision_with_its_reason(cli, tmp_path):
    model = classifier(tmp_path)
    steps = foveal.inspect(model, keep_fp32="c", device="cpu")["plan"]["steps"]
    text = cli("inspect", model, "--keep-fp32=c", "--device=cpu").stdout
    reasons = dict(re.findall(r"^  \[(\d+)\] +(.+)", text, re.MULTILINE))
    shown = [(name, reasons[note]) for name, note in re.findall(r"(\w+) \[(\d+)\] ", text)]
    assert shown == [(step["precision"], step["reason"]) for step in steps]
    assert shown[0][0] == "fp32" and "--keep-fp32" in shown[0][1]


def test_bench_takes_arrays_and_files(tmp_path):
    model, batch = classifier(tmp_path), noise(3, 3, 8, 8)
    np.save(tmp_path / "x.npy", batch)
    quick = {"duration": 0, "warm_up": 0, "iterations": 4, "device": "cpu"}
    for inputs in ({"x": batch}, tmp_path / "x.npy", [f"x={tmp_path}/x.npy"]):
        result = foveal.bench(model, inputs, **quick)
        assert (result["shapes"], result["with_copies"]["samples"]) == ("x:3x3x8x8", 4)
    assert foveal.bench(model, input_shapes={"x": (2, 3, 8, 8)}, **quick)["batch"] == 2


def test_verify_gives_the_commands_verdict_as_data(cli, tmp_path):
    model = colour_model(tmp_path / "colours.onnx")
    paint(tmp_path / "green.png", "green")
    result = foveal.verify(model, tmp_path / "green.png", device="cpu")
    assert result["report"] == cli("verify", model, tmp_path / "green.png", "--device=cpu").stdout
    assert result["agrees"] and [sample["detections"] for sample in result["samples"]] == [1]


def test_verify_names_the_layer_that_differs(tmp_path):
    text = "(float16[2] x) => (float16[2] y) { [square] y = Mul(x, x) }"
    model = write_model(tmp_path, text)
    assert foveal.verify(model, {"x": np.float16([1, 2])}, device="cpu")["agrees"]
    result = foveal.verify(model, {"x": np.float16([1, 300])}, device="cpu")
    assert (result["agrees"], result["layer"]) == (False, "square")


def test_add_nms_writes_what_the_command_does(cli, tmp_path):
    model = head_model(tmp_path)
    foveal.add_nms(model, tmp_path / "a.onnx", recipe="yolov5", conf=0.5, max_det=7, standard=True)
    flags = ["--recipe=yolov5", "--conf=0.5", "--max-det=7", "--standard"]
    assert cli("add-nms", model, "-o", tmp_path / "b.onnx", *flags).returncode == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: foveal.verify(model, [], device="cpu"), "is empty"),
        (lambda model: foveal.verify(model, {}, device="cpu"), "is empty"),
        (lambda model: foveal.verify(model, noise(1, 3, 8, 8), device="cpu"), "expected paths"),
        (lambda model: foveal.bench(model, {"z": noise(1)}, device="cpu"), '"z"'),
        (lambda model: foveal.bench(model, iterations=0, device="cpu"), "at least 1"),
        (lambda model: foveal.inspect(model, batch=0, device="cpu"), "at least 1"),
        (lambda model: foveal.build(model, model, device="cpu"), "will not replace"),
        (lambda model: foveal.add_nms(model, model), "would replace the model"),
    ],
)
def test_a_mistake_is_named(tmp_path, call, message):
    with pytest.raises(foveal.InvalidInput, match=message):
        call(classifier(tmp_path))


def test_a_star_import_hides_no_module_of_pythons():
    names = {}
    exec("from foveal import *", names)
    assert names["Detector"] is foveal.Detector
    assert not names.keys() & sys.stdlib_module_names
