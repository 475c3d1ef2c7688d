"""Which files a second run may replace, remove or take as inputs."""

import json
import os
import shutil
import signal
import subprocess

import cv2
import pytest
from streaming import (
    FFMPEG,
    clip,
    detect,
    files_in,
    found,
    needs_ffmpeg,
    paint,
    parse,
    snapshot,
)

__all__ = ["detect"]

YOLO = ["-o", "out", "--format", "yolo"]


@pytest.fixture
def photos(tmp_path):
    for name, colour in {"a": (200, 0, 0), "b": (0, 200, 0), "c": (0, 0, 200)}.items():
        paint(tmp_path / f"in/{name}.png", colour)
    return tmp_path / "in"


def edit_in_place(file):
    """Changes one byte, and keeps the size and the time."""
    before = file.stat()
    content = b"2" + file.read_bytes()[1:]
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    return content


def test_an_edit_of_the_same_size_survives_every_kind_of_rerun(detect, tmp_path, photos):
    flags = [*YOLO, "--draw"]
    detect("in", *flags)
    edited = {name: edit_in_place(tmp_path / "out" / name) for name in ("labels/a.txt", "a.png")}
    result = detect("in", *flags, "-q")
    label, _ = parse(result.stdout)[0]["files"]
    assert label in result.stderr
    assert (tmp_path / "out" / label).read_text().startswith("0 ")
    detect("in", *flags, "--conf", 0.9)
    assert (tmp_path / "out" / label).read_text() == ""
    (photos / "a.png").write_bytes(b"")
    detect("in", *flags, status=1)
    assert edited.items() <= files_in(tmp_path / "out").items()


def test_an_edit_back_to_an_earlier_result_is_the_users(detect, tmp_path, photos):
    detect("in/a.png", *YOLO, "--conf", 0.9)
    detect("in/a.png", *YOLO)
    (tmp_path / "out/labels/a.txt").write_text("")
    detect("in/a.png", *YOLO)
    assert (tmp_path / "out/labels/a.txt").read_text() == ""

    (tmp_path / "out/labels/a.txt").unlink()
    detect("in/a.png", *YOLO)
    assert os.listdir(tmp_path / "out/labels") == ["a.txt"]


@pytest.mark.parametrize("edited", [False, True], ids=["own", "edited"])
def test_a_users_lines_and_coco_file_stay(detect, tmp_path, photos, edited):
    flags = ["-o", "out", "--format", "coco"]
    if edited:
        detect("in", *flags)
    (tmp_path / "out").mkdir(exist_ok=True)
    mine = {"detections.json": b"[1]\n", "detections.jsonl": b"{}\n"}
    for name, content in mine.items():
        (tmp_path / "out" / name).write_bytes(content)
    first = detect("in", *flags, "-q")
    assert detect("in", *flags, "--resume").stdout == ""
    files = files_in(tmp_path / "out")
    assert mine.items() <= files.items()
    [lines] = (tmp_path / "out").glob("detections-*.jsonl")
    [coco] = (tmp_path / "out").glob("detections-*.json")
    assert lines.read_text() == first.stdout
    assert len(json.loads(coco.read_text())) == 3
    assert lines.name in first.stderr


@pytest.mark.parametrize("inputs", [["ni"], ["*.bmp"], ["list.txt"], ["bad.png", "ni"]], ids=str)
def test_a_run_that_can_read_nothing_touches_nothing(detect, tmp_path, photos, inputs):
    (tmp_path / "list.txt").write_text("in/a.png\nin/b.png\n")
    paint(tmp_path / "bad.png", "red")
    detect("list.txt", "bad.png", *YOLO)
    photos.rename(tmp_path / "unmounted")
    (tmp_path / "bad.png").write_text("no")
    before = snapshot(tmp_path)
    for flags in (YOLO, [*YOLO, "--resume"], ["-o", "new/deep", "--format", "coco"]):
        assert "no input could be read" in detect(*inputs, *flags, status=2).stderr
    assert snapshot(tmp_path) == before


def test_what_cannot_be_opened_loses_nothing_in_a_partly_readable_run(detect, tmp_path, photos):
    names = ["in/a.png", "in/b.png"]
    shutil.copy(photos / "b.png", photos / "a.png")
    lines = detect(*names, *YOLO).stdout
    label = (tmp_path / "out/labels/a.txt").read_bytes()
    (photos / "a.png").unlink()
    assert "detections.jsonl.earlier" in detect(*names, *YOLO, status=1).stderr
    assert (tmp_path / "out/labels/a.txt").read_bytes() == label
    result = detect(*names, *YOLO, "--conf", 0.9, status=1)
    assert files_in(tmp_path / "out") == {
        "labels/a.txt.earlier": label,
        "labels/b.txt": b"",
        "detections.jsonl": result.stdout.encode(),
        "detections.jsonl.earlier": lines.encode(),
    }


def test_the_lines_of_an_unmounted_drive_are_kept(detect, tmp_path, photos):
    paint(tmp_path / "in/drive/day/z.png", "red")
    lines = detect("in", *YOLO).stdout
    shutil.rmtree(tmp_path / "in/drive/day")
    detect("in", *YOLO)
    assert (tmp_path / "out/detections.jsonl.earlier").read_text() == lines
    assert (tmp_path / "out/labels/drive/day/z.txt").exists()


