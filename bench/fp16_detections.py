"""Counts the detections that fp16 changes, against fp32 on the same GPU, over many photos."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from harness import Report, Row, corpus
from numpy.typing import NDArray

import foveal

THRESHOLD = 0.25
# The rule of docs/verify.md.
MARGIN, TWIN_IOU, TWIN_SCORE = 0.05, 0.95, 0.02
MODELS = ["yolox_nano", "yolov5n_fp16", "yolov8n_int8", "yolo26n_e2e_int8"]


def overlaps(box: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any]:
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-30))


def gaps_to_twins(side: Any, other: Any) -> list[float]:
    """For each clear detection, how far the nearest score of its class and place is."""
    gaps = []
    for box, score, kind in zip(side.boxes, side.scores, side.classes, strict=True):
        if score >= THRESHOLD + MARGIN:
            alike = (other.classes == kind) & (overlaps(box, other.boxes) >= TWIN_IOU)
            gaps.append(float(np.abs(other.scores[alike] - score).min(initial=np.inf)))
    return gaps


def compare(model: Path, photos: list[Any], arguments: argparse.Namespace) -> Row:
    def detect(precision: Any, **settings: Any) -> list[Any]:
        options = {"device": arguments.device, "disable": arguments.disable}
        options["effort"] = arguments.effort if precision == "fp16" else "quick"
        detector = foveal.Detector(model, precision=precision, **options, **settings)
        return [detector(photo) for photo in photos]

    kept = [detect(precision, conf=THRESHOLD) for precision in ("fp32", "fp16")]
    # Without NMS, which may keep the other of two boxes whose scores almost tie.
    every = [detect(precision, conf=0.1, iou=1.0, max_det=1000) for precision in ("fp32", "fp16")]

    def gaps(others: list[list[Any]]) -> NDArray[Any]:
        pairs = [*zip(kept[0], others[1], strict=True), *zip(kept[1], others[0], strict=True)]
        return np.array([gap for pair in pairs for gap in gaps_to_twins(*pair)])

    after, before = gaps(kept), gaps(every)
    return {
        "model": model.stem,
        "detections": len(after),
        "with a twin": int((after <= TWIN_SCORE).sum()),
        "twin lost in NMS": int(((after > TWIN_SCORE) & (before <= TWIN_SCORE)).sum()),
        "no twin": int((before > TWIN_SCORE).sum()),
        "median gap": float(np.median(before)),
        "largest gap": float(before.max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    models = [corpus() / f"models/detect/{name}.onnx" for name in MODELS]
    add("--models", nargs="+", type=Path, default=models)
    add("--photos", type=Path, default=corpus() / "images/coco", help="a folder of JPEG files")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script out")
    add("--effort", default="quick", help="of the fp16 build")
    add("--disable", nargs="+", default=[], metavar="NAME", help="foveal optimizations")
    add("--out", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    photos = [foveal.read_image(path) for path in sorted(arguments.photos.glob("*.jpg"))]
    if not photos:
        parser.error(f"{arguments.photos} holds no .jpg file")
    report = Report(arguments.out / "fp16_detections.json")
    for model in arguments.models:
        report.add(**compare(model, photos, arguments))
    report.show()


if __name__ == "__main__":
    main()
