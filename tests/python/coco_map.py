"""mAP50 as the corpus's README defines it: 101-point AP over the classes that are present."""

import json

import numpy as np
from nms_reference import overlaps

# With conf 0.01, iou 0.45 and at most 100 boxes an image.
EXPECTED_MAP50 = {
    "yolox_nano": 0.525,
    "yolov5n_fp16": 0.528,
    "yolov8n_int8": 0.572,
    "yolo26n_e2e_int8": 0.670,
}


def least_map50(model, device):
    """Dynamically quantized models are noisy on the CPU, where they run in integers."""
    return EXPECTED_MAP50[model] - (0.025 if "int8" in model and device == "cpu" else 0.01)


def as_rows(result):
    """A Detections object as the "detections" list of a JSON line."""
    columns = zip(result.boxes, result.scores, result.classes, strict=True)
    return [{"box": box, "score": score, "class": kind} for box, score, kind in columns]


def map50(results, instances):
    """`results` maps each photo's file name to its "detections" list."""
    truth = json.loads(instances.read_text())
    names = {image["id"]: image["file_name"] for image in truth["images"]}
    assert set(results) == set(names.values())
    wanted = {}
    for annotation in truth["annotations"]:
        x, y, width, height = annotation["bbox"]
        by_image = wanted.setdefault(annotation["class_index"], {})
        by_image.setdefault(names[annotation["image_id"]], []).append([x, y, x + width, y + height])
    return float(np.mean([_average_precision(results, *item) for item in wanted.items()]))


def _average_precision(results, kind, boxes):
    total = sum(map(len, boxes.values()))
    found = [(name, row) for name, rows in results.items() for row in rows if row["class"] == kind]
    hits = []
    for name, row in sorted(found, key=lambda pair: -pair[1]["score"]):
        unmatched = boxes.get(name, [])
        amounts = overlaps(np.float32(row["box"]), np.float32(unmatched).reshape(-1, 4))
        hits.append(amounts.max(initial=0) >= 0.5)
        if hits[-1]:
            unmatched.pop(amounts.argmax())
    correct = np.cumsum(hits)
    precision = correct / np.arange(1, len(hits) + 1)
    levels = np.linspace(0, 1, 101)
    return np.mean([precision[correct / total >= level].max(initial=0) for level in levels])
