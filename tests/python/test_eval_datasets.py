"""How `eval` reads datasets, and what it prints and draws."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from detector_models import white
from eval_datasets import (
    BOXES,
    NAMES,
    coco_dataset,
    coco_truth,
    evaluate,
    results_for,
    save_picture,
    toy_model,
    ultralytics_files,
    write_json,
)

import foveal

FLAGS = ["--recipe", "yolov8", "--device", "cpu"]
NAMES_LINE = f"names: {NAMES}\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return toy_model(tmp_path_factory.mktemp("model"))


def data_file(folder, text=f"val: images/val\n{NAMES_LINE}"):
    (folder / "data.yaml").write_text(text)
    return folder / "data.yaml"


@pytest.mark.emulated
def test_a_model_on_either_device(tmp_path, model, device):
    scores = evaluate(model, **coco_dataset(tmp_path), device=device, effort="quick")
    assert (scores["images"], scores["map"], scores["map_large"]) == (2, 1, None)


def test_the_table(cli, tmp_path, model):
    truth = coco_truth()
    truth["annotations"][1]["bbox"][2] = 15  # An IoU of 0.625.
    dataset = coco_dataset(tmp_path, truth)
    done = cli("eval", model, dataset["data"], "--truth", dataset["truth"], *FLAGS)
    assert done.returncode == 0, done.stderr
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "images: 2",
        "classes: matched by name",
        "",
        "boxes:",
        "class truths AP AP50 AP75 small medium large AR",
        "cat 2 1.000 1.000 1.000 1.000 - - 1.000",
        "dog 2 0.477 1.000 0.252 0.477 - - 0.650",
        "teddy bear 2 1.000 1.000 1.000 1.000 - - 1.000",
        "all classes 6 0.826 1.000 0.751 0.826 - - 0.883",
    ]


def test_what_detect_writes_goes_by_its_file_not_its_stem(cli, tmp_path, model):
    truth = coco_truth()
    truth["annotations"] = truth["annotations"][:3]
    for image, name, pixels in zip(truth["images"], ("1.png", "0.png"), (white(), 0 * white())):
        save_picture(tmp_path / "photos" / name, pixels)
        image["file_name"] = name
    cli("detect", model, tmp_path / "photos", "--format", "coco", "-o", tmp_path / "out", *FLAGS)
    truth = write_json(tmp_path / "truth.json", truth)
    done = cli("eval", tmp_path / "out/detections.json", "--truth", truth, "--json")
    assert json.loads(done.stdout)["map"] == 1


def test_curves_keep_names_as_text_and_replace_only_curves(cli, tmp_path):
    names = ["<script>&", "é" * 40, "a\x1b[2J\uffff"]
    truth = write_json(tmp_path / "t.json", coco_truth(names=names))
    results, path = write_json(tmp_path / "r.json", results_for((1, 2))), tmp_path / "new/pr.svg"
    for _ in range(2):
        done = cli("eval", results, truth, "--curves", path)
        assert done.returncode == 0 and "\x1b" not in done.stdout
    assert len({len(line) for line in done.stdout.splitlines()[4:]}) == 1
    svg = ElementTree.parse(path)
    assert {"<script>&", "0.667", "recall"} <= {text.text for text in svg.iterfind(".//{*}text")}
    heights = {
        line[0].text: {point.split(",")[1] for point in line.get("points").split()}
        for line in svg.iterfind(".//{*}polyline")
    }
    assert heights[names[0]] == heights[names[1]] == {"50.0"}
    assert heights["a\\x1b[2J\ufffd"] == {"460.0"}
    path.write_text("<svg>mine</svg>")
    assert cli("eval", results, truth, "--curves", path).returncode == 2
    assert path.read_text() == "<svg>mine</svg>"


@pytest.mark.parametrize(
    "text",
    [
        "val: images/val\nnames:\n  2: teddy bear\n  0: cat\n  1: dog\ntest:\n",
        "path: ../set\nval: [images/val/0.png, images/val/1.png]\nnc: 3",
        "path: /moved/away\nvalidation: images\\val\n" + NAMES_LINE,
        "path: {root}\nval: val.txt\ndownload: |\n  print(1)\n" + NAMES_LINE,
        "val: ../images/val\nnc: 3\n" + NAMES_LINE,
    ],
    ids=["map", "list", "moved", "text file", "roboflow"],
)
def test_forms_of_data_yaml(tmp_path, model, text):
    root = tmp_path / "set"
    ultralytics_files(root)
    (root / "val.txt").write_bytes(b"./images/val/0.png\r\nimages/val/1.png\r\n\r\n")
    scores = evaluate(model, data_file(root, text.format(root=root)))
    assert (scores["images"], scores["map"]) == (2, 1)


def test_a_path_that_could_be_two_folders_is_refused(tmp_path, model, monkeypatch):
    for folder in ("a", "b"):
        ultralytics_files(tmp_path / folder)
    monkeypatch.chdir(tmp_path / "b")
    with pytest.raises(foveal.InvalidInput, match="line 2: val: it may be"):
        evaluate(model, data_file(tmp_path / "a", f"path: .\nval: images/val\n{NAMES_LINE}"))


def test_an_image_without_labels_is_a_background(tmp_path, model):
    ultralytics_files(tmp_path, "test/images")
    (tmp_path / "test/labels/0.txt").unlink()
    data = data_file(tmp_path, f"test: test/images\n{NAMES_LINE}")
    assert evaluate(model, data, split="test")["map"] == 0.5
    (tmp_path / "test/labels/1.txt").unlink()
    with pytest.raises(foveal.InvalidInput, match="no image has a label file, such as .*0.txt"):
        evaluate(model, data, split="test")


def test_a_label_without_an_image_is_told(tmp_path, model, capfd):
    ultralytics_files(tmp_path)
    (tmp_path / "images/val/0.png").unlink()
    assert evaluate(model, data_file(tmp_path))["images"] == 1
    assert "1 label files have no image" in capfd.readouterr().err


def test_keypoints_without_visibility(tmp_path):
    ultralytics_files(tmp_path, stems=["0"])
    (tmp_path / "labels/val/0.txt").write_text("0 0.5 0.5 0.5 0.5 0.25 0.5 -1 -1")
    data = data_file(tmp_path, "val: images\nnc: 1\nkpt_shape: [2, 2]\nkpt_oks_sigmas: [0.1, 0.1]")
    found = {"image_id": 0, "category_id": 0, "score": 1, "keypoints": [20, 32, 1, 9, 9, 1]}
    # The OKS is exp(-16 / (8 * 0.01 * 0.53 * 1024)), which is 0.69.
    assert foveal.evaluate(write_json(tmp_path / "r.json", [found]), data)["map"] == 0.4


def test_rotated_boxes_overlap_by_probiou(tmp_path):
    ultralytics_files(tmp_path, stems=["0"])
    along, across = np.array([np.cos(0.5), np.sin(0.5)]), np.array([-np.sin(0.5), np.cos(0.5)])
    corners = [
        32 + a * 20 * along + b * 5 * across for a, b in [(1, 1), (1, -1), (-1, -1), (-1, 1)]
    ]
    (tmp_path / "labels/val/0.txt").write_text(" ".join(map(str, [0, *np.ravel(corners) / 64])))

    def score(*box):
        found = {"image_id": 0, "category_id": 0, "score": 1, "rbox": box}
        scores = foveal.evaluate(write_json(tmp_path / "r.json", [found]), data_file(tmp_path))
        return scores["rotated"]["map"]

    assert score(32, 32, 40, 10, 0.5) == score(32, 32, 10, 40, 0.5 + np.pi / 2) == 1
    assert score(32, 32, 40, 10, -0.5) == 0
    # 1 - sqrt(1 - exp(-d * d / (8 * 40 * 40 / 12))) is 0.76 for a shift d of 8 along its length.
    assert score(*32 + 8 * along, 40, 10, 0.5) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3 .5 .5 .1 .1", "the class is 3, but .* 0 to 2"),
        ("cat .5 .5 .1 .1", '"cat" is not a number'),
        ("0 .5 nan .1 .1", '"nan" is not a number'),
        ("0 32 32 10 10", "32 is not a fraction"),
        ("0 .5 .5 -.1 .1", "negative"),
        ("0 .5 .5 .1", "4 numbers"),
        ("0 .5 .5 .1 .1 .9", "6 numbers"),
    ],
)
def test_a_bad_label_names_its_line(tmp_path, model, row, message):
    ultralytics_files(tmp_path)
    (tmp_path / "labels/val/1.txt").write_text(f"0 .5 .5 .1 .1\n\n{row}\n")
    with pytest.raises(foveal.InvalidInput, match=f"val/1.txt: line 3: .*{message}"):
        evaluate(model, data_file(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val: images/val\nnc: 2", "data.yaml: line 3: nc: it is 2, but there are 3"),
        ("val: nowhere", "data.yaml: line 2: val: .*nowhere does not exist"),
        ("val: images\nkpt_shape: [17]", "data.yaml: line 3: kpt_shape: expected"),
        ("val: images\nkpt_shape: [2, 3]", "0.txt: line 1: there are 5 numbers; .* 11"),
        ("val: images\n  x: [", "data.yaml: line 3 is not valid YAML"),
        ("train: images", 'data.yaml: it names no images for "val"'),
        ("val: val.txt", "val.txt: line 2: the image .*gone.png is missing"),
    ],
)
def test_a_bad_data_yaml_names_its_line(tmp_path, model, text, message):
    ultralytics_files(tmp_path)
    (tmp_path / "val.txt").write_text("./images/val/0.png\n./images/val/gone.png\n")
    with pytest.raises(foveal.InvalidInput, match=message):
        evaluate(model, data_file(tmp_path, NAMES_LINE + text))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, '"bbox" has 3 numbers'),
        ({"bbox": [1, 2, "3", 4]}, '"bbox" is not a list of numbers'),
        ({"bbox": None}, '"bbox" is missing'),
        ({"image_id": 9}, "image .*the id 9"),
        ({"category_id": 1.5}, '"category_id" is not a whole number'),
        ({"keypoints": [1, 2]}, '"keypoints" has 2 numbers'),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "a polygon has 7 numbers"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e300]]}, "far from any image"),
        ({"segmentation": {"size": [32, 64], "counts": [2048]}}, r"size is \[32, 64\]"),
        ({"segmentation": {"size": [64, 64], "counts": [5, 5]}}, "add up to 10 pixels"),
        ({"segmentation": {"size": [64, 64], "counts": "~~"}}, "not COCO's compressed RLE"),
        ({"bbox": [float("nan")] * 4}, "not valid JSON"),
    ],
)
def test_bad_json_names_its_line(tmp_path, change, message):
    shapes = {"segmentation": [[1, 1, 9, 1, 9, 9]], "keypoints": [1, 1, 2]}
    for bad, line in (("t", 4), ("r", 3)):
        truth, results = coco_truth(), [row | shapes for row in results_for((1, 2, 3))]
        (results if bad == "r" else truth["annotations"])[2].update(change)
        files = write_json(tmp_path / "r.json", results), write_json(tmp_path / "t.json", truth)
        with pytest.raises(foveal.InvalidInput, match=f"{bad}.json: line {line}, .*{message}"):
            foveal.evaluate(*files)


def test_no_results_score_0(tmp_path):
    files = write_json(tmp_path / "r.json", []), write_json(tmp_path / "t.json", coco_truth())
    assert foveal.evaluate(*files)["map"] == 0


def test_the_annotation_whose_id_is_0_counts(tmp_path):
    truth = coco_truth()
    for row in truth["annotations"]:
        row["id"] -= 1
    results = write_json(tmp_path / "r.json", results_for((1, 2, 3)))
    assert foveal.evaluate(results, write_json(tmp_path / "t.json", truth))["map"] == 1


def test_cvat_turns_a_box_by_an_attribute(tmp_path):
    truth, results = coco_truth(images=1), results_for((1, 2, 3), images=1)
    for row, found, degrees in zip(truth["annotations"], results, (0, 90, 30)):
        row.update(segmentation=[], attributes={"occluded": False, "rotation": float(degrees)})
        x, y, width, height = row["bbox"]
        found["rbox"] = [x + width / 2, y + height / 2, width, height, np.radians(degrees)]
    results[1]["bbox"], results[2]["bbox"] = [36, 4, 16, 24], [6.14, 33.07, 35.71, 29.86]
    files = write_json(tmp_path / "r.json", results), write_json(tmp_path / "t.json", truth)
    scores = foveal.evaluate(*files)
    assert scores["rotated"]["map"] == scores["boxes"]["map"] == 1


def test_repeated_annotation_ids_all_count(tmp_path, capfd):
    truth = coco_truth()
    for row in truth["annotations"]:
        row["id"] = 0
    results = write_json(tmp_path / "r.json", results_for((1, 2, 3)))
    assert foveal.evaluate(results, write_json(tmp_path / "t.json", truth))["map"] == 1
    assert "id is repeated" in capfd.readouterr().err


def test_a_dense_image_needs_more_than_100_detections(tmp_path, capfd):
    truth = coco_truth(images=1)
    rows = [{"image_id": 0, "category_id": 1, "bbox": [i, 0, 1, 1], "score": 1} for i in range(200)]
    truth["annotations"] = rows
    files = write_json(tmp_path / "r.json", rows), write_json(tmp_path / "t.json", truth)
    assert foveal.evaluate(*files)["mar"] == 0.5
    assert "--max-scored" in capfd.readouterr().err
    assert foveal.evaluate(*files, max_scored=200)["mar"] == 1


def test_a_missing_image_is_refused_or_left_out(tmp_path, model):
    dataset = coco_dataset(tmp_path)
    (tmp_path / "photos/p1.png").unlink()
    with pytest.raises(foveal.InvalidInput, match=r"p1.png is missing \(1 of 2"):
        evaluate(model, **dataset)
    scores = evaluate(model, **dataset, skip_missing=True)
    assert (scores["images"], scores["skipped_images"], scores["map"]) == (1, 1, 1)
    results = write_json(tmp_path / "r.json", results_for((1, 2, 3), images=1))
    assert foveal.evaluate(results, dataset["truth"])["mar"] == 0.5
    assert foveal.evaluate(results, dataset["truth"], skip_missing=True)["mar"] == 1


@pytest.mark.parametrize("kept", [0, 20, -30])
def test_an_unreadable_image_is_refused(tmp_path, model, kept):
    dataset, path = coco_dataset(tmp_path), tmp_path / "photos/p1.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(foveal.InvalidInput, match="p1.png: "):
        evaluate(model, **dataset, skip_missing=True)


def test_an_image_of_another_size_is_refused(tmp_path, model):
    dataset = coco_dataset(tmp_path)
    save_picture(tmp_path / "photos/p1.png", white(32, 32))
    with pytest.raises(foveal.InvalidInput, match="p1.png: the image is 32x32, but .* says 64x64"):
        evaluate(model, **dataset)


@pytest.mark.parametrize("upright", [True, False])
def test_the_stated_size_shows_whether_exif_applies(tmp_path, model, upright):
    """The letterbox puts 2 pixels on either side of the picture's shorter axis."""
    truth = coco_truth()
    truth["images"][0]["width" if upright else "height"] = 60
    for row, box in zip(truth["annotations"], BOXES):
        row["bbox"] = np.subtract(box, [2, 0, 0, 0] if upright else [0, 2, 0, 0]).tolist()
    dataset = coco_dataset(tmp_path, truth)
    save_picture(tmp_path / "photos/p0.png", white(64, 60), orientation=6)
    save_picture(tmp_path / "photos/p1.png", orientation=3)
    assert evaluate(model, **dataset)["map"] == 1
    with pytest.raises(foveal.InvalidInput, match="p0.png: the image is"):
        evaluate(model, **dataset, exif=not upright)


def test_exif_that_nothing_settles_is_refused(tmp_path, model):
    dataset = coco_dataset(tmp_path)
    save_picture(tmp_path / "photos/p1.png", orientation=3)
    with pytest.raises(foveal.InvalidInput, match="p1.png: its EXIF orientation is 3.*--exif"):
        evaluate(model, **dataset)
    assert evaluate(model, **dataset, exif=True)["map"] == 1
