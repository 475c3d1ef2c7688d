"""What becomes of a result whose input was deleted, renamed, moved or could not be read."""

import os
import shutil

import pytest
from streaming import FFMPEG, clip, detect, files_in, needs_ffmpeg, paint

__all__ = ["detect"]

YOLO = ["-o", "out", "--format", "yolo"]
STRICTER = ["--conf", 0.9]


@pytest.fixture
def labels(detect, tmp_path):
    """Runs over in/a.png, in/b.png and in/sub/c.png, and returns the folder of their labels."""
    for name, colour in {"a": (200, 0, 0), "b": (0, 200, 0), "sub/c": (0, 0, 200)}.items():
        paint(tmp_path / f"in/{name}.png", colour)
    detect("in", *YOLO)
    return tmp_path / "out/labels"


def test_a_deleted_photos_label_stays_until_the_settings_change(detect, tmp_path, labels):
    before = files_in(labels)
    (tmp_path / "in/a.png").unlink()
    shutil.rmtree(tmp_path / "in/sub")
    detect("in", *YOLO)
    assert files_in(labels) == before
    assert "moved aside" in detect("in", *YOLO, *STRICTER, "-q").stderr
    aside = {f"{name}.earlier": before[name] for name in ("a.txt", "sub/c.txt")}
    assert files_in(labels) == aside | {"b.txt": b""}


def test_inputs_that_a_run_did_not_look_for_keep_their_results(detect, tmp_path, labels):
    before = files_in(labels)
    (tmp_path / "in/sub").rename(tmp_path / "unmounted")
    shutil.copy(tmp_path / "unmounted/c.png", tmp_path / "copy.png")
    detect("in/b.png", "copy.png", *YOLO, *STRICTER)
    assert files_in(labels) == before | {"b.txt": b"", "copy.txt": b""}


@pytest.mark.parametrize("flags", [[], ["--resume"], STRICTER], ids=str)
def test_a_renamed_photo_has_one_label(detect, tmp_path, labels, flags):
    (labels / "sub/c.txt").write_text("mine")
    for old, new in (("b", "z"), ("a", "b"), ("sub/c", "y")):
        (tmp_path / f"in/{old}.png").rename(tmp_path / f"in/{new}.png")
    detect("in", *YOLO, *flags)
    assert set(files_in(labels)) == {"b.txt", "y.txt", "z.txt", "sub/c.txt"}


def test_deleting_one_of_two_copies_is_not_a_rename(detect, tmp_path, labels):
    shutil.copy(tmp_path / "in/a.png", tmp_path / "in/copy.png")
    detect("in", *YOLO)
    before = files_in(labels)
    (tmp_path / "in/a.png").unlink()
    detect("in", *YOLO)
    assert files_in(labels) == before


def test_moved_inputs_leave_no_files_of_another_format(detect, tmp_path, labels):
    before = files_in(labels)
    (tmp_path / "in").rename(tmp_path / "moved")
    detect("moved", "-o", "out")
    assert files_in(labels) == before
    detect("moved", "-o", "out", *STRICTER)
    assert files_in(labels) == {}


def test_moved_inputs_of_one_name_leave_no_tagged_file(detect, tmp_path):
    paint(tmp_path / "in/a.bmp", "red")
    paint(tmp_path / "in/a.png", "blue")
    detect("in", *YOLO)
    (tmp_path / "in").rename(tmp_path / "moved")
    detect("moved", *YOLO)
    assert len(os.listdir(tmp_path / "out/labels")) == 2


@needs_ffmpeg
def test_a_changed_video_that_cannot_be_read_has_its_frames_moved_aside(detect, tmp_path):
    inputs = ["v.mkv", paint(tmp_path / "a.png", "red"), *YOLO]
    no_ffmpeg = {"env": {"FOVEAL_FFMPEG": tmp_path / "none"}, "status": 1}
    clip(tmp_path / "v.mkv", 2)
    detect(*inputs)
    detect(*inputs, **no_ffmpeg)
    assert set(files_in(tmp_path / "out/labels")) == {"a.txt", "v_0.txt", "v_1.txt"}
    clip(tmp_path / "v.mkv", 2, start=1)
    detect(*inputs, **no_ffmpeg)
    assert set(files_in(tmp_path / "out/labels")) == {"a.txt", "v_0.txt.earlier", "v_1.txt.earlier"}


@needs_ffmpeg
def test_a_video_that_ffmpeg_has_no_decoder_for_is_retried(detect, tmp_path):
    limited = tmp_path / "ffmpeg"
    limited.write_text(f'#!/bin/sh\nexec "{FFMPEG}" -codec_whitelist h264 "$@"\n')
    limited.chmod(0o755)
    inputs = [clip(tmp_path / "v.mkv", 2), paint(tmp_path / "a.png", "red"), *YOLO, "--resume"]
    detect(*inputs, env={"FOVEAL_FFMPEG": limited}, status=1)
    detect(*inputs)
    assert set(files_in(tmp_path / "out/labels")) == {"a.txt", "v_0.txt", "v_1.txt"}
