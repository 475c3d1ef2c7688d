"""What --resume leaves out, does again and refuses."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from streaming import (
    COLOURS,
    clip,
    colour_model,
    detect,
    files_in,
    found,
    needs_ffmpeg,
    paint,
    parse,
    snapshot,
)

__all__ = ["detect"]

FLAGS = ["-o", "out", "--format", "yolo"]
NAMES = [f"in/{colour}.png" for colour in sorted(COLOURS)]


@pytest.fixture(autouse=True)
def photos(tmp_path):
    for colour in COLOURS:
        paint(tmp_path / f"in/{colour}.png", colour)


def assert_as_after_one_run(detect, *inputs, status=0):
    shutil.rmtree(detect.folder / "whole", ignore_errors=True)
    detect(*inputs, "-o", "whole", "--format", "yolo", status=status)
    assert files_in(detect.folder / "out") == files_in(detect.folder / "whole")


def cut_short(folder, lines):
    """Makes a finished run look like one that stopped after some lines."""
    whole = (folder / "detections.jsonl").read_text().splitlines(keepends=True)
    (folder / "detections.jsonl").unlink()
    (folder / "detections.jsonl.partial").write_text("".join(whole[:lines]))


def test_forgetting_resume_drops_nothing(detect, tmp_path):
    earlier = detect("in", *FLAGS).stdout
    detect.stop_after(NAMES[:2], *FLAGS)
    assert (tmp_path / "out/detections.jsonl").read_text() == earlier
    before = snapshot(tmp_path)
    assert "resume it (--resume)" in detect("in", *FLAGS, status=2).stderr
    assert snapshot(tmp_path) == before
    (tmp_path / "out/detections.jsonl.partial").unlink()
    assert detect("in", *FLAGS, "--resume").stdout == earlier


def test_inputs_go_by_content(detect, tmp_path):
    for name, colour in (("a", "red"), ("b", "red"), ("c", "red")):
        paint(tmp_path / f"bmp/{name}.bmp", colour)
    detect.stop_after(["bmp/a.bmp", "bmp/b.bmp"], *FLAGS, number=signal.SIGKILL)
    before = (tmp_path / "bmp/a.bmp").stat()
    paint(tmp_path / "bmp/a.bmp", "blue")
    os.utime(tmp_path / "bmp/a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "bmp/b.bmp").touch()
    result = detect("bmp", *FLAGS, "--resume")
    assert found(result) == [("bmp/a.bmp", ["blue"]), ("bmp/c.bmp", ["red"])]
    assert_as_after_one_run(detect, "bmp")


def test_a_copied_project_and_a_renamed_model_resume(detect, tmp_path):
    detect.stop_after(NAMES[:2], *FLAGS)
    for folder in ("in", "out"):
        shutil.copytree(tmp_path / folder, tmp_path / "copy" / folder)
    detect.model = shutil.copy(detect.model, tmp_path / "renamed.onnx")
    flags = ["-o", "copy/out", "--format", "yolo", "--conf", 0.25, "--max-batch", 2]
    assert found(detect("copy/in", *flags, "--resume")) == [("copy/in/red.png", ["red"])]
    lines = parse((tmp_path / "copy/out/detections.jsonl").read_text())
    assert [line["source"] for line in lines] == [f"copy/{name}" for name in NAMES]


def test_a_renamed_input_has_one_line_and_an_unnamed_one_keeps_its_own(detect, tmp_path):
    detect("in", "-o", "out")
    (tmp_path / "in/blue.png").rename(tmp_path / "in/z.png")
    (tmp_path / "in/green.png").unlink()
    detect("in", "-o", "out", "--resume")
    lines = parse((tmp_path / "out/detections.jsonl").read_text())
    assert [line["source"] for line in lines] == ["in/green.png", "in/red.png", "in/z.png"]


def test_only_failures_that_may_pass_are_retried(detect, tmp_path):
    (tmp_path / "bad.png").write_text("no")
    inputs = ["late.png", "bad.png", "later/*.png", "in"]
    detect(*inputs, *FLAGS, status=1)
    paint(tmp_path / "late.png", "red")
    paint(tmp_path / "later/a.png", "blue")
    result = detect(*inputs, *FLAGS, "--resume", status=1)
    assert found(result) == [("late.png", ["red"]), ("later/a.png", ["blue"])]
    paint(tmp_path / "bad.png", "green")
    assert found(detect(*inputs, *FLAGS, "--resume")) == [("bad.png", ["green"])]
    assert_as_after_one_run(detect, *inputs)


def test_a_deleted_file_is_made_again(detect, tmp_path):
    detect("in", *FLAGS)
    (tmp_path / "out/labels/green.txt").unlink()
    assert found(detect("in", *FLAGS, "--resume")) == [("in/green.png", ["green"])]
    assert_as_after_one_run(detect, "in")


def test_a_line_stays_while_its_input_cannot_be_opened(detect, tmp_path):
    detect.stop_after(NAMES[:2], *FLAGS)
    (tmp_path / NAMES[0]).rename(tmp_path / "away")
    detect(*NAMES, *FLAGS, "--resume", status=1)
    (tmp_path / "away").rename(tmp_path / NAMES[0])
    assert_as_after_one_run(detect, "in")


def test_edited_lines_of_an_interrupted_run_are_kept_aside(detect, tmp_path):
    edited = detect.stop_after(NAMES, *FLAGS).replace('"label":"green"', '"label":"lemon"')
    (tmp_path / "out/detections.jsonl.partial").write_text(edited)
    assert len(found(detect("in", *FLAGS, "--resume"))) == 2
    aside = tmp_path / "out/detections.jsonl.partial.earlier"
    assert aside.read_text() == edited
    aside.unlink()
    assert_as_after_one_run(detect, "in")


@pytest.mark.parametrize("seed", range(2))
def test_any_series_of_changes_and_kills_ends_as_one_run(detect, tmp_path, seed):
    rng = random.Random(seed)
    names = [f"{i}.png" for i in range(8)]
    for name in names:
        paint(tmp_path / name, "red")
    for _ in range(4):
        for name in rng.sample(names[1:], 3):
            paint(tmp_path / name, tuple(rng.randrange(256) for _ in range(3)))
        (tmp_path / rng.choice(names[1:])).write_text("damaged")
        fresh = paint(tmp_path / f"new{len(names)}.png", "blue").name
        names.insert(rng.randrange(1, len(names)), fresh)
        detect.stop_after([fresh], *FLAGS, "--resume", number=signal.SIGKILL)
        detect(*names, *FLAGS, "--resume", status=1)
    for aside in tmp_path.glob("out/labels/*.txt.earlier*"):
        aside.unlink()
    assert_as_after_one_run(detect, *names, status=1)


@needs_ffmpeg
def test_a_replaced_video_starts_again(detect, tmp_path):
    clip(tmp_path / "a.mkv", 9)
    detect("a.mkv", *FLAGS)
    cut_short(tmp_path / "out", 6)
    clip(tmp_path / "a.mkv", 4, start=1)
    assert len(found(detect("a.mkv", *FLAGS, "--resume"))) == 4
    assert_as_after_one_run(detect, "a.mkv")


@needs_ffmpeg
def test_a_video_that_stopped_at_its_last_frame_is_finished(detect, tmp_path):
    clip(tmp_path / "a.mkv", 3)
    detect("a.mkv", *FLAGS)
    cut_short(tmp_path / "out", 3)
    index = tmp_path / "out/.foveal-detections"
    index.write_bytes(index.read_bytes().rpartition(b"\0e ")[0] + b"\0e")
    assert detect("a.mkv", *FLAGS, "--resume").stdout == ""
    assert_as_after_one_run(detect, "a.mkv")


@needs_ffmpeg
def test_a_video_goes_on_after_ffmpeg_was_missing_and_killed(detect, cli, tmp_path):
    clip(tmp_path / "a.mkv", 700)
    inputs = ["a.mkv", "in", "-o", "out", "--resume"]
    detect(*inputs, env={"FOVEAL_FFMPEG": tmp_path / "none"}, status=1)
    # The run cannot get far while nobody drains its output.
    pipes = {"stdout": subprocess.PIPE, "pipesize": 4096, "bufsize": 0}
    with subprocess.Popen([cli.path, *detect.command(*inputs)], cwd=tmp_path, **pipes) as process:
        printed = process.stdout.read(1)
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)
        *frames, failure = parse((printed + process.stdout.read()).decode())
    assert (process.returncode, "error" in failure) == (1, True)
    assert [line["frame"] for line in parse(detect(*inputs).stdout)] == [*range(len(frames), 700)]
    assert (tmp_path / "out/detections.jsonl").read_text() == detect("a.mkv", "in").stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--keep-fp32", "head"],
        ["--disable", "all"],
        ["--precision", "fp32"],
        ["--decoder", "cpu"],
        ["--iou", "0.1"],
        ["--max-det", "1"],
        ["--draw"],
    ],
    ids=lambda flags: flags[0],
)
def test_another_option_is_refused(detect, tmp_path, flags):
    detect(NAMES[0], *FLAGS)
    before = snapshot(tmp_path)
    error = detect("in", *FLAGS, "--resume", *flags, status=2).stderr
    assert f'this one has "{" ".join(flags)}' in error
    assert snapshot(tmp_path) == before


def test_a_run_of_0_4_resumes_if_its_recipe_means_the_same(detect, tmp_path):
    """The digest is the one that foveal 0.4.0 wrote for this model."""
    detect(NAMES[0], *FLAGS)
    journal = tmp_path / "out/.foveal-detections"
    older = re.sub(rb"\w+ --recipe", b"4837e37963cb4877 --recipe", journal.read_bytes())
    journal.write_bytes(older)
    (tmp_path / "r.toml").write_text("output.class_agnostic = true")
    refused = detect("in", *FLAGS, "--resume", "--recipe", "r.toml", status=2)
    assert "cannot resume" in refused.stderr
    assert [source for source, _ in found(detect("in", *FLAGS, "--resume"))] == NAMES[1:]


def test_external_weights_go_by_content(detect, tmp_path):
    model = onnx.load(detect.model)
    detect.model = tmp_path / "m.onnx"
    onnx.save(model, detect.model, save_as_external_data=True, location="m.data")
    detect(NAMES[0], *FLAGS)
    (np.fromfile(tmp_path / "m.data", np.float32) / 2).tofile(tmp_path / "m.data")
    assert 'm.onnx" stands for has changed' in detect("in", *FLAGS, "--resume", status=2).stderr


@pytest.mark.parametrize(
    ("file", "flags", "texts"),
    [
        (
            "r.toml",
            ["--recipe", "r.toml"],
            [f'base = "yolov8"\n[input]\nscale = {n}' for n in (0.001, 0.002)],
        ),
        ("l.txt", ["--recipe", "yolov8", "--labels", "l.txt"], ["a\nb\nc", "a\nc\nb"]),
        (
            "config.json",
            ["--recipe", "yolov8"],
            [json.dumps({"id2label": dict(enumerate(names))}) for names in ("abc", "acb")],
        ),
    ],
    ids=["recipe", "labels", "config"],
)
def test_side_files_go_by_content(detect, tmp_path, file, flags, texts):
    detect.model = colour_model(tmp_path / "bare.onnx", names=None)
    (tmp_path / file).write_text(texts[0])
    detect(NAMES[0], *FLAGS, *flags)
    (tmp_path / file).write_text(texts[0] + "\n")
    detect(NAMES[1], *FLAGS, *flags, "--resume")
    (tmp_path / file).write_text(texts[1])
    assert "cannot resume" in detect("in", *FLAGS, *flags, "--resume", status=2).stderr


def test_a_face_pack_goes_by_content(cli, corpus, tmp_path):
    (tmp_path / "pack").mkdir()
    shutil.copy(corpus / "models/face/yunet_n_dynamic.onnx", tmp_path / "pack/d.onnx")
    (tmp_path / "pack/pack.toml").write_text('[detection]\nmodel = "d.onnx"\n')

    def faces(pack, *args):
        flags = ["-o", "out", "--resume", "--device", "cpu"]
        return cli("faces", pack, *args, *flags, cwd=tmp_path)

    assert faces("pack", NAMES[0]).returncode == 0
    (tmp_path / "pack").rename(tmp_path / "moved")
    assert [line["source"] for line in parse(faces("moved", "in").stdout)] == NAMES[1:]
    assert "--disable all" in faces("moved", "in", "--disable", "all").stderr
    with (tmp_path / "moved/pack.toml").open("a") as pack:
        pack.write("[detection.input]\nsize = [320, 320]\n")
    assert 'pack.toml" stands for has changed' in faces("moved", "in").stderr
