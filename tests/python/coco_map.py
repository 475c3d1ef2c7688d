"""The mAP50 that the corpus's README gives for its detectors, and a way to measure it."""

import json
import tempfile
from pathlib import Path

import foveal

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
    images = json.loads(instances.read_text())["images"]
    assert set(results) == {image["file_name"] for image in images}
    found = []
    for name, rows in results.items():
        for row in rows:
            x1, y1, x2, y2 = map(float, row["box"])
            own = {"category_id": int(row["class"]), "score": float(row["score"])}
            found.append({"file_name": name, "bbox": [x1, y1, x2 - x1, y2 - y1], **own})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        path.write_text(json.dumps(found))
        labels = instances.parents[2] / "models/detect/coco80.names"
        return foveal.evaluate(path, truth=instances, labels=labels)["map50"]
