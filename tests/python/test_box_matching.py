"""Which image or frame each box of a box file is for."""

import json
import os
import subprocess

import cv2
import numpy as np
import pytest
from agreement import assert_agrees
from people import boxmot_crop, mirror_model, unit
from streaming import FFMPEG, colour_model, needs_ffmpeg, paint, parse

import foveal

BOX = "10,10,40,50"
MOT = "1,1,10,10,30,40,{0}\n3,1,10,10,30,40,{0}\n3,2,20,5,30,40,{0}\n"


@pytest.fixture
def embed(cli, tmp_path):
    """Returns how many rows each input got, or for a refusal the message."""
    mirror_model(tmp_path / "m.onnx")
    for name in "abc":
        paint(tmp_path / f"set/ph/{name}.jpg", "red")

    def run(table, *inputs, path="t.csv", refused=False):
        (tmp_path / path).write_bytes(table if isinstance(table, bytes) else table.encode())
        flags = "--boxes", path, "-o", "v.npy", "--device", "cpu"
        done = cli("embed", "m.onnx", *(inputs or ["set/ph"]), *flags, cwd=tmp_path)
        assert done.returncode == (2 if refused else 0), done.stderr
        if refused:
            assert path in done.stderr and not (tmp_path / "v.npy").exists()
            return done.stderr
        return [line["rows"][1] - line["rows"][0] for line in parse(done.stdout)]

    return run


@pytest.fixture
def clip(tmp_path):
    source = ["-f", "lavfi", "-i", "testsrc=s=64x64:r=10", "-frames:v", "3", "-c:v", "mjpeg"]
    subprocess.run([FFMPEG, "-v", "error", *source, tmp_path / "clip.avi"], check=True)
    return "clip.avi"


def table_of(title, *values):
    return f"{title},xmin,ymin,xmax,ymax\n" + "".join(f"{value},{BOX}\n" for value in values)


@pytest.mark.parametrize(
    "title",
    ["image_name", "image_path", "img_path", "filepath", "img", "image_id", "ImageID", "name",
     "Datei", "frame"],
)  # fmt: skip
def test_the_column_of_images(embed, title):
    assert embed(table_of(title, "a.jpg", "c.jpg", "c.jpg")) == [1, 0, 2]


@pytest.mark.parametrize(
    "spelling",
    ["{}", "ph/{}.jpg", "ph\\{}.jpg", ".\\ph\\{}.jpg", "set/ph/{}.jpg", "../set/ph/{}.jpg"],
)
def test_spellings_of_a_source(embed, spelling):
    table = table_of("image", *map(spelling.format, "acc"))
    assert embed(table, path="set/t.csv") == [1, 0, 2]


def test_an_image_id_is_a_numbered_file(embed, tmp_path):
    for number in (139, 785):
        paint(tmp_path / f"coco/{number:012}.jpg", "red")
    assert embed(table_of("image_id", 785), "coco") == [0, 1]


def test_a_column_called_name_may_hold_classes(embed):
    assert "names none of the inputs" in embed(table_of("name", "person", "tie"), refused=True)
    assert embed(table_of("name", "person", "tie"), "set/ph/a.jpg") == [2]
    assert embed(table_of("name", "a", "b"), "set/ph/a.jpg") == [1]
    assert embed(table_of("name,Bild", "person,a.jpg", "tie,b.jpg"), "set/ph/a.jpg") == [1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (table_of("Aufnahme", 1, 2), "which one a box is for (not read: Aufnahme)"),
        (f"{BOX}\n" * 3, "there are several inputs"),
        (f"{BOX},0.9,0", "there are several inputs"),
        (f"[[{BOX}], [{BOX}]]", "there are several inputs"),
        (table_of("file", "other/a.jpg"), 'the column "file" names none of the inputs'),
        (table_of("frame", 0), 'the column "frame" numbers frames, but set/ph/a.jpg'),
        (table_of("image,file", "a.jpg,b.jpg"), "both name files"),
        ("x1,y1,x2,y2,x3,y3,x4,y4\n1,1,9,1,9,9,1,9\n", "polygon"),
        ("file,x,y,w,h,angle\na.jpg,9,9,5,5,30\n", '"angle" rotates the box'),
        ("file,x (centre),y (centre),w,h\na.jpg,9,9,5,5\n", '"x (centre)" is not a corner'),
        ("file,x (%),y (%),w (%),h (%)\na.jpg,9,9,5,5\n", '"x (%)" is not a corner'),
        ("x,y,width,height,detection_id\n9,9,5,5,ab\n", "x and y are a box's centre"),
        ('filename,file_size,region_id,shape\na.jpg,9,0,"{""x"":1}"\n', "line 1: "),
        (table_of("dir,file", "ph,a.jpg", "old,a.jpg"), '"dir" has both "ph" and "old"'),
        (table_of("video_id,frame", "a,0", "a,1"), "has several frames, but set/ph/a.jpg is a"),
    ],
)
def test_a_table_that_cannot_be_tied_is_refused(embed, table, message):
    assert message in embed(table, refused=True)


