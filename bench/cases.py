"""The jobs of the network benchmark: foveal, its peers, and one photo's latency."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import peers
import torch
from harness import Row, time_on_device, time_on_host, write_atomically
from jobs import failure
from PIL import Image, ImageOps
from synthetic import export_onnx, random_images
from torch import Tensor
from yolov8 import load_ultralytics
from zoo import NETWORKS, output_error

import foveal

LATENCY_TARGET_MS = 0.40
TAIL_TARGET = 1.3


@dataclass(frozen=True)
class Settings:
    device: str
    out: Path
    work: Path
    seconds: float
    effort: str
    disable: list[str]
    fp32_io: bool
    profile: bool
    tune_alone: bool

    def engine_options(self, batch: int) -> dict[str, Any]:
        return {
            "device": self.device,
            "precision": "fp16",
            "effort": self.effort,
            "max_batch": batch,
            "disable": self.disable,
            "strict": True,
        }


@dataclass
class _NetworkJob:
    settings: Settings
    network: str
    batch: int

    def load(self) -> torch.nn.Module:
        """Builds the network, and keeps an input and PyTorch's fp32 answer to it."""
        network, device = NETWORKS[self.network], self.settings.device
        model = network.build()
        self.images = random_images(network.shape(self.batch), seed=1).half().float().to(device)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            self.expected = model.to(device)(self.images).cpu()
        torch.cuda.empty_cache()
        return model.cpu()

    def check_and_time(self, run: Callable[[], Any]) -> Row:
        on_cpu = self.settings.device == "cpu"
        timing = (time_on_host if on_cpu else time_on_device)(run, self.settings.seconds)
        error = output_error(torch.from_dlpack(run()).cpu(), self.expected)
        return {"ms": timing.median, "fastest_ms": timing.fastest, "error": error}


@dataclass
class PeerJob(_NetworkJob):
    names: list[str]
    runs: dict[str, Callable[[], Tensor]] = field(default_factory=dict)
    failures: list[Row] = field(default_factory=list)

    def key(self) -> Row:
        return {"network": self.network, "batch": self.batch, "runner": "+".join(self.names)}

    def prepare(self) -> None:
        peers.set_up_compiler(self.settings.work / f"{self.network}_b{self.batch}_{self.names[0]}")
        model = peers.for_device(self.load(), self.settings.device)
        images = self.images.to(next(model.parameters()).dtype, memory_format=torch.channels_last)
        for name in self.names:
            try:
                if (run := peers.prepare(name, model, images)) is not None:
                    self.runs[name] = run if self.settings.tune_alone else self.finish(name, run)
            except Exception as error:  # The job's other peers still count.
                self.failures.append({"runner": name} | failure(error))

    def finish(self, name: str, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        finished = peers.finish(name, run, self.settings.device)
        finished()
        return finished

    def measure(self) -> Iterator[Row]:
        yield from self.failures
        # PyTorch remembers cuDNN's fastest algorithms for each thread, so a new one times them
        # again, now that the card is idle.
        with ThreadPoolExecutor(1) as thread:
            for name, run in self.runs.items():
                if self.settings.tune_alone:
                    row = thread.submit(self.tune_and_time, name, run).result()
                else:
                    row = self.check_and_time(run)
                yield {"runner": name} | row

    @torch.no_grad()
    def tune_and_time(self, name: str, run: Callable[[], Tensor]) -> Row:
        return self.check_and_time(self.finish(name, run))


@dataclass
class FovealJob(_NetworkJob):
    def key(self) -> Row:
        return {"network": self.network, "batch": self.batch, "runner": "foveal"}

    def prepare(self) -> None:
        half = not self.settings.fp32_io
        self.path = self.settings.work / f"{self.network}_b{self.batch}.onnx"
        NETWORKS[self.network].export(self.load(), self.path, half)
        self.inputs = {"images": self.images.half() if half else self.images}
        if not self.settings.tune_alone:
            self.build()

    def build(self) -> None:
        start = time.perf_counter()
        self.engine = foveal.Engine(str(self.path), **self.settings.engine_options(self.batch))
        self.engine.run(self.inputs)
        self.build_seconds = time.perf_counter() - start

    def measure(self) -> Iterator[Row]:
        if self.settings.tune_alone:
            self.build()
        if self.settings.device == "cpu":
            row = self.check_and_time(lambda: self.engine.run(self.inputs)["output0"])
        else:
            torch.cuda.synchronize()
            stream = torch.cuda.Stream()
            handle = stream.cuda_stream
            with torch.cuda.stream(stream):
                row = self.check_and_time(
                    lambda: self.engine.run(self.inputs, stream=handle)["output0"]
                )
        yield row | {"build_s": self.build_seconds}
        if self.settings.profile:
            self.write_profile()

    def write_profile(self) -> None:
        settings = self.settings
        shape = "x".join(map(str, NETWORKS[self.network].shape(self.batch)))
        command = ["foveal", "bench", str(self.path), "--shapes", f"images:{shape}"]
        command += ["--max-batch", str(self.batch), "--device", settings.device]
        command += ["--effort", settings.effort, "--warm-up", "20", "--duration", "0.1"]
        command += [word for name in settings.disable for word in ("--disable", name)]
        profile = subprocess.check_output([*command, "--profile", "--json"])
        write_atomically(settings.out / f"profile_{self.network}_b{self.batch}.json", profile)


@dataclass
class LatencyJob:
    """One decoded 640x480 image on the host, to boxes on the host."""

    settings: Settings
    weights: Path
    photo: Path

    def key(self) -> Row:
        return {"network": "yolov8n", "batch": 1, "runner": "latency"}

    def prepare(self) -> None:
        model, metadata = load_ultralytics(self.weights)
        self.path = self.settings.work / "yolov8n_trained.onnx"
        example = random_images((1, 3, 640, 640))
        export_onnx(model, example, self.path, dynamic_axes={}, metadata=metadata)
        self.image = np.array(ImageOps.fit(Image.open(self.photo).convert("RGB"), (640, 480)))
        if not self.settings.tune_alone:
            self.build()

    def build(self) -> None:
        self.detector = foveal.Detector(str(self.path), **self.settings.engine_options(1))
        self.found = len(self.detector([self.image])[0].boxes)
        if self.found == 0:
            raise ValueError(f"{self.photo}: nothing was detected, so NMS would have no work")

    def measure(self) -> Iterator[Row]:
        if self.settings.tune_alone:
            self.build()
        timing = time_on_host(lambda: self.detector([self.image]), 4 * self.settings.seconds)
        yield {"ms": timing.median, "p99_ms": timing.p99, "detections": self.found}
