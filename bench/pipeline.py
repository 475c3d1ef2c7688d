"""Times `foveal detect` from JPEG files to written detections, beside Python pipelines."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pipeline_peers as peers
from harness import Report, corpus
from synthetic import export_onnx, random_images
from yolov8 import load_ultralytics


@dataclass(frozen=True)
class Run:
    """A run of the command. `rate` leaves out the start, up to the first result."""

    rate: float
    seconds: float
    peak_mib: float
    summary: str


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.report = Report(args.out / "pipeline.json")
        self.network, metadata = load_ultralytics(args.weights)
        self.model = args.out / "yolov8n_trained.onnx"
        if not self.model.exists():
            export_onnx(
                self.network, random_images((1, 3, 640, 640)), self.model, metadata=metadata
            )
        self.photos = [folder / f"photo{i}.jpg" for i, _ in enumerate(args.photos.glob("*.jpg"))]
        for source, photo in zip(sorted(args.photos.glob("*.jpg")), self.photos, strict=True):
            pixels = cv2.resize(cv2.imread(str(source)), (640, 480), interpolation=cv2.INTER_AREA)
            cv2.imwrite(str(photo), pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])

    def files(self, count: int) -> Path:
        """A folder of `count` links to the photos, so that all are in the page cache."""
        folder = self.folder / str(count)
        if not folder.exists():
            folder.mkdir()
            for i in range(count):
                os.link(self.photos[i % len(self.photos)], folder / f"{i:06}.jpg")
        return folder

    def foveal(self, count: int, *flags: str) -> Run:
        command = [self.args.command, "detect", self.model, self.files(count), *flags]
        command += ["-o", self.folder / "out", "--effort", self.args.effort, "--verbose"]
        command += ["--conf", str(peers.CONF), "--iou", str(peers.IOU)]
        start = time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
            peak = 0.0
            while process.poll() is None:
                peak = max(peak, resident_mib(process.pid))
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            log.seek(0)
            text = log.read()
        summary = re.search(r"\d+ images.*\(([\d.]+) a second.*", text)
        if process.returncode != 0 or summary is None:
            raise RuntimeError(f"foveal detect ended with {process.returncode}:\n{text[-2000:]}")
        print(*flags, summary[0], *re.findall(r": ([\w ,]+: [\d.]+ s)", text), sep="; ", flush=True)
        return Run(float(summary[1]), seconds, peak, summary[0])

    def peer(self, count: int, run: Callable[[list[Path], Path], None]) -> float:
        """Images a second, once warm. Fails unless the peer found what foveal last found."""
        files = sorted(self.files(count).iterdir())
        output = self.folder / "peer.jsonl"
        run(files[: max(8, count // 20)], output)
        start = time.perf_counter()
        run(files, output)
        rate = count / (time.perf_counter() - start)
        theirs, ours = (boxes_an_image(f) for f in (output, self.folder / "out/detections.jsonl"))
        if abs(theirs - ours) > 0.1 * ours:
            raise RuntimeError(f"the peer finds {theirs:.2f} boxes an image, and foveal {ours:.2f}")
        return rate

    def add(self, part: str, who: str, rate: float, ours: Run) -> None:
        self.report.add(part=part, pipeline=who, images_per_s=rate, foveal_ratio=ours.rate / rate)

    def gpu(self) -> None:
        count = self.args.images
        self.foveal(1000, "--device", "cuda")
        on_cpu = self.foveal(count, "--device", "cuda", "--decoder", "cpu")
        ours = self.foveal(count, "--device", "cuda")
        self.add("gpu", "foveal", ours.rate, ours)
        self.add("gpu", "foveal --decoder cpu", on_cpu.rate, ours)
        if "torch" in self.args.peers:
            self.add("gpu", "PyTorch", self.peer(count, peers.TorchPipeline(self.network)), ours)
        if "ultralytics" not in self.args.peers:
            return
        if find_spec("ultralytics") is None:
            print("Ultralytics is not installed, so it was not measured")
        else:
            self.add("gpu", "Ultralytics", self.peer(1000, peers.ultralytics(self.network)), ours)

    def cpu(self) -> None:
        count = self.args.cpu_images
        ours = self.foveal(count, "--device", "cpu")
        self.add("cpu", "foveal", ours.rate, ours)
        self.add("cpu", "ONNX Runtime + OpenCV", self.peer(count, peers.OrtLoop(self.model)), ours)

    def scale(self) -> None:
        self.foveal(1000)
        small, large = self.foveal(10_000), self.foveal(100_000)
        for count, run in ((10_000, small), (100_000, large)):
            self.report.add(
                part="scale",
                pipeline=f"foveal, {count} images",
                images_per_s=run.rate,
                seconds=run.seconds,
                time_ratio=run.seconds / small.seconds,
                peak_mib=run.peak_mib,
                memory_ratio=run.peak_mib / small.peak_mib,
            )


def resident_mib(process: int) -> float:
    """Sampled, because a child's own peak counts the Python process that it was forked from."""
    match = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(match[1]) / 1024 if match else 0.0


def boxes_an_image(lines: Path) -> float:
    with lines.open() as file:
        return float(np.mean([len(json.loads(line)["detections"]) for line in file]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["gpu", "cpu", "scale"])
    parser.add_argument(
        "--weights", type=Path, default=corpus() / "models/detect/yolov8n_int8.onnx"
    )
    parser.add_argument("--photos", type=Path, default=corpus() / "images/coco")
    parser.add_argument("--images", type=int, default=19_200, help="for the gpu part")
    parser.add_argument("--cpu-images", type=int, default=200, help="for the cpu part; 100 or more")
    known = ["torch", "ultralytics"]
    parser.add_argument("--peers", nargs="*", choices=known, default=known, help="on the GPU")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--command", default=shutil.which("foveal") or "build/release/bin/foveal")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        for part in args.parts:
            getattr(bench, part)()
        bench.report.show()


if __name__ == "__main__":
    main()
