"""A tiny detector and its inputs, for the tests of the streaming pipeline."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

COLOURS = ["red", "green", "blue"]
# In a 64x64 picture, as x1, y1, x2, y2.
BOXES = [[4, 24, 28, 56], [34, 30, 60, 44], [40, 48, 56, 60]]
FFMPEG = shutil.which(os.environ.get("FOVEAL_FFMPEG", "ffmpeg"))
needs_ffmpeg = pytest.mark.skipif(FFMPEG is None, reason="no ffmpeg")


def colour_model(path, names=COLOURS):
    """A YOLOv8 head with a fixed box for each colour channel, scored by the channel's mean."""
    constant = np.zeros((1, 7, 84), np.float32)
    spread = np.zeros((7, 84, 3), np.float32)
    for i, (x1, y1, x2, y2) in enumerate(BOXES):
        constant[0, :4, i] = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        spread[4 + i, i, i] = 1
    weights = {"spread": spread.reshape(-1, 3, 1, 1), "bias": constant.ravel()}
    weights["shape"] = np.array([0, 7, 84])
    graph = helper.make_graph(
        [
            helper.make_node("GlobalAveragePool", ["images"], ["means"]),
            helper.make_node("Conv", ["means", "spread", "bias"], ["head"]),
            helper.make_node("Reshape", ["head", "shape"], ["output0"]),
        ],
        "colours",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, 64, 64])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, ["batch", 7, 84])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    if names:
        helper.set_model_props(model, {"names": repr(dict(enumerate(names))), "task": "detect"})
    onnx.save(model, path)
    return path


def paint(path, colour, size=(64, 64), kind=None):
    """A picture of one colour, named as in COLOURS or given as RGB."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(colour, str):
        colour = tuple(255 * (name == colour) for name in COLOURS)
    Image.new("RGB", size, colour).save(path, kind)
    return path


def parse(text):
    assert text == "" or text.endswith("\n")
    return [json.loads(line) for line in text.encode().splitlines()]


def labels_of(line):
    return [detection["label"] for detection in line["detections"]]


def found(result):
    """Each line of a run's output as (source, labels or the error)."""
    return [(line["source"], line.get("error") or labels_of(line)) for line in parse(result.stdout)]


def files_in(folder):
    """Every file by its relative name, but for foveal's own records."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in files
        if file.name not in (".foveal-files", ".foveal-detections")
    }


def snapshot(folder):
    """Everything in a folder, to see that nothing was touched."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in folder.rglob("*")
    }


def stop_after(command, folder, names, number=signal.SIGINT):
    """Runs a command that reads a list on stdin, and signals it once these names have lines."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(list(map(str, command)), cwd=folder, **pipes) as process:
        print(*names, sep="\n", file=process.stdin)
        printed = "".join(process.stdout.readline() for _ in names)
        process.send_signal(number)
        assert process.wait() == -number
    return printed


def clip(path, frames, start=0):
    """A lossless video of red, green and blue frames in turn."""
    pixels = np.zeros((frames, 64, 64, 3), np.uint8)
    for i in range(frames):
        pixels[i, ..., (start + i) % 3] = 255
    source = ["-v", "error", "-f", "rawvideo", "-pixel_format", "rgb24", "-video_size", "64x64"]
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [FFMPEG, *source, "-i", "-", "-c:v", "ffv1", "-y", path]
    subprocess.run(command, input=pixels.tobytes(), check=True)
    return path


class Detect:
    """`foveal detect` with the colour model, run in `folder`."""

    def __init__(self, cli, folder, model):
        self.cli, self.folder, self.model = cli, folder, model

    def command(self, *args, device="cpu"):
        return ["detect", self.model, *args, "--device", device, "--effort", "quick"]

    def stop_after(self, names, *args, number=signal.SIGINT):
        command = [self.cli.path, *self.command("-", *args)]
        return stop_after(command, self.folder, names, number)

    def __call__(self, *args, status=0, device="cpu", **options):
        result = self.cli(*self.command(*args, device=device), cwd=self.folder, **options)
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture
def detect(cli, tmp_path, tmp_path_factory):
    return Detect(cli, tmp_path, colour_model(tmp_path_factory.mktemp("model") / "colours.onnx"))
