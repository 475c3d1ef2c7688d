"""How `eval` matches a model's classes to a dataset's, and how it scores classifiers."""

import numpy as np
import pytest
from detector_models import Builder, write_recipe
from eval_datasets import (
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

# Of the cat, the dog and the teddy bear.
COCO_CLASSES, COCO_IDS = (15, 16, 77), (17, 18, 88)


def evaluate_nameless(folder, classes, count, dataset):
    recipe = write_recipe(folder, "base = 'yolov8'\noutput.layout = 'columns_first'")
    return evaluate(toy_model(folder, None, classes, count), **dataset, recipe=recipe)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["Teddy_Bear", "DOG", "cat"], (2, 1, 0)),
        (["bird", "cat", "dog", "fish", "teddy-bear"], (1, 2, 4)),
    ],
)
def test_names_win_over_numbers(tmp_path, names, classes):
    scores = evaluate(toy_model(tmp_path, names, classes), **coco_dataset(tmp_path))
    assert (scores["map"], scores["class_matching"]) == (1, "by name")


def test_a_class_that_the_model_lacks_scores_0_unless_it_is_left_out(tmp_path, capfd):
    model, dataset = toy_model(tmp_path, ["dog", "cat"], (1, 0)), coco_dataset(tmp_path)
    assert evaluate(model, **dataset)["map"] == pytest.approx(2 / 3)
    assert 'no class for "teddy bear"' in capfd.readouterr().err
    scores = evaluate(model, **dataset, classes=["cat", 0])
    assert (scores["map"], [row["name"] for row in scores["boxes"]["classes"]]) == (1, NAMES[:2])
    with pytest.raises(foveal.InvalidInput, match='no class "cow"'):
        evaluate(model, **dataset, classes=["cow"])


def test_names_left_over_on_both_sides_are_refused(tmp_path):
    model, dataset = toy_model(tmp_path, ["cat", "puppy", "teddy bear"]), coco_dataset(tmp_path)
    with pytest.raises(foveal.InvalidInput, match='has "dog", which .* has "puppy", which'):
        evaluate(model, **dataset)
    assert evaluate(model, **dataset, labels=NAMES)["map"] == 1
    assert evaluate(model, **dataset, classes=["cat"])["map"] == 1


def test_two_categories_of_one_name_are_refused_unless_one_is_unused(tmp_path):
    truth = coco_truth()
    truth["categories"].insert(0, {"id": 0, "name": "cat"})
    assert evaluate(toy_model(tmp_path), **coco_dataset(tmp_path, truth))["map"] == 1
    truth["annotations"][0]["category_id"] = 0
    with pytest.raises(foveal.InvalidInput, match='"cat" fits more than one class'):
        evaluate(toy_model(tmp_path), **coco_dataset(tmp_path, truth))


@pytest.mark.parametrize(
    ("count", "classes", "how"),
    [
        (3, (0, 1, 2), "order, from 0"),
        (4, (1, 2, 3), "order, from 1"),
        (10, (3, 5, 9), "dataset's ids"),
        (80, COCO_CLASSES, "COCO's 80"),
        (91, COCO_IDS, "COCO's ids"),
    ],
)
def test_a_model_without_names(tmp_path, count, classes, how):
    dataset = coco_dataset(tmp_path, coco_truth((3, 5, 9)))
    scores = evaluate_nameless(tmp_path, classes, count, dataset)
    assert scores["map"] == 1
    assert how in scores["class_matching"]


@pytest.mark.parametrize(
    ("count", "classes", "images", "message"),
    [
        (7, (0, 1, 2), 2, "has 7 classes and .* has 3"),
        (3, (1, 2, 0), 2, "only 0 of 6 objects"),
        (3, (0, 2, 1), 5, 'class 1 would be "dog", but it finds "teddy bear"'),
        (80, (0, 1, 2), 2, "only 0 of 6 objects"),
    ],
)
def test_numbers_that_do_not_fit_are_refused(tmp_path, count, classes, images, message):
    dataset = coco_dataset(tmp_path, coco_truth(images=images))
    with pytest.raises(foveal.InvalidInput, match=message):
        evaluate_nameless(tmp_path, classes, count, dataset)


@pytest.mark.parametrize("ids", [COCO_IDS, COCO_CLASSES, (0, 1, 2), (1, 2, 3)])
def test_results_count_their_classes_in_any_usual_way(tmp_path, ids):
    results = write_json(tmp_path / "r.json", results_for(ids))
    assert (
        foveal.evaluate(results, write_json(tmp_path / "t.json", coco_truth(COCO_IDS)))["map"] == 1
    )
    ultralytics_files(tmp_path)
    (tmp_path / "data.yaml").write_text(f"val: images/val\nnames: {NAMES}")
    assert foveal.evaluate(results, tmp_path / "data.yaml")["map"] == 1


