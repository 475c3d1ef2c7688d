"""Recipes and labels as users write them."""

import json
from pathlib import Path

import numpy as np
import pytest
from detector_models import assert_found, detector, head_model, white, write_recipe, yolov8_head
from people import mirror_model
from PIL import Image

import foveal

LABELS = ["ant", "honey bee", "猫"]
HEAD = yolov8_head(
    [[8 + 16 * kind, 32, 8, 8, *np.eye(3)[kind] * (0.9 - kind / 10)] for kind in range(3)]
)


@pytest.fixture
def model(tmp_path):
    return head_model(tmp_path / "m.onnx", HEAD)


@pytest.fixture
def detect(tmp_path, cli, model):
    """Runs the command with a labels file that holds these bytes."""
    Image.fromarray(white()).save(tmp_path / "white.png")

    def run(content):
        (tmp_path / "labels.txt").write_bytes(content)
        flags = "--device", "cpu", "--labels", tmp_path / "labels.txt"
        return cli("detect", model, tmp_path / "white.png", *flags)

    return run


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffant\r\n\r\n honey bee \r\n猫".encode(),
        "ant\nhoney bee\n猫\n".encode("utf-16"),
        'ant;"honey bee";猫;\n'.encode(),
        "id,name\n0,ant\n2,猫\n1,honey bee\n".encode(),
        "Classes\nName;note;ID\nant;;0;\nhoney bee;seen;1\n猫;;2".encode(),
        "0,ant,\n1,honey bee,\n2,猫,".encode(),
        "0\nant\nhoney bee\n猫\n".encode(),
        "1 ant\n2 honey bee\n3 猫\n".encode(),
        json.dumps(LABELS).encode(),
        json.dumps({"id2label": dict(enumerate(LABELS)), "unused": [None, True, 1e-5]}).encode(),
        "path: data\nnames:\n  0: ant\n  1: 'honey bee' # note\n  2: 猫\nnc: 3\n".encode(),
        "names: [ant, honey bee,\n  猫]\nnc: 3".encode(),
    ],
)
def test_labels_files(detect, content):
    done = detect(content)
    assert done.returncode == 0, done.stderr
    assert "recipe: yolov8" in done.stderr
    assert [row["label"] for row in json.loads(done.stdout)["detections"]] == LABELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ant\nbee\n", "has 2 names, but the model has 3 classes"),
        (b"\n \n", "labels.txt: holds no labels"),
        (b"0 ant\n1 bee\n1 cat\n", "labels.txt: line 3: id 1 is repeated"),
        (b"[" * 99 + b"]" * 99, "nested more than"),
    ],
)
def test_bad_labels_files(detect, content, message):
    done = detect(content)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_where_labels_come_from(tmp_path, model):
    assert detector(model).labels == []
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(LABELS))}))
    assert detector(model).labels == LABELS
    names = ["men's", 'a "b" \\ \n\x07', "é\U0001f41d"]
    for literal in (repr(dict(enumerate(names))), ascii(names), json.dumps(names)):
        assert detector(head_model(model, HEAD, names=literal)).labels == names
    recipe = write_recipe(tmp_path, "base = 'yolov8'\nlabels = ['a', 'b', 'c']")
    assert detector(model, recipe=recipe).labels == ["a", "b", "c"]
    assert detector(model, recipe=recipe, labels=LABELS).labels == LABELS


@pytest.mark.parametrize("background", [[], ["__background__"]])
@pytest.mark.parametrize("recipe", ["faster-rcnn", "torchvision"])
def test_a_list_may_name_the_background_or_not(tmp_path, recipe, background):
    head = {"boxes": np.float32([[1, 1, 5, 5]]), "labels": np.int64([2]), "scores": np.float32([1])}
    found = detector(
        head_model(tmp_path / "m.onnx", head), recipe=recipe, labels=background + LABELS
    )
    assert found.labels[found(white()).classes[0]] == LABELS[1]


def test_too_few_labels_for_a_head_that_gives_ids(tmp_path):
    model = head_model(tmp_path / "m.onnx", np.float32([[[1, 1, 5, 5, 0.9, 7]]]), end2end=True)
    with pytest.raises(foveal.InvalidInput, match="at least 8 classes, but there are 3 labels"):
        detector(model, labels=LABELS)(white())


