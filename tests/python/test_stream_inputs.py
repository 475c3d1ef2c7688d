"""What `foveal detect` takes: files, folders, patterns, lists, stdin and video."""

import json
import os
import pty
import select
import subprocess

import cv2
import numpy as np
import pytest
from agreement import assert_same_detections
from PIL import Image
from streaming import (
    COLOURS,
    FFMPEG,
    detect,
    files_in,
    found,
    labels_of,
    needs_ffmpeg,
    paint,
    parse,
)

__all__ = ["detect"]


def test_a_folder_is_walked_in_order_and_strays_are_counted(detect, tmp_path):
    paint(tmp_path / "in/b.jpg", "green", kind="PNG")
    paint(tmp_path / "in/a/deep.webp", "red")
    paint(tmp_path / "in/c", "blue", kind="BMP")
    (tmp_path / "in/d.jpg").write_text("<html>")
    (tmp_path / "in/notes.txt").write_text("in/b.jpg")
    (tmp_path / "in/._b.jpg").write_bytes(b"\0\5\x16\7")
    (tmp_path / "in/a/loop").symlink_to("..")
    os.mkfifo(tmp_path / "in/pipe.jpg")
    result = detect("in", status=1)
    assert found(result) == [
        ("in/a/deep.webp", ["red"]),
        ("in/b.jpg", ["green"]),
        ("in/c", ["blue"]),
        ("in/d.jpg", "not a JPEG, PNG, WebP, BMP or TIFF image"),
    ]
    assert "3 images, 1 failed, 3 other files skipped" in result.stderr
    assert "slowest stage: " in result.stderr


@pytest.mark.emulated
@pytest.mark.parametrize("batch", [1, 7])
def test_results_keep_their_order_around_bad_inputs(detect, tmp_path, device, batch):
    want = []
    for i in range(60):
        # The large ones decode last.
        side = 900 if i % 20 == 0 else 64
        file = paint(tmp_path / f"in/{i:02}.png", COLOURS[i % 3], (side, side))
        want.append((f"in/{file.name}", [COLOURS[i % 3]]))
        if i % 11 == 5:
            file.write_bytes(file.read_bytes()[:50])
            want[-1] = (f"in/{file.name}", "PNG is cut short after 50 bytes")
    assert found(detect("in", "--max-batch", batch, device=device, status=1)) == want


def test_patterns_and_missing_files(detect, tmp_path):
    for name in ("a.png", "x/b.png", "x/y/c.png", "x/d.jpg", "[1].png"):
        paint(tmp_path / name, "red")
    assert found(detect("x/**/*.png", "?.png", "[1].png", "*.bmp", "gone.jpg", status=1)) == [
        *[(name, ["red"]) for name in ("x/b.png", "x/y/c.png", "a.png", "[1].png")],
        ("*.bmp", "no file matches the pattern"),
        ("gone.jpg", "cannot open: No such file or directory"),
    ]


def test_nothing_to_run_on_is_an_error(detect, tmp_path):
    (tmp_path / "notes.md").write_text("nothing")
    assert "no image or video in . (1 other" in detect(".", status=2).stderr


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-8", "a b.png\nsub/çé猫.png"),
        ("utf-8-sig", "a b.png\r\n\r\n  sub/çé猫.png \r\n"),
        ("utf-16", '"a b.png"\r\nsub\\çé猫.png\r\n'),
        ("utf-16-be", "# two photos\ra b.png\rsub/çé猫.png\r"),
    ],
)
def test_lists_as_people_save_them(detect, tmp_path, encoding, text):
    paint(tmp_path / "set/a b.png", "red")
    paint(tmp_path / "set/sub/çé猫.png", "blue")
    (tmp_path / "set/all.txt").write_bytes(text.encode(encoding))
    want = [("set/a b.png", ["red"]), ("set/sub/çé猫.png", ["blue"])]
    assert found(detect("set/all.txt")) == want


