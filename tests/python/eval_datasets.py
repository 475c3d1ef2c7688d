"""Small datasets for `eval`, and a model that is right on them."""

import json

from detector_models import head_model, white, yolov8_head
from PIL import Image

import foveal

NAMES = ["cat", "dog", "teddy bear"]
# x, y, width, height of each class's object in every white 64x64 picture.
BOXES = [[4, 4, 16, 16], [32, 8, 24, 16], [8, 40, 32, 16]]


def toy_model(folder, names=NAMES, classes=(0, 1, 2), count=None):
    """It calls the three objects `classes`. Without `names`, it has `count` nameless classes."""
    count = count or len(names or classes)
    rows = [
        [x + width / 2, y + height / 2, width, height, *(0.9 * (i == own) for i in range(count))]
        for (x, y, width, height), own in zip(BOXES, classes)
    ]
    metadata = {"names": dict(enumerate(names))} if names else {}
    return head_model(folder / "toy.onnx", yolov8_head(rows, count), **metadata)


def save_picture(path, pixels=None, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(white() if pixels is None else pixels).save(path, exif=exif)


def coco_truth(ids=(1, 2, 3), names=NAMES, images=2):
    return {
        "images": [
            {"id": i, "file_name": f"p{i}.png", "width": 64, "height": 64} for i in range(images)
        ],
        "annotations": [
            {"id": 3 * i + k + 1, "image_id": i, "category_id": own, "bbox": list(box)}
            for i in range(images)
            for k, (own, box) in enumerate(zip(ids, BOXES))
        ],
        "categories": [{"id": own, "name": name} for own, name in zip(ids, names)],
    }


def results_for(ids, images=2):
    return [
        {"image_id": image, "category_id": own, "bbox": list(box), "score": 0.9}
        for image in range(images)
        for own, box in zip(ids, BOXES)
    ]


def write_json(path, value):
    """The items of a list go on lines of their own."""
    path.write_text(json.dumps(value).replace("}, {", "},\n{"))
    return path


def coco_dataset(folder, truth=None):
    """Returns evaluate()'s keywords for it."""
    truth = truth or coco_truth()
    for image in truth["images"]:
        save_picture(folder / f"photos/p{image['id']}.png")
    return {"data": folder / "photos", "truth": write_json(folder / "truth.json", truth)}


def ultralytics_files(folder, images="images/val", stems=("0", "1")):
    rows = [
        f"{own} {(x + width / 2) / 64} {(y + height / 2) / 64} {width / 64} {height / 64}\n"
        for own, (x, y, width, height) in enumerate(BOXES)
    ]
    labels = folder / images.replace("images", "labels")
    labels.mkdir(parents=True, exist_ok=True)
    for stem in stems:
        save_picture(folder / images / f"{stem}.png")
        (labels / f"{stem}.txt").write_text("".join(rows))


def evaluate(model, data=None, **options):
    options = {"recipe": "yolov8", "device": "cpu", **options}
    return foveal.evaluate(model, data, **options)