def test_an_engine_file_carries_recipe_and_labels(tmp_path, model):
    text = "base = 'yolov8'\nconf = 0.75\ninput.fit = 'stretch'\noutput.class_offset = 1"
    labels = ["none", 'a "b"\x7f', *LABELS[1:]]
    detector(model, recipe=write_recipe(tmp_path, text), labels=labels).engine.save(
        tmp_path / "m.foveal"
    )
    loaded = detector(tmp_path / "m.foveal")
    assert (loaded.recipe, loaded.labels) == ("mine", labels)
    assert_found(loaded(white(128, 64)), [8, 28, 24, 36, 0.9, 1], [40, 28, 56, 36, 0.8, 2])
    assert len(detector(tmp_path / "m.foveal", conf=0.1)(white())) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("confidence = 0.5", 'unknown key "confidence"; the keys here are task, base, name, conf'),
        ("[input]\ncolor = 'rgb'", 'unknown key "input.color"'),
        ("conf = '0.5'", 'conf is "0.5"; expected a number'),
        ("conf = 0,5", "line 2"),
        ("[=x]", "line 2"),
        ("max_det = 1.5", "expected a whole number"),
        ("input.fit = 'tile'", "expected one of stretch, letterbox"),
        ("input.mean = [1, 2]", "expected 1 or 3"),
        ("input.std = 0", "expected positive numbers"),
        ("input.size = [0, 64]", r"expected \[height, width\]"),
        ("output.columns = ['scores', 'box']", "scores at the end"),
        ("output.strides = [8, 24]", "that double"),
        ("output.strides = []", 'need layout = "per_level"'),
        ("output.layout = 'per_level'", "columns and classes must be empty"),
        ("task = 'embed'", "task is embed; expected detect"),
        ("crop = 'box'", "task is embed; expected detect"),
        ("task = 'segment'", "expected one of .*detect, embed"),
        ("a" + ".a" * 100000 + " = 1", "more than 32 parts"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_recipes(tmp_path, model, text, message):
    with pytest.raises(foveal.InvalidInput, match=f"mine.toml: .*{message}"):
        detector(model, recipe=write_recipe(tmp_path, f"base = 'yolov8'\n{text}"))


def test_a_recipe_with_no_base_changes_the_models_own(tmp_path, model):
    assert len(detector(model, recipe=write_recipe(tmp_path, ""))(white())) == 3
    recipe = write_recipe(tmp_path, "conf = 0.75")
    assert len(detector(model, recipe=recipe)(white())) == 2
    with pytest.raises(foveal.InvalidInput, match="m.onnx: .*not those of any detector"):
        detector(head_model(model, np.ones((1, 9), "f")), recipe=recipe)


@pytest.mark.parametrize("line", ["output = '{}'", "[output]\nname = '{}'"])
def test_every_task_names_its_output_alike(tmp_path, line):
    model = head_model(tmp_path / "m.onnx", {"a": HEAD * 0, "b": HEAD})
    for name, count in (("a", 0), ("b", 3)):
        recipe = write_recipe(tmp_path, f"base = 'yolov8'\n{line.format(name)}")
        assert len(detector(model, recipe=recipe)(white())) == count
    model = head_model(tmp_path / "e.onnx", {"a": np.ones((1, 2), "f"), "b": np.ones((1, 5), "f")})
    for name, length in (("a", 2), ("b", 5)):
        recipe = write_recipe(tmp_path, f"task = 'embed'\n{line.format(name)}")
        embedder = foveal.Embedder(model, recipe=recipe, device="cpu")
        assert embedder.get_features([0, 0, 8, 8], white()).shape == (1, length)


def test_a_name_is_looked_up_among_its_tasks_recipes(model):
    with pytest.raises(foveal.InvalidInput, match='detect is called "boxmot".*scrfd.*yunet'):
        detector(model, recipe="boxmot")
    with pytest.raises(foveal.InvalidInput, match='embed is called "yolov8".*are arcface, '):
        foveal.Embedder(model, recipe="yolov8", device="cpu")


def test_a_crop_recipe_gives_the_same_by_name_as_a_file_and_in_an_engine_file(tmp_path):
    folder = Path(__file__).parents[2] / "src/tasks/recipes"
    files = [file for file in folder.glob("*.toml") if 'task = "embed"' in file.read_text()]
    assert len(files) >= 8
    model, saved = mirror_model(tmp_path / "m.onnx"), tmp_path / "m.foveal"
    picture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    for file in files:
        by_name = foveal.Embedder(model, recipe=file.stem, device="cpu")
        by_name.engine.save(saved)
        want = by_name.get_features([8, 8, 24, 20], picture)
        for source, recipe in ((model, file), (saved, None)):
            embedder = foveal.Embedder(source, recipe=recipe, device="cpu")
            np.testing.assert_array_equal(embedder.get_features([8, 8, 24, 20], picture), want)


def test_an_embedder_refuses_a_detectors_engine_file(tmp_path, model):
    detector(model).engine.save(tmp_path / "m.foveal")
    with pytest.raises(foveal.InvalidInput, match="task is detect; expected embed"):
        foveal.Embedder(tmp_path / "m.foveal", device="cpu")
