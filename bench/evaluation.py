"""Scores made-up boxes at the size of COCO's validation set, beside pycocotools. Needs no GPU."""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Report
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import foveal

CLASSES, TRUTHS_AN_IMAGE, DETECTIONS_AN_IMAGE = 80, 7.4, 100
WIDTH, HEIGHT, CORNERS = 640, 480, 24
# In the order of COCOeval.stats.
STATS = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
STATS += ["mar_1", "mar_10", "mar", "mar_small", "mar_medium", "mar_large"]

Floats = np.typing.NDArray[np.float64]


def random_boxes(random: np.random.Generator, count: int) -> Floats:
    sizes = np.exp(random.uniform(2, 6, (count, 1)) + random.normal(0, 0.3, (count, 2))).clip(
        1, 470
    )
    return np.hstack([random.random((count, 2)) * ([WIDTH, HEIGHT] - sizes), sizes])


def annotation(number: int, image: int, category: int, box: Floats) -> dict[str, Any]:
    """With a polygon, as COCO's have, so that the file takes as long to load."""
    turns = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    outline = box[:2] + box[2:] * (1 + np.stack([np.cos(turns), np.sin(turns)], 1)) / 2
    return {
        "id": number,
        "image_id": image,
        "category_id": category,
        "bbox": box.round(2).tolist(),
        "area": box[2] * box[3] * np.pi / 4,
        "iscrowd": int(number % 80 == 0),
        "segmentation": [outline.round(2).ravel().tolist()],
    }


def write_files(truth: Path, results: Path, images: int) -> tuple[int, int]:
    """As in COCO, a few classes hold most objects, and an image has about three of them."""
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, CLASSES + 1)
    shares /= shares.sum()
    annotations: list[dict[str, Any]] = []
    found = []
    for image in range(images):
        count = random.geometric(1 / TRUTHS_AN_IMAGE)
        boxes = random_boxes(random, count)
        classes = random.choice(random.choice(CLASSES, 4, p=shares), count) + 1
        for category, box in zip(classes.tolist(), boxes):
            annotations.append(annotation(len(annotations) + 1, image, category, box))

        # Most detections lie near a truth and have its class. The nearer score higher.
        near = random.integers(count, size=DETECTIONS_AN_IMAGE)
        errors = random.exponential(0.5, (DETECTIONS_AN_IMAGE, 1)) + 0.03
        shifts = errors * random.normal(size=(DETECTIONS_AN_IMAGE, 4))
        corners = boxes[near, :2] + shifts[:, :2] * boxes[near, 2:]
        guesses = np.hstack([corners, boxes[near, 2:] * np.exp(shifts[:, 2:])]).round(2)
        is_stray = random.random(DETECTIONS_AN_IMAGE) < 0.15
        strays = random.choice(CLASSES, DETECTIONS_AN_IMAGE, p=shares) + 1
        labels = np.where(is_stray, strays, classes[near]).tolist()
        scores = (np.exp(-4 * errors[:, 0]) * random.random(DETECTIONS_AN_IMAGE)).round(5).tolist()
        for label, guess, score in zip(labels, guesses.tolist(), scores):
            found.append({"image_id": image, "category_id": label, "bbox": guess, "score": score})

    dataset = {
        "images": [{"id": image, "width": WIDTH, "height": HEIGHT} for image in range(images)],
        "annotations": annotations,
        "categories": [{"id": own + 1, "name": f"kind {own}"} for own in range(CLASSES)],
    }
    truth.write_text(json.dumps(dataset))
    results.write_text(json.dumps(found))
    return len(annotations), len(found)


def with_foveal(truth: Path, results: Path) -> list[float]:
    scores = foveal.evaluate(results, truth=truth)
    return [scores[name] for name in STATS]


def with_pycocotools(truth: Path, results: Path) -> list[float]:
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO(str(truth))
        evaluation = COCOeval(known, known.loadRes(str(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats)


def timed(score: Callable[[], list[float]]) -> tuple[list[float], float, float]:
    """The statistics, and the seconds by the clock and on all processors."""
    wall, processor = time.perf_counter(), time.process_time()
    return score(), time.perf_counter() - wall, time.process_time() - processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--output", type=Path, default=Path("build/bench/evaluation.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        truth, results = Path(folder, "truth.json"), Path(folder, "results.json")
        truths, detections = write_files(truth, results, arguments.images)
        ours, wall, processor = timed(lambda: with_foveal(truth, results))
        theirs, peer_wall, peer_processor = timed(lambda: with_pycocotools(truth, results))

    difference = float(np.abs(np.subtract(ours, theirs)).max())
    report = Report(arguments.output)
    for clock, own, peer in (("wall", wall, peer_wall), ("CPU", processor, peer_processor)):
        report.add(
            truths=truths,
            detections=detections,
            clock=clock,
            foveal_s=own,
            pycocotools_s=peer,
            speedup=peer / own,
            map=ours[0],
            difference=difference,
        )
    report.show()
    if difference > 1e-6:
        sys.exit("the statistics differ from pycocotools'")


if __name__ == "__main__":
    main()