@needs_ffmpeg
def test_a_missing_ffmpeg_removes_nothing(detect, tmp_path):
    clip(tmp_path / "a.mkv", 4)
    detect("a.mkv", *YOLO, "--draw")
    before = snapshot(tmp_path)
    detect("a.mkv", *YOLO, "--draw", env={"FOVEAL_FFMPEG": tmp_path / "none"}, status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("moved", ["project", "output", "inputs"])
def test_results_are_replaced_after_a_move(detect, tmp_path, moved):
    paint(tmp_path / "p/in/a.png", (200, 0, 0))
    detect("p/in", "-o", "p/out", "--format", "yolo", "--draw")
    old, new, inputs, output = {
        "project": ("p", "q", "q/in", "q/out"),
        "output": ("p/out", "out", "p/in", "out"),
        "inputs": ("p/in", "in", "in", "p/out"),
    }[moved]
    (tmp_path / old).rename(tmp_path / new)
    if moved != "inputs":
        paint(tmp_path / inputs / "a.png", (0, 200, 0))
    lines = detect(inputs, "-o", output, "--format", "yolo", "--conf", 0.9).stdout
    assert files_in(tmp_path / output) == {"labels/a.txt": b"", "detections.jsonl": lines.encode()}


def test_another_input_of_the_same_name_replaces_nothing(detect, tmp_path, photos):
    paint(tmp_path / "other/a.png", "blue")
    detect("in", *YOLO)
    labels = files_in(tmp_path / "out/labels")
    detect("other", *YOLO, "--conf", 0.5)
    assert labels.items() < files_in(tmp_path / "out/labels").items()


def test_files_of_another_format_stay_only_while_they_are_current(detect, tmp_path, photos):
    for flags in (["--format", "coco"], ["--format", "yolo"], ["--draw"], []):
        detect("in/a.png", "-o", "out", *flags)
    current = {"detections.jsonl", "detections.json", "labels/a.txt", "a.png"}
    assert set(files_in(tmp_path / "out")) == current
    detect("in/a.png", "-o", "out", "--conf", 0.9)
    assert set(files_in(tmp_path / "out")) == {"detections.jsonl"}


@needs_ffmpeg
def test_frames_belong_to_one_video(detect, tmp_path):
    stem = "v" * 230
    clip(tmp_path / f"x/{stem}.mkv", 5)
    detect("x", *YOLO)
    clip(tmp_path / f"x/{stem}.mkv", 2, start=1)
    clip(tmp_path / f"y/{stem}.mkv", 3)
    lines = parse(detect("x", "y", *YOLO).stdout)
    files = files_in(tmp_path / "out")
    assert len(files) == 6
    assert [files[line["files"][0]][:1] for line in lines] == [b"1", b"2", b"0", b"1", b"2"]
    assert ["-" in line["files"][0] for line in lines] == [False] * 2 + [True] * 3


@pytest.mark.parametrize("first", ["in/run1", "in"])
def test_another_runs_pictures_are_not_inputs(detect, tmp_path, photos, first):
    want = found(detect("in", "-o", first, "--draw"))
    assert found(detect("in", "-o", "in/run2", "--draw")) == want
    assert found(detect("in/**/*.png")) == want
    assert len(found(detect("in/run2"))) == 3
    paint(photos / "run2/a.png", "blue")
    assert found(detect("in"))[3:] == [("in/run2/a.png", ["blue"])]


def as_text(file):
    return file.read_bytes().decode(errors="surrogateescape")


def test_results_from_a_pipe_are_never_replaced(detect, tmp_path, photos):
    flags = ["-o", "out", "--format", "coco", "--draw"]
    kept = set()
    for source, stdin in (("-", "a.png"), ("/dev/stdin", "b.png"), ("in", "c.png")):
        detect(source, *flags, stdin=as_text(photos / stdin))
        now = set(files_in(tmp_path / "out").values())
        assert kept < now
        kept = now


@needs_ffmpeg
def test_a_camera_that_is_stopped_keeps_its_drawn_video(detect, cli, tmp_path):
    camera = [FFMPEG, "-v", "quiet", "-f", "lavfi", "-i", "testsrc=s=64x64", "-c:v", "ffv1"]
    command = [cli.path, *detect.command("-", "-o", "out", "--draw")]
    with (
        subprocess.Popen([*camera, "-f", "matroska", "-"], stdout=subprocess.PIPE) as source,
        subprocess.Popen(command, cwd=tmp_path, stdin=source.stdout, stdout=subprocess.PIPE) as run,
    ):
        printed = run.stdout.readline()
        run.send_signal(signal.SIGINT)
        printed += run.stdout.read()
    assert (tmp_path / "out/detections.jsonl.partial").read_bytes() == printed
    drawn = cv2.VideoCapture(str(tmp_path / "out/stdin.mp4"))
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == len(printed.splitlines())


@needs_ffmpeg
def test_a_pipe_is_appended_to_a_resumed_run(detect, tmp_path):
    flags = ["-o", "out", "--format", "coco", "--resume"]
    printed = "".join(
        detect("-", *flags, stdin=as_text(clip(tmp_path / "a.mkv", frames))).stdout
        for frames in (3, 2, 2)
    )
    assert [line["frame"] for line in parse(printed)] == [0, 1, 2, 0, 1, 0, 1]
    files = files_in(tmp_path / "out")
    assert files.pop("detections.jsonl").decode() == printed
    assert len({row["image_id"] for row in json.loads(files.pop("detections.json"))}) == 7
    assert files == {}