@pytest.mark.parametrize("title", ["img_no", "image_key", "t", "Timestamp (s)", "CameraID"])
def test_one_photo_does_not_take_the_boxes_of_others(embed, title):
    assert f'"{title}" has both' in embed(table_of(title, 1, 2), "set/ph/a.jpg", refused=True)
    assert embed(table_of(f"{title},note", "1,tall", "1,short"), "set/ph/a.jpg") == [2]


@pytest.mark.parametrize("table", [f"0,1,2,3\n{BOX}\n{BOX}\n", f",0,1,2,3\n0,{BOX}\n1,{BOX}\n"])
def test_pandas_numbered_header_is_no_box(embed, table):
    assert embed(table, "set/ph/a.jpg") == [2]


@needs_ffmpeg
@pytest.mark.parametrize("table", [BOX, f"[[{BOX}]]", f"x1,y1,x2,y2\n{BOX}"])
def test_one_bare_box_is_a_region_of_every_image_and_frame(embed, clip, table):
    assert embed(table, "set/ph", clip) == [1] * 6


def test_a_name_that_fits_two_inputs(embed, tmp_path):
    paint(tmp_path / "set/ph/more/a.jpg", "red")
    assert '"a.jpg" in the column "file" fits both' in embed(
        table_of("file", "a.jpg"), refused=True
    )
    assert sum(embed(table_of("file", "a.jpg"), path="set/ph/t.csv")) == 1


def test_a_path_beside_the_table_is_not_its_namesake(embed, tmp_path):
    paint(tmp_path / "other/ph/a.jpg", "red")
    table = table_of("file", "ph/a.jpg")
    assert "names none of the inputs" in embed(table, path="other/t.csv", refused=True)
    paint(tmp_path / "ph/a.jpg", "red")
    assert embed(table, path="set/t.csv") == [1, 0, 0]


def test_a_list_on_the_standard_input_is_checked_too(cli, embed, tmp_path):
    (tmp_path / "t.csv").write_text(f"{BOX}\n{BOX}")
    flags = "--boxes", "t.csv", "-o", "v.npy", "--device", "cpu"
    done = cli("embed", "m.onnx", "-", *flags, cwd=tmp_path, stdin="set/ph/a.jpg\nset/ph/b.jpg\n")
    assert done.returncode == 2 and "there are several inputs" in done.stderr


@needs_ffmpeg
def test_a_star_is_every_image_and_frame(embed, clip):
    assert embed(table_of("source", "*", "b.jpg"), "set/ph", clip) == [1, 2, 1, 1, 1, 1]


@needs_ffmpeg
@pytest.mark.parametrize(
    "table",
    [
        *(table_of(title, 0, 2, "2.0") for title in ("frame", "frame_id", "frame_idx", "Frame No")),
        table_of("video,frame_index", "clip.avi,0", "clip.avi,2", "clip.avi,2", "other.avi,1"),
        MOT.format("1,1,0.86"),
        MOT.format("0.5"),
        MOT.format("0.5,-1,-1,-1").replace(",", ", "),
        "frame,id,left,top,width,height,conf,class,visibility\n" + MOT.format("1,1,1"),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + MOT.format("1,-1,-1,-1"),
        ",frame,id,x,y,w,h\n0,1,7,9,9,5,5\n1,3,7,9,9,5,5\n2,3,8,9,9,5,5\n",
        "0,1,2,3,4,5,6\n" + MOT.format("0.5"),
    ],
    ids=range(12),
)
def test_frames_of_a_video(embed, clip, table):
    assert embed(table, clip) == [1, 0, 2]


