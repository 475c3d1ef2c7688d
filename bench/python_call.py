"""What a call from Python adds to the same call from C++, for tensors on the GPU."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import torch
from harness import Report, write_atomically
from onnx import helper

import foveal

SHAPE = (1, 3, 64, 64)


def write_model(path: Path) -> None:
    """One small step, so that the GPU's own variation is far below what is measured."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    write_atomically(path, model.SerializeToString())


def microseconds(call: Callable[[], object], settle: Callable[[], object]) -> float:
    samples = []
    for _ in range(5000):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
        settle()
    return statistics.median(samples[1000:]) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    out = parser.parse_args().out
    model = out / "models" / "relu.onnx"
    write_model(model)
    command = ["bench", str(model), "--device", "cuda", "--duration", "1", "--json"]
    native = json.loads(subprocess.check_output([sys.executable, "-m", "foveal", *command]))

    context = foveal.Engine(model, device="cuda").create_context()
    inputs = {"x": torch.randn(SHAPE, device="cuda")}
    current, other = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    run = partial(context.run, inputs)
    cases: list[tuple[str, str, Callable[[], object]]] = [
        ("waiting", "without_copies", run),
        ("queued on the current stream", "enqueue", partial(run, stream=current)),
        ("queued on another stream", "enqueue", partial(run, stream=other)),
        (
            "queued, then from_dlpack",
            "enqueue",
            lambda: torch.from_dlpack(run(stream=current)["y"]),
        ),
    ]
    report = Report(out / "python_call.json")
    with torch.cuda.stream(current):
        if not torch.equal(torch.from_dlpack(run()["y"]), inputs["x"].relu()):
            sys.exit("the result is wrong")
        for name, key, call in cases:
            python, cpp = microseconds(call, context.synchronize), native[key]["median"] * 1e3
            report.add(call=name, python_us=python, cpp_us=cpp, added_us=python - cpp)
    report.show()


if __name__ == "__main__":
    main()
