"""How long YOLOv8n takes to build and to start, and its memory beside PyTorch's."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from harness import Report, corpus
from peers import for_device
from synthetic import export_onnx, random_images
from yolov8 import load_ultralytics

BATCH = 32
MIB = 1 << 20


def torch_peak_bytes(model: Any) -> int:
    """What eager fp16 allocates on top of its weights and input, once cuDNN is warm."""
    network = for_device(model, "cuda")
    images = torch.rand(BATCH, 3, 640, 640, device="cuda", dtype=torch.float16)
    images = images.contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        network(images)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        network(images)
    return int(torch.cuda.max_memory_allocated() - before)


def foveal(
    args: argparse.Namespace, *words: object, cache: Path | None = None
) -> tuple[float, str]:
    """The seconds that the command takes, and what it prints."""
    command = [args.command, *map(str, words), "--device", args.device, "--quiet"]
    # The driver keeps a cache of its own, which would warm a cold build.
    variables = {"FOVEAL_CACHE_DIR": str(cache), "CUDA_CACHE_DISABLE": "1"} if cache else {}
    start = time.perf_counter()
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    return time.perf_counter() - start, output


def measure_times(args: argparse.Namespace, source: Path, report: Report) -> None:
    engine = source.with_suffix(".foveal")
    for what, target in (("cold build", 45), ("build with the cache", 3)):
        seconds, _ = foveal(args, "build", source, "-o", engine, cache=source.parent / "build")
        report.add(what=what, value=seconds, unit="s", target=target)
    report.add(what="engine file", value=engine.stat().st_size / MIB, unit="MiB")

    detect = ["detect", engine, args.photo, "--frozen"]
    starts = [foveal(args, *detect, cache=source.parent / "empty") for _ in range(3)]
    seconds, line = sorted(starts)[1]
    if not json.loads(line)["detections"]:
        sys.exit(f"{args.photo}: nothing was detected")
    report.add(what="process start to exit, one photo", value=seconds, unit="s", target=2)


def measure_memory(args: argparse.Namespace, source: Path, model: Any, report: Report) -> None:
    flags = ["--batch", BATCH, "--effort", args.memory_effort, "--duration", 0.1, "--json"]
    result = json.loads(foveal(args, "bench", source, *flags)[1])
    arena, peer = result["memory"]["activation_bytes"], torch_peak_bytes(model)
    report.add(what=f"activations at batch {BATCH}", value=arena / MIB, unit="MiB")
    report.add(what="PyTorch's peak", value=peer / MIB, unit="MiB")
    report.add(what="their ratio", value=arena / peer, target=0.5)
    report.add(what="allocations in steady runs", value=result["steady_allocations"], target=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=["times", "memory"], default=["times", "memory"])
    add("--weights", type=Path, default=corpus() / "models/detect/yolov8n_int8.onnx")
    add("--photo", type=Path, default=corpus() / "images/coco/000000000785.jpg")
    add("--command", default=shutil.which("foveal") or "build/release/bin/foveal")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script out")
    add("--memory-effort", default="normal", help="of the build at batch 32; quick saves its time")
    add("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    report = Report(args.out / "startup.json")
    model, metadata = load_ultralytics(args.weights)
    with tempfile.TemporaryDirectory() as work:
        source, example = Path(work) / "yolov8n.onnx", random_images((1, 3, 640, 640))
        export_onnx(model, example, source, dynamic_axes={}, metadata=metadata)
        if "times" in args.parts:
            measure_times(args, source, report)
        if "memory" in args.parts and args.device == "cuda":
            measure_memory(args, source, model, report)
    report.show()


if __name__ == "__main__":
    main()