def test_results_keep_the_truths_ids_unless_they_are_named(tmp_path):
    results = write_json(tmp_path / "r.json", results_for((2, 1, 3)))
    truth = write_json(tmp_path / "t.json", coco_truth())
    assert foveal.evaluate(results, truth)["map"] == pytest.approx(1 / 3)
    assert foveal.evaluate(results, truth, labels=["", "dog", "cat", "teddy bear"])["map"] == 1


def test_results_with_no_known_category_are_refused(tmp_path):
    results = write_json(tmp_path / "r.json", results_for((101, 102, 103)))
    with pytest.raises(foveal.InvalidInput, match="from 101 to 103"):
        foveal.evaluate(results, write_json(tmp_path / "t.json", coco_truth()))


def classify(folder, size=4, **options):
    """The model's class is the place of the picture's brightest pixel."""
    graph = Builder((1, 3, size, size))
    scores = graph.Flatten(graph.ReduceMean("images", axes=[1]))
    if size == 32:
        scores = graph.Slice(scores, np.int64([0]), np.int64([1000]), np.int64([1]))
    model = graph.save(folder / "places.onnx", {"logits": scores})
    text = f"task = 'classify'\ninput.fit = 'stretch'\ninput.size = [{size}, {size}]"
    return evaluate(model, folder / "set", recipe=write_recipe(folder, text), **options)


def ranking(*classes, size=4):
    pixels = np.zeros(size * size, np.uint8)
    pixels[list(classes)] = 250 - 20 * np.arange(len(classes))
    return pixels.reshape(size, size)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["2", "10"], {}),
        (["sea_lion", "Tench"], {2: "sea lion", 10: "tench, Tinca tinca"}),
        (["n02077923", "n01440764"], {2: "n02077923 sea lion", 10: "n01440764 tench, Tinca"}),
    ],
    ids=["index", "label", "synset"],
)
def test_top_1_and_top_5(tmp_path, folders, labels):
    seals, fish = (tmp_path / "set/val" / name for name in folders)
    save_picture(seals / "first.png", ranking(2, 1))
    save_picture(seals / "more/fifth.png", ranking(0, 1, 3, 4, 2))
    save_picture(seals / "sixth.png", ranking(0, 1, 3, 4, 5, 2))
    save_picture(fish / "first.png", ranking(10))
    save_picture(tmp_path / "set/train/other/a.png")
    (fish / "notes.txt").write_text("not a picture")
    names = [labels.get(i, f"thing {i}") for i in range(16)] if labels else None
    scores = classify(tmp_path, labels=names)
    assert (scores["images"], scores["top1"], scores["top5"]) == (4, 0.5, 0.75)
    rows = {
        row["name"]: (row["truths"], row["top1"]) for row in scores["classification"]["classes"]
    }
    assert rows == {folders[0]: (3, pytest.approx(1 / 3)), folders[1]: (1, 1)}


def test_folders_go_in_the_order_that_training_sorts_them_if_the_answers_show_it(tmp_path):
    for index, name in enumerate(sorted(map(str, range(16)))):
        save_picture(tmp_path / "set" / name / "a.png", ranking(index))
    assert classify(tmp_path)["top1"] == 1


def test_synsets_need_labels_unless_all_of_imagenet_is_there(tmp_path):
    for index in (3, 999):
        save_picture(tmp_path / f"set/n{index:08}/a.png", ranking(index, size=32))
    with pytest.raises(foveal.InvalidInput, match='1000 classes .* has 2, .*"n00000003"'):
        classify(tmp_path, 32)
    for index in range(1000):
        (tmp_path / f"set/n{index:08}").mkdir(exist_ok=True)
    assert classify(tmp_path, 32, labels=[f"thing {i}" for i in range(1000)])["top1"] == 1


def test_ignoring_exif_gives_the_model_the_stored_pixels(tmp_path):
    for orientation in range(1, 9):
        save_picture(tmp_path / f"set/1/{orientation}.png", ranking(1), orientation)
    assert classify(tmp_path, exif=False)["top1"] == 1
    assert classify(tmp_path)["top1"] == 1 / 8


def test_an_image_outside_the_classes_folders_is_refused(tmp_path):
    save_picture(tmp_path / "set/a.png")
    with pytest.raises(foveal.InvalidInput, match="a.png is in no class's folder.*--truth"):
        classify(tmp_path)
