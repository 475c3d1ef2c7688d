"""What it costs in speed when measuring gives layers more than fp16."""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Report, Row, corpus

MODELS = ["yolox_nano", "fastestdet"]
BUILDS = {"default": [], "unmeasured": ["--measure", "never"], "fp32": ["--precision", "fp32"]}


def foveal(args: argparse.Namespace, *words: object) -> str:
    command = [args.command, *map(str, words), "--device", args.device, "--quiet"]
    return subprocess.check_output(command, text=True)


def engine_file(args: argparse.Namespace, model: Path, batch: int, build: str) -> Path:
    return Path(args.out) / f"{model.stem}_{batch}_{build}.foveal"


def milliseconds(args: argparse.Namespace, engine: Path, batch: int) -> float:
    flags = ["--batch", batch, "--duration", args.seconds, "--frozen", "--json"]
    return float(json.loads(foveal(args, "bench", engine, *flags))["without_copies"]["median"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    models = [corpus() / f"models/detect/{name}.onnx" for name in MODELS]
    add("--models", nargs="+", type=Path, default=models)
    add("--batches", nargs="+", type=int, default=[1, 8])
    add("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    add("--jobs", type=int, default=1, help="builds at a time")
    add("--seconds", type=float, default=1.0, help="of timing, for each engine")
    add("--command", default="foveal")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script out")
    add("--out", type=Path, default=Path("build/bench/raised_layers"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    cases = [(model, batch) for model in args.models for batch in args.batches]

    def build(case: tuple[Path, int, str]) -> None:
        model, batch, name = case
        output = engine_file(args, *case)
        foveal(args, "build", model, "-o", output, "--max-batch", batch, *BUILDS[name])

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(build, [(*case, name) for case in cases for name in args.builds]))

    report = Report(args.out / "raised_layers.json")
    for model, batch in cases:
        row: Row = {"model": model.stem, "batch": batch}
        for name in args.builds:
            row[f"{name}_ms"] = milliseconds(args, engine_file(args, model, batch, name), batch)
        for name in args.builds[1:]:
            row[f"over {name}"] = row[f"{args.builds[0]}_ms"] / row[f"{name}_ms"]
        report.add(**row)
    report.show()


if __name__ == "__main__":
    main()
