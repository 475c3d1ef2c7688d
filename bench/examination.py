"""How long reading a model's task and outputs takes, beside ONNX Runtime's load of the file."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import onnxruntime
from harness import Report, corpus

LOGGED = re.compile(r": read (?P<how>from .*) in (?P<seconds>[0-9.]+) s")


def read(command: str, model: Path, cache: str) -> tuple[str, float] | None:
    """How the model was read, and the seconds that took. None if it takes no picture."""
    done = subprocess.run(
        [command, "inspect", model, "--toml", "--device", "cpu", "--cache-dir", cache],
        env=os.environ | {"FOVEAL_LOG": "debug"},
        capture_output=True,
        text=True,
        check=False,
    )
    found = LOGGED.search(done.stderr)
    return (found["how"], float(found["seconds"])) if found else None


def load_seconds(model: Path) -> float:
    start = time.perf_counter()
    onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return time.perf_counter() - start


def measure(report: Report, command: str, model: Path, repeats: int) -> None:
    first, cached = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = read(command, model, cache), read(command, model, cache)
        if cold is None or warm is None:
            return
        first.append(cold[1])
        cached.append(warm[1])
    load = statistics.median(load_seconds(model) for _ in range(repeats))
    report.add(
        model=model.name,
        probed=cold is not None and "probe" in cold[0],
        first_ms=1000 * statistics.median(first),
        cached_ms=1000 * statistics.median(cached),
        onnx_runtime_load_ms=1000 * load,
        first_to_load=statistics.median(first) / load,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--command", default=shutil.which("foveal") or "build/release/bin/foveal")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    report = Report(args.out / "examination.json")
    for model in args.models or sorted((corpus() / "models").glob("*/*.onnx")):
        measure(report, args.command, model, args.repeats)
    report.show()


if __name__ == "__main__":
    main()
