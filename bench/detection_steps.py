"""The GPU time of the kernels around YOLOv8n: resizing before it, ranking and NMS after it."""

import argparse
import statistics
from pathlib import Path

import cv2
from harness import Report, corpus
from torch.profiler import ProfilerActivity, profile

import foveal

KERNELS = ("preprocess", "rank_rows", "detect")
REPEATS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=corpus() / "models/detect/yolov8n_int8.onnx")
    parser.add_argument("--photo", type=Path, default=corpus() / "images/coco/000000001000.jpg")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    report = Report(options.out / "detection_steps.json")
    # Otherwise a kernel starts early, and its time includes waiting for the one before.
    detector = foveal.Detector(
        options.model, device="cuda", effort=options.effort, disable=["early-launch"]
    )
    photo = cv2.imread(str(options.photo))
    if photo is None:
        parser.error(f"cannot read {options.photo}")
    for batch in (1, 32):
        for size in ((640, 480), (1280, 720)):
            images = [foveal.copy_to(cv2.resize(photo, size), "cuda") for _ in range(batch)]
            boxes = len(detector(images, channel_order="bgr")[0])
            with profile(activities=[ProfilerActivity.CUDA]) as recorded:
                for _ in range(REPEATS):
                    detector(images, channel_order="bgr")
            events = recorded.events() or []
            times = {
                f"{name}_us": statistics.median(
                    event.device_time for event in events if event.name == f"{name}_kernel"
                )
                for name in KERNELS
            }
            report.add(batch=batch, photo=f"{size[0]}x{size[1]}", boxes=boxes, **times)
            report.show(report.rows[-1:])


if __name__ == "__main__":
    main()