@needs_ffmpeg
def test_a_video_needs_a_column_of_frames(embed, clip):
    message = embed(table_of("Zeit", 0.0, 0.1), clip, refused=True)
    assert "which frame a box is for (not read: Zeit)" in message
    assert '"cam" has both' in embed(table_of("cam,frame", "1,0", "2,1"), clip, refused=True)
    assert "which frame" in embed(table_of("file", clip), clip, refused=True)


@needs_ffmpeg
def test_a_class_id_does_not_make_a_table_mots(embed, clip):
    assert embed("frame,class_id,x,y,w,h\n1,0,9,9,5,5\n", clip) == [0, 1, 0]


def test_frames_as_numbered_images(embed, tmp_path):
    for number in (1, 2, 3, 7):
        paint(tmp_path / f"img1/{number:06}.jpg", "red")
    assert "counts from 0" in embed(table_of("frame", 0, 1), "img1", refused=True)
    paint(tmp_path / "img2/000003.jpg", "red")
    assert "both frame 3" in embed(MOT.format(1), "img1", "img2", refused=True)
    paint(tmp_path / "img2/000000.jpg", "red")
    assert "counts from 1" in embed(MOT.format(1), "img2", refused=True)
    assert embed(MOT.format(1), "img1") == [1, 0, 2, 0]


def test_a_real_mot_sequence(embed, corpus, tmp_path):
    folder = corpus / "images/mot17_04"
    assert embed((folder / "gt.txt").read_bytes(), folder) == [99, 99, 99]
    truth = np.loadtxt(folder / "gt.txt", delimiter=",")
    boxes = truth[truth[:, 0] == 4, 2:6]
    boxes[:, 2:] += boxes[:, :2]
    frame = cv2.imread(folder / "000004.jpg")
    crops = [boxmot_crop(frame, box, (8, 16)).transpose(2, 0, 1).ravel() for box in boxes]
    assert_agrees(np.load(tmp_path / "v.npy")[99:198], unit(np.float32(crops)))


def test_fractions_are_refused_in_every_form(embed, tmp_path):
    box = [0.1, 0.2, 0.6, 0.9]
    np.save(tmp_path / "b.npy", [box])
    line = {"source": "set/ph/a.jpg", "detections": [{"box": box}]}
    forms = (
        json.dumps([box]),
        json.dumps(line),
        f"{BOX}\n0,0,1,1",
        (tmp_path / "b.npy").read_bytes(),
    )
    for form in forms:
        assert "fractions of the image" in embed(form, "set/ph/a.jpg", refused=True)
    with pytest.raises(foveal.InvalidInput, match="fractions of the image"):
        foveal.Embedder(tmp_path / "m.onnx", device="cpu")(tmp_path / "set/ph/a.jpg", [box])


def test_detect_then_embed_opens_any_name(cli, embed, tmp_path):
    names = [os.fsdecode(b"caf\xe9.png"), "caf\\xe9.png", "caf\\x5cxe9.png", "caf\x9b\u202e.png"]
    for width, name in enumerate(names, 64):
        paint(tmp_path / "odd" / name, "red", (width, 64), "PNG")
    model = colour_model(tmp_path / "d.onnx")
    found = cli("detect", model, "odd", "--device", "cpu", cwd=tmp_path).stdout
    assert found.isascii() and len({line["source"] for line in parse(found)}) == 4
    (tmp_path / "found.jsonl").write_text(found)
    for folder, lines in ((tmp_path, "found.jsonl"), (tmp_path / "set", "../found.jsonl")):
        done = cli(
            "embed", tmp_path / "m.onnx", lines, "-o", "v.npy", "--device", "cpu", cwd=folder
        )
        assert done.returncode == 0, done.stderr
        assert [line["width"] for line in parse(done.stdout)] == [
            line["width"] for line in parse(found)
        ]


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    paint(tmp_path / "in/a.png", "red")
    (tmp_path / "in/b\x9b2J\x7f\u202e.png").write_text("no")
    done = cli("detect", colour_model(tmp_path / "d.onnx"), "in", "--device", "cpu", cwd=tmp_path)
    assert "b\\u009b2J\\x7f\\u202e.png" in done.stderr
    assert done.stderr.isascii() and done.stdout.isascii()
