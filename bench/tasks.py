"""A decoded photo to masks and to keypoints, against boxes alone and Ultralytics' `predict`."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

import cv2
import numpy as np
import torch
import ultralytics
import ultralytics_models as models
from harness import Report, Row, corpus, time_on_host

import foveal

NETWORKS: dict[str, Callable[[], Any]] = {
    "yolov8n": lambda: models.trained(corpus(), "detect"),
    "yolov8n-seg": lambda: models.trained(corpus(), "segment"),
    "yolo11n": lambda: models.boxes_of_pose_model(corpus(), classes=80),
    "yolo11n-person": lambda: models.boxes_of_pose_model(corpus(), classes=1),
    "yolo11n-pose": lambda: models.trained(corpus(), "pose"),
}
# The detector on the same backbone, and how many times its time the task may take.
TARGETS = {"yolov8n-seg": ("yolov8n", 1.5), "yolo11n-pose": ("yolo11n", 1.15)}
LEAST_SPEED_UP = 8
ROUNDS = 3
PATIENCE_SECONDS = 400


def agreement(found: foveal.Result, wanted: foveal.Result) -> Row:
    """With the CPU, over its confident detections: each one's nearest twin."""
    wanted = wanted[wanted.scores > 0.4]
    twins = found[np.abs(wanted.boxes[:, None] - found.boxes).max(2).argmin(1)]
    row = {"box_px": float(np.abs(twins.boxes - wanted.boxes).max())}
    if hasattr(found, "keypoints"):
        row["point_px"] = float(np.abs(twins.keypoints - wanted.keypoints)[..., :2].max())
    if hasattr(found, "masks"):
        both, either = twins.masks & wanted.masks, twins.masks | wanted.masks
        row["mask_iou"] = float((both.sum((1, 2)) / either.sum((1, 2))).min())
    return row


def peer_of(model: Any, photo: Any, options: argparse.Namespace) -> Callable[[], object]:
    """At its fastest: fp16, the least padding, and masks that stay letterboxed on the GPU."""
    checkpoint = options.out / "models" / f"{model.task}.pt"
    torch.save({"model": model, "train_args": {"task": model.task}}, checkpoint)
    peer = ultralytics.YOLO(checkpoint)
    on_gpu = options.device != "cpu"
    torch.backends.cudnn.benchmark = True
    settings = {"imgsz": options.imgsz, "device": 0 if on_gpu else "cpu", "half": on_gpu}
    peer.predict(photo, verbose=False, **settings)
    # This skips the parsing of arguments that each call of YOLO.predict() repeats.
    return lambda: peer.predictor(source=photo)


def calls_for(name: str, options: argparse.Namespace, row: Row) -> dict[str, Callable[[], object]]:
    """Exports and builds a network, and returns what to time."""
    model = NETWORKS[name]()
    path = options.out / "models" / f"{name}-{options.imgsz}.onnx"
    models.export(model, path, imgsz=options.imgsz, simplify=False)
    photo = cv2.imread(str(options.photo))
    predictor = foveal.Predictor(path, device=options.device, effort=options.effort, max_batch=1)

    def run(picture: Any = photo, conf: float | None = None) -> Any:
        return predictor(picture, channel_order="bgr", conf=conf)

    row["boxes"] = len(run())
    row |= agreement(run(), foveal.Predictor(path, device="cpu")(photo, channel_order="bgr"))
    calls: dict[str, Callable[[], object]] = {"ms": run}
    if model.task == "segment":
        large = cv2.resize(photo, (3840, 2160))
        row["4k_boxes"] = len(run(large, 0.001))
        calls["as_rle_ms"] = lambda: run().rles
        calls["as_array_ms"] = lambda: run().masks
        calls["4k_ms"] = lambda: run(large, 0.001)
    if name in TARGETS:
        try:
            calls["ultralytics_ms"] = peer_of(model, photo, options)
        except Exception:
            row["error"] = traceback.format_exc()
    return calls


def serve(name: str, options: argparse.Namespace, parent: Connection) -> None:
    """Prepares one network beside the others. Then it times it whenever it is asked."""
    torch.set_num_threads(2)
    row: Row = {}
    try:
        calls = calls_for(name, options, row)
        parent.send(row)
        while parent.recv():
            seconds = {key: options.seconds / (1 if key == "ms" else 2) for key in calls}
            parent.send({key: time_on_host(calls[key], seconds[key]).median for key in calls})
    except Exception:
        parent.send({"error": traceback.format_exc(), "stopped": True})


def measure(options: argparse.Namespace) -> dict[str, Row]:
    context = multiprocessing.get_context("spawn")
    rows: dict[str, Row] = {name: {"network": name} for name in options.networks}
    pipes = {}
    for name in rows:
        pipes[name], child = context.Pipe()
        context.Process(target=serve, args=(name, options, child), daemon=True).start()
        child.close()

    def answer(name: str) -> Row:
        reply: Row = {"error": "its process ended or hung", "stopped": True}
        with contextlib.suppress(EOFError, OSError):
            reply = pipes[name].recv() if pipes[name].poll(PATIENCE_SECONDS) else reply
        if reply.pop("stopped", False):
            rows[name] |= reply
            del pipes[name]
            return {}
        return reply

    for name in rows:
        rows[name] |= answer(name)
    samples: dict[str, list[Row]] = {name: [] for name in rows}
    for _ in range(ROUNDS):
        for name in list(pipes):
            with contextlib.suppress(OSError):
                pipes[name].send(True)
            samples[name] += filter(None, [answer(name)])
    for pipe in pipes.values():
        pipe.send(False)
    for name, times in samples.items():
        for key in times[0] if times else ():
            rows[name][key] = statistics.median(each[key] for each in times)
    return rows


def misses(rows: dict[str, Row]) -> list[str]:
    """Adds the ratios to the rows, and lists the targets that they miss."""
    missed = []
    for name, (baseline, most) in TARGETS.items():
        row = rows.get(name, {})
        if "ms" in row and "ms" in rows.get(baseline, {}):
            row["times_boxes"] = row["ms"] / rows[baseline]["ms"]
            if row["times_boxes"] > most:
                missed.append(f"{name} takes {row['times_boxes']:.2f} times {baseline}'s time")
        if "ultralytics_ms" in row:
            row["speed_up"] = row["ultralytics_ms"] / row["ms"]
            if row["speed_up"] < LEAST_SPEED_UP:
                missed.append(f"{name} is {row['speed_up']:.1f} times as fast as Ultralytics")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--photo", type=Path, default=corpus() / "images/coco/000000001000.jpg")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seconds", type=float, default=0.4, help="of one timing")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    (options.out / "models").mkdir(parents=True, exist_ok=True)

    rows = measure(options)
    problems = misses(rows)
    problems += [f"{name}: {row.pop('error')}" for name, row in rows.items() if "error" in row]
    report = Report(options.out / "tasks.json")
    for row in rows.values():
        report.add(**row)
    report.show()
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
