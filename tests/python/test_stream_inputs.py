"""What `foveal detect` takes: files, folders, patterns, lists and stdin."""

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
    detect,
    found,
    labels_of,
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
        ("utf-16-be", "\ufeff# two photos\ra b.png\rsub/çé猫.png\r"),
    ],
)
def test_lists_as_people_save_them(detect, tmp_path, encoding, text):
    paint(tmp_path / "set/a b.png", "red")
    paint(tmp_path / "set/sub/çé猫.png", "blue")
    (tmp_path / "set/all.txt").write_bytes(text.encode(encoding))
    want = [("set/a b.png", ["red"]), ("set/sub/çé猫.png", ["blue"])]
    assert found(detect("set/all.txt")) == want


def test_each_file_comes_once_however_links_lead_to_it(detect, tmp_path):
    paint(tmp_path / "in/s/a.png", "red")
    paint(tmp_path / "other/b.png", "blue")
    links = {"s/up": "..", "s/here": ".", "again": ".", "latest": "s", "x": "../other", "y": "x"}
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    want = [("in/s/a.png", ["red"]), ("in/x/b.png", ["blue"])]
    assert found(detect("in", "in/**/*.png", "in/**", "in/**/**/*.png")) == want * 4


def test_a_list_has_one_base(detect, tmp_path):
    paint(tmp_path / "images/1.png", "green")
    paint(tmp_path / "val[1]/images/1.png", "red")
    paint(tmp_path / "val[1]/images/2.png", "blue")
    paint(tmp_path / "images/3.png", "green")

    def read(text, status=0):
        (tmp_path / "val[1]/list.txt").write_text(text)
        result = detect("val[1]/list.txt", status=status)
        return [outcome for _, outcome in found(result)], "both" in result.stderr

    assert read("./images/1.png\n./images/2.png") == ([["red"], ["blue"]], False)
    assert read("images/1.png\nimages/3.png") == ([["green"], ["green"]], False)
    assert read("images/1.png") == ([["green"]], True)
    assert read("**/2.p?g\nimages/[2].png\nimages\\2*") == ([["blue"]] * 3, False)
    missing = "cannot open: No such file or directory"
    assert read("images/2.png\nimages/2.png\nimages/3.png", 1)[0] == [["blue"], ["blue"], missing]


@pytest.mark.parametrize(
    "data",
    [b"\x01\x02\x03\n**\n.\n" * 200, "./a.png\n".encode("utf-16-le"), b"*\n\0\0\0\0.\n"],
    ids=["controls", "unmarked UTF-16", "zeros"],
)
def test_binary_data_is_never_a_list(detect, tmp_path, data):
    paint(tmp_path / "a.png", "red")
    (tmp_path / "list.txt").write_bytes(data)
    piped, named, photo = found(detect("-", "list.txt", "a.png", stdin=data.decode(), status=1))
    assert piped[0] == "-" and isinstance(piped[1], str)
    assert named[1].startswith("not a list of files")
    assert photo == ("a.png", ["red"])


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
