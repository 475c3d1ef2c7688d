"""What `foveal detect` writes, and what it leaves after a failure, a second run or a kill."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from streaming import BOXES, COLOURS, colour_model, detect, files_in, found, paint, parse

import foveal

__all__ = ["detect"]


def test_json_lines_go_to_stdout_and_the_folder(detect, tmp_path):
    paint(tmp_path / "a.png", (51 * 3, 0, 255), (128, 128))
    result = detect("a.png", "-o", "out")
    detections = [
        {"box": [80, 96, 112, 120], "score": 1, "class": 2, "label": "blue"},
        {"box": [8, 48, 56, 112], "score": pytest.approx(0.6, 1e-3), "class": 0, "label": "red"},
    ]
    line = {"source": "a.png", "width": 128, "height": 128, "detections": detections}
    assert parse(result.stdout) == [line]
    assert files_in(tmp_path / "out") == {"detections.jsonl": result.stdout.encode()}


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("yolo", "labels/sub/a.txt", b"0 0.25 0.625 0.375 0.5\n"),
        ("tsv", "sub/a.tsv", b"4.00\t24.00\t28.00\t56.00\t1.00000\t0\n"),
    ],
)
def test_a_file_for_each_image(detect, tmp_path, kind, name, content):
    paint(tmp_path / "in/sub/a.png", "red")
    detect("in", "-o", "out", "--format", kind)
    assert files_in(tmp_path / "out")[name] == content
    assert "(-o DIR)" in detect("in", "--format", kind, status=2).stderr


def test_coco_results(detect, tmp_path):
    paint(tmp_path / "in/000785.png", "red")
    paint(tmp_path / "in/blank.png", (0, 0, 0))
    paint(tmp_path / "in/x.png", "blue")
    want = [
        {"image_id": 785, "file_name": "in/000785.png", "category_id": 0, "bbox": [4, 24, 24, 32]},
        {"image_id": "x", "file_name": "in/x.png", "category_id": 2, "bbox": [40, 48, 16, 12]},
    ]
    want = [{**row, "score": 1} for row in want]
    assert json.loads(detect("in", "--format", "coco").stdout) == want
    assert json.loads(detect("in/blank.png", "--format", "coco").stdout) == []
    detect("in", "--format", "coco", "-o", "out")
    assert json.loads((tmp_path / "out/detections.json").read_text()) == want


def test_different_images_never_share_a_coco_id(detect, tmp_path):
    names = ["c1/0001.png", "c2/0001.png", "c2/1.bmp", "c2/x.png", "c3/x.png", "c3/y.png"]
    for name in names:
        paint(tmp_path / name, "red")
    result = detect("c1", "c2", "c3", "--format", "coco", "-q")
    ids = [row["image_id"] for row in json.loads(result.stdout)]
    assert ids == [1, "c2/0001.png", "c2/1.bmp", "x", "c3/x.png", "y"]
    assert "image_id" in result.stderr
    paint(tmp_path / names[0], (0, 0, 0))
    detect("c1", "c2", "c3", "--format", "coco", "-o", "out")
    rows = json.loads((tmp_path / "out/detections.json").read_text())
    assert [row["image_id"] for row in rows] == ids[1:]


def test_only_coco_output_warns_of_category_ids(detect, tmp_path):
    paint(tmp_path / "a.png", "red")
    detect.model = colour_model(tmp_path / "bare.onnx", names=None)
    flags = ["a.png", "--recipe", "yolov8", "-q", "-o", "out", "--format"]
    for kind in ("jsonl", "yolo", "tsv"):
        assert detect(*flags, kind).stderr == ""
    assert detect(*flags, "coco").stderr.count("category_id") == 1


def test_coco_classes_get_coco_ids(cli, corpus):
    photos = corpus / "images/coco"
    truth = json.loads((photos / "instances.json").read_text())
    ids = {row["class_index"]: row["category_id"] for row in truth["annotations"]}
    models = corpus / "models/detect"
    command = ["detect", models / "yolox_nano.onnx", *sorted(photos.glob("*.jpg"))[:3], "--conf"]
    command += [0.01, "--labels", models / "coco80.names", "--device", "cpu"]
    classes = [d["class"] for line in parse(cli(*command).stdout) for d in line["detections"]]
    rows = json.loads(cli(*command, "--format", "coco").stdout)
    pairs = {(c, row["category_id"]) for c, row in zip(classes, rows, strict=True) if c in ids}
    assert max(pairs)[0] > 60
    assert pairs <= set(ids.items())


def test_drawing_marks_the_box_and_its_label_and_nothing_else(detect, tmp_path):
    paint(tmp_path / "a.png", "red", (640, 640))
    detect("a.png", "-o", "out", "--draw")
    changed = (np.asarray(Image.open(tmp_path / "out/a.png")) != (255, 0, 0)).any(axis=2)
    x1, y1, x2, y2 = np.multiply(BOXES[0], 10)
    assert changed[y1:y2, [x1, x2]].all()
    assert changed[[y1, y2], x1:x2].all()
    assert changed[y1 - 15 : y1, x1 : x1 + 50].all()
    assert not changed[y1 + 3 : y2 - 3, x1 + 3 : x2 - 3].any()
    changed[y1 - 30 : y2 + 3, x1 - 3 : x2 + 3] = False
    assert not changed.any()


def test_labels(detect, tmp_path):
    paint(tmp_path / "a.png", "green")
    odd = '../"猫"\\ <b>'
    (tmp_path / "odd.txt").write_bytes(f"a\r\n{odd}\r\nc\r\n".encode("utf-8-sig"))
    result = detect("a.png", "--labels", "odd.txt", "-o", "out", "--draw")
    assert found(result) == [("a.png", [odd])]
    assert set(files_in(tmp_path / "out")) == {"a.png", "detections.jsonl"}

    (tmp_path / "two.txt").write_text("a\nb\n")
    error = detect("a.png", "--labels", "two.txt", status=2).stderr.splitlines()[-1]
    assert " 2 " in error
    assert " 3" in error

    detect.model = colour_model(tmp_path / "bare.onnx", names=None)
    assert found(detect("a.png", "--recipe", "yolov8")) == [("a.png", ["1"])]


def test_file_names_stay_text_and_inside_the_folder(detect, tmp_path):
    stems = ["..", 'a"b\\', "b\tc\nd\x1b[2J", os.fsdecode(b"caf\xe9"), "x" * 251, "猫\u2028"]
    for stem in stems:
        paint(tmp_path / "in/deep" / f"{stem}.png", "red", kind="PNG")
    (tmp_path / "in/deep/bad\x1b[2J\n.png").write_text("no")
    before = set(files_in(tmp_path))
    flags = ["-o", "out", "--draw", "--format", "tsv"]
    result = detect("in/deep/../deep/...png", "in/deep", *flags, status=1)
    sources = [source.rpartition("/")[2][:-4] for source, _ in found(result)]
    assert sources == [*stems[:3], "bad\x1b[2J\n", "caf\\xe9", *stems[4:]]
    assert len(result.stdout.splitlines()) == 7
    assert "bad\\x1b[2J\\n.png: not a JPEG" in result.stderr
    written = set(files_in(tmp_path)) - before
    assert len(written) == 2 * len(stems) + 1
    assert all(name.startswith("out/") for name in written)
    assert detect("in/deep", *flags, "--resume", status=1).stdout == ""


def test_the_same_stem_twice_and_a_second_run(detect, tmp_path):
    names = ["x/a.png", "x/a.bmp", "y/a.png"]
    for name, colour in zip(names, COLOURS, strict=True):
        paint(tmp_path / name, colour)
    lines = parse(detect(*names, "-o", "out", "--format", "tsv", "--draw").stdout)
    files = files_in(tmp_path / "out")
    assert len(files) == 7
    for index, line in enumerate(lines):
        table, _ = line.get("files", ["a.tsv", "a.png"])
        assert files[table].endswith(b"\t%d\n" % index)
    detect(*names, "-o", "out", "--format", "tsv", "--draw")
    assert files_in(tmp_path / "out") == files


@pytest.mark.parametrize("output", ["in", "in/out", "link"])
def test_the_output_folder_may_be_among_the_inputs(detect, tmp_path, output):
    paint(tmp_path / "in/a.jpg", "red")
    paint(tmp_path / "in/a.webp", "blue")
    (tmp_path / "in/labels").mkdir()
    (tmp_path / "in/labels/a.txt").write_text("the ground truth")
    (tmp_path / "link").symlink_to("in")
    inputs = files_in(tmp_path / "in")
    first = detect("in", "-o", output, "--draw", "--format", "yolo")
    files = files_in(tmp_path / "in")
    assert inputs.items() <= files.items()
    assert len(files) == len(inputs) + 5
    assert detect("in", "-o", output, "--draw", "--format", "yolo").stdout == first.stdout
    assert files_in(tmp_path / "in") == files


def test_nothing_found_and_failed_differ_and_leave_no_stale_result(detect, tmp_path):
    paint(tmp_path / "in/a.png", "red")
    paint(tmp_path / "in/b.png", "red")
    detect("in", "-o", "out", "--format", "tsv", "--draw")
    paint(tmp_path / "in/a.png", (0, 0, 0))
    (tmp_path / "in/b.png").write_bytes(b"")
    result = detect("in", "-o", "out", "--format", "tsv", "--draw", status=1)
    assert found(result) == [("in/a.png", []), ("in/b.png", "the file is empty")]
    files = files_in(tmp_path / "out")
    assert set(files) == {"a.png", "a.tsv", "b.png.earlier", "b.tsv.earlier", "detections.jsonl"}
    assert files["a.tsv"] == b""
    assert not np.asarray(Image.open(tmp_path / "out/a.png")).any()


def many(folder, count):
    for i in range(count):
        paint(folder / f"{i:03}.png", COLOURS[i % 3])
    return [f"{folder.name}/{i:03}.png" for i in range(count)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_resume_loses_and_doubles_nothing(detect, cli, tmp_path, number):
    names = many(tmp_path / "in", 90)
    names[3] = "gone.png"
    names[70] = names[0]
    listing = "".join(f"{name}\n" for name in names)
    flags = ["--draw", "--format", "coco"]
    whole = detect("-", "-o", "whole", *flags, stdin=listing, status=1).stdout

    # The list stays open, so the run cannot end before the signal.
    command = [cli.path, *detect.command("-", "-o", "out", *flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        print(*names[:10], sep="\n", file=process.stdin)
        printed = "".join(process.stdout.readline() for _ in range(10))
        assert "another run is writing" in detect("in", "-o", "out", status=2).stderr
        print(*names[10:60], sep="\n", file=process.stdin)
        printed += process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == -number
        printed += process.stdout.read()
    assert not (tmp_path / "out/detections.jsonl").exists()
    with (tmp_path / "out/detections.jsonl.partial").open("a") as journal:
        journal.write('{"source":"in/0')
    (tmp_path / "out/.foveal-1-1.tmp").write_text("half a picture")

    rest = detect("-", "-o", "out", *flags, "--resume", stdin=listing, status=1).stdout
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")
    assert whole.endswith(rest)
    assert len(printed + rest) <= len(whole)
    if number == signal.SIGINT:
        assert printed + rest == whole


def test_resume_takes_new_inputs_but_not_new_settings(detect, tmp_path):
    many(tmp_path / "in", 2)
    detect("in", "-o", "out", "--resume")
    many(tmp_path / "in", 3)
    error = detect("in", "-o", "out", "--resume", "--conf", 0.5, status=2).stderr
    assert 'had "--conf unset", and this one has "--conf 0.5"' in error
    assert found(detect("./in/", "-o", "out", "--resume")) == [("./in/002.png", ["blue"])]
    assert len(parse((tmp_path / "out/detections.jsonl").read_text())) == 3


@pytest.mark.parametrize("flags", [[], ["--draw"]])
def test_a_full_disk_leaves_only_whole_results(detect, tmp_path, flags):
    def fill_at_3000_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    many(tmp_path / "in", 40)
    paint(tmp_path / "in/005.png", "red", (900, 900))
    detect("in", "-o", "whole", *flags)
    want = files_in(tmp_path / "whole")
    result = detect("in", "-o", "out", *flags, status=2, preexec_fn=fill_at_3000_bytes)
    assert result.stderr.endswith(": cannot write: File too large\n")
    left = files_in(tmp_path / "out")
    journal = left.pop("detections.jsonl.partial").decode()
    assert parse(journal) == parse(result.stdout)
    assert left.items() < want.items()
    detect("in", "-o", "out", *flags, "--resume")
    assert files_in(tmp_path / "out") == want


def test_a_full_stdout_is_an_error(detect, cli, tmp_path):
    command = [cli.path, *detect.command(paint(tmp_path / "a.png", "red"))]
    with open("/dev/full", "wb") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 2
    assert result.stderr.endswith(b"standard output: cannot write: No space left on device\n")


@pytest.mark.emulated
def test_exhausted_gpu_memory_is_one_error_and_no_result(detect, tmp_path, cuda):
    many(tmp_path / "in", 5)
    result = detect("in", "-o", "out", "--memory-limit", "1K", device=cuda, status=2)
    assert "memory" in result.stderr.splitlines()[-1]
    assert (result.stdout, files_in(tmp_path / "out")) == ("", {})


def test_python_streams_what_the_command_prints(detect, tmp_path):
    many(tmp_path / "in", 9)
    (tmp_path / "in/004.png").write_bytes(b"")
    detector = foveal.Detector(detect.model, device="cpu", max_batch=4)
    got = [
        (item.source, item.error or [COLOURS[kind] for kind in item.result.classes])
        for item in detector.stream([tmp_path / "in"])
    ]
    assert got == found(detect(tmp_path / "in", status=1))
