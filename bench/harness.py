"""What every benchmark shares: clocks, a description of the machine, and reports."""

import json
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

Row = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    """Milliseconds a call."""

    median: float
    p99: float
    fastest: float
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        p99 = float(np.percentile(samples, 99))
        return cls(statistics.median(samples), p99, min(samples), len(samples))


def time_on_device(run: Callable[[], object], seconds: float = 0.3) -> Timing:
    """Times calls that queue their work on torch's current stream, with CUDA events.

    A sample is the mean of about 10 ms of back-to-back calls, so the host's share counts only
    where it starves the GPU.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def sample(calls: int) -> float:
        start.record()
        for _ in range(calls):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / calls

    sample(3)
    calls = max(3, round(10 / sample(3)))
    # An idle card needs a moment to raise its clocks.
    _repeat(lambda: sample(calls), seconds / 3, at_least=1)
    return Timing.of(_repeat(lambda: sample(calls), seconds, at_least=5))


def time_on_host(run: Callable[[], object], seconds: float = 1.0) -> Timing:
    """Times single calls that return once their result is complete, with the host's clock."""

    def sample() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e3

    _repeat(sample, seconds / 5, at_least=2)
    return Timing.of(_repeat(sample, seconds, at_least=3))


def _repeat(sample: Callable[[], float], seconds: float, at_least: int) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < at_least or time.perf_counter() < deadline:
        samples.append(sample())
    return samples


def capture(run: Callable[[], Any]) -> Callable[[], Any]:
    """Records `run` in a CUDA graph. Each replay returns the same tensors, rewritten."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = run()

    def replay() -> Any:
        graph.replay()
        return result

    # The graph points into tensors that only `run` keeps alive.
    replay.__dict__["captured"] = run
    return replay


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """Relative L2 error. NaN if either holds one."""
    if got.shape != want.shape:
        raise ValueError(f"got shape {tuple(got.shape)}, expected {tuple(want.shape)}")
    return float((got.double() - want.double()).norm() / want.double().norm())


def machine() -> Row:
    """The card and the versions that a figure depends on."""
    found: Row = {"card": "CPU", "cores": len(os.sched_getaffinity(0))}
    if torch.cuda.is_available():
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        found["card"] = torch.cuda.get_device_name()
        found["driver"] = subprocess.check_output(query, text=True).split()[0]
        found["cuda"] = torch.version.cuda
        found["cudnn"] = torch.backends.cudnn.version()
    found["python"] = platform.python_version()
    for package in ("foveal", "torch", "torchvision", "triton", "onnxruntime"):
        for installed in metadata.distributions(name=package):
            found.setdefault(package, installed.version)
    return found


def corpus() -> Path:
    """The folder of test models and photos, which may not exist."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    return Path(os.environ.get("FOVEAL_CORPUS", beside))


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


def table(rows: Sequence[Row]) -> str:
    """A Markdown table with a column for each key."""
    if not rows:
        return ""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [columns] + [[_cell(row.get(column)) for column in columns] for row in rows]
    widths = [max(len(line[i]) for line in cells) for i in range(len(columns))]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


class Report:
    """Rows of results, saved as each one comes so that a run that is cut short loses none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.machine = machine()
        self.rows: list[Row] = []

    def add(self, **row: Any) -> None:
        self.rows.append(row)
        content = json.dumps({"machine": self.machine, "rows": self.rows}, indent=1)
        write_atomically(self.path, content.encode())

    def show(self, rows: Sequence[Row] | None = None) -> None:
        """Prints the machine, then `rows` or else every row."""
        print(", ".join(f"{key} {_cell(value)}" for key, value in self.machine.items()))
        print(table(self.rows if rows is None else rows), flush=True)