def test_stdin_takes_names_or_an_image(detect, tmp_path):
    image = paint(tmp_path / "a.png", "red").read_bytes()
    paint(tmp_path / "b.png", "blue")
    want = [("b.png", ["blue"]), ("a.png", ["red"])]
    assert found(detect("-", stdin="b.png\na.png")) == want
    assert found(detect("-", stdin="b.png\0a.png\0")) == want
    assert found(detect("-", stdin=image.decode(errors="surrogateescape"))) == [("-", ["red"])]


def test_a_name_on_stdin_is_answered_before_the_next_comes(detect, cli, tmp_path):
    command = [cli.path, *detect.command("-", "--max-batch", "8")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as process:
        for colour in COLOURS:
            print(paint(tmp_path / f"{colour}.png", colour), file=process.stdin)
            assert labels_of(json.loads(process.stdout.readline())) == [colour]
    assert process.returncode == 0


def test_equal_pixels_give_equal_results_in_every_format(detect, tmp_path, device):
    grey = Image.linear_gradient("L").resize((90, 50))
    (tmp_path / "in").mkdir()
    for mode in ("L", "P", "RGB", "RGBA"):
        grey.convert(mode).save(tmp_path / f"in/{mode}.png")
    grey.convert("RGB").convert("CMYK").save(tmp_path / "in/cmyk.tif")
    cv2.imwrite(str(tmp_path / "in/deep.png"), np.asarray(grey).astype(np.uint16) * 257)
    first, *others = (line["detections"] for line in parse(detect("in", device=device).stdout))
    assert len(first) == 3
    assert others == [first] * 5


@pytest.mark.parametrize("decoder", ["cpu", "auto"])
def test_size_boxes_and_drawing_follow_the_exif_orientation(detect, tmp_path, device, decoder):
    exif = Image.Exif()
    (tmp_path / "in").mkdir()
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        Image.new("RGB", (100, 40), "red").save(tmp_path / f"in/{orientation}.jpg", exif=exif)
    paint(tmp_path / "wide.png", "red", (100, 40))
    paint(tmp_path / "tall.png", "red", (40, 100))
    flags = ["-o", "out", "--draw"] if decoder == "cpu" else ["--max-batch", 8]
    result = detect("wide.png", "tall.png", "in", "--decoder", decoder, *flags, device=device)
    wide, tall, *lines = parse(result.stdout)
    assert wide["detections"] != tall["detections"]
    for orientation, line in zip(range(1, 9), lines, strict=True):
        want, size = (tall, (40, 100)) if orientation > 4 else (wide, (100, 40))
        assert (line["width"], line["height"]) == size
        assert_same_detections(line["detections"], want["detections"], 0.25)
        if decoder == "cpu":
            with Image.open(tmp_path / f"out/{orientation}.jpg") as drawn:
                assert (drawn.size, drawn.getexif().get(0x0112)) == (size, None)


def test_a_terminal_gets_a_progress_bar(detect, cli, tmp_path):
    file = paint(tmp_path / "a.png", "red")
    (tmp_path / "many.txt").write_text(f"{file}\n" * 5000)
    ours, theirs = pty.openpty()
    command = [cli.path, *detect.command(tmp_path / "many.txt")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        # Reading the results slowly keeps the run going until the bar is there.
        while b"/5000" not in shown and process.stdout.read(8192):
            if select.select([ours], [], [], 0.1)[0]:
                shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    assert b" images/s, 0:" in shown
    assert b" left " in shown


def film(path, *options, frames=12):
    """Red, green and blue frames in turn, at 4 a second."""
    pixels = np.zeros((frames, 64, 64, 3), np.uint8)
    for i in range(frames):
        pixels[i, ..., i % 3] = 255
    source = ["-v", "error", "-f", "rawvideo", "-pixel_format", "rgb24", "-video_size", "64x64"]
    source += ["-framerate", "4", "-i", "-"]
    subprocess.run([FFMPEG, *source, *options, f"file:{path}"], input=pixels.tobytes(), check=True)
    return path


@needs_ffmpeg
def test_a_video_gives_numbered_timed_frames_and_an_annotated_copy(detect, tmp_path, device):
    name = "http:$(a) 'b.mov"
    film(tmp_path / name)
    paint(tmp_path / "z.png", "red")
    flags = ["-o", "out", "--draw", "--format", "tsv", "--max-batch", 5]
    *frames, photo = parse(detect(name, "z.png", *flags, device=device).stdout)
    want = [(name, i, i / 4, [COLOURS[i % 3]]) for i in range(12)]
    assert [(f["source"], f["frame"], f["time"], labels_of(f)) for f in frames] == want
    assert "frame" not in photo
    tables = {f"{name[:-4]}_{i}.tsv" for i in range(12)}
    others = {f"{name[:-4]}.mp4", "z.png", "z.tsv", "detections.jsonl"}
    assert set(files_in(tmp_path / "out")) == tables | others

    copy = cv2.VideoCapture(str(tmp_path / "out" / f"{name[:-4]}.mp4"))
    assert (copy.get(cv2.CAP_PROP_FRAME_COUNT), copy.get(cv2.CAP_PROP_FPS)) == (12, 4)
    blue = copy.read()[1][..., 0]
    assert blue[40, 3:5].min() > 100 > blue[40, 14:18].max()


@needs_ffmpeg
def test_a_variable_frame_rate_keeps_each_frame_once(detect, tmp_path):
    film(tmp_path / "a.mkv", "-vf", "setpts=N*N/TB", "-c:v", "ffv1", frames=5)
    assert [line["time"] for line in parse(detect("a.mkv").stdout)] == [0, 1, 4, 9, 16]


@needs_ffmpeg
def test_stdin_takes_a_video(detect, tmp_path):
    data = film(
        tmp_path / "a.mkv", "-c:v", "rawvideo", "-pix_fmt", "yuv420p", frames=90
    ).read_bytes()
    lines = parse(detect("-", stdin=data.decode(errors="surrogateescape")).stdout)
    assert [labels_of(line) for line in lines] == [[colour] for colour in COLOURS] * 30


@needs_ffmpeg
def test_a_video_that_is_cut_short_ends_with_an_error(detect, tmp_path):
    data = film(tmp_path / "a.mkv", "-c:v", "rawvideo", "-pix_fmt", "yuv420p").read_bytes()
    (tmp_path / "a.mkv").write_bytes(data[: len(data) // 2])
    paint(tmp_path / "z.png", "red")
    *frames, error, photo = parse(detect("a.mkv", "z.png", status=1).stdout)
    assert 0 < len(frames) < 12
    assert error["error"].startswith(f"video is damaged ({len(frames)} frames were read): ")
    assert labels_of(photo) == ["red"]


def test_a_video_without_ffmpeg_says_so(detect, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    [(_, error)] = found(detect("a.mp4", env={"FOVEAL_FFMPEG": tmp_path / "none"}, status=1))
    assert error.startswith("video needs ffmpeg")


@needs_ffmpeg
@pytest.mark.parametrize("flags", [[], ["--draw"]])
def test_a_video_is_resumed_at_the_next_frame(detect, tmp_path, flags):
    film(tmp_path / "a.mp4")
    film(tmp_path / "b.mp4")
    whole = detect("a.mp4", "b.mp4", "-o", "out", *flags).stdout.splitlines(keepends=True)
    want = files_in(tmp_path / "out")
    (tmp_path / "out/detections.jsonl").unlink()
    (tmp_path / "out/b.mp4").unlink(missing_ok=True)
    (tmp_path / "out/detections.jsonl.partial").write_text("".join(whole[:17]))
    assert detect("a.mp4", "b.mp4", "-o", "out", "--resume", *flags).stdout == "".join(whole[17:])
    assert files_in(tmp_path / "out") == want
