"""Times foveal beside PyTorch on the same networks, in one run on one card."""

import argparse
import json
import os
import sys
from pathlib import Path

import torch
from cases import LATENCY_TARGET_MS, TAIL_TARGET, FovealJob, LatencyJob, PeerJob, Settings
from harness import Report, Row, corpus, table, time_on_device
from jobs import Job, run_jobs
from peers import PEERS
from zoo import NETWORKS

# Relative L2 error against PyTorch in fp32.
TOLERANCE = 2e-2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="none, if left empty")
    add("--out", type=Path, default=Path("build/bench"), help="for results and profiles")
    add("--work", type=Path, default=Path("build/bench/models"), help="for ONNX files and caches")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script out")
    add("--seconds", type=float, default=0.3, help="to time each case for")
    add("--timeout", type=float, default=1200, help="seconds to wait for the compilers")
    add("--effort", default="normal", help="foveal's build effort")
    add("--disable", nargs="+", default=[], metavar="NAME", help="foveal optimizations")
    add("--fp32-io", action="store_true", help="give foveal an fp32 model and fp32 tensors")
    add("--tune-alone", action="store_true", help="tune foveal and cuDNN on an idle card")
    add("--no-profile", action="store_true", help="skip the per-step profiles")
    add("--no-latency", action="store_true", help="skip the latency of one photo")
    add("--weights", type=Path, default=corpus() / "models/detect/yolov8n_int8.onnx")
    add("--photo", type=Path, default=corpus() / "images/coco/000000001000.jpg")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu tries the script out without one")
    return arguments


def plan_jobs(arguments: argparse.Namespace) -> list[Job]:
    settings = Settings(
        device=arguments.device,
        out=arguments.out,
        work=arguments.work,
        seconds=arguments.seconds,
        effort=arguments.effort,
        disable=arguments.disable,
        fp32_io=arguments.fp32_io,
        profile=not arguments.no_profile,
        tune_alone=arguments.tune_alone,
    )
    # Each peer that compiles gets a process to itself.
    kinds = (("eager", "graph", "fused"), ("compile",), ("autotune",))
    groups = [[peer for peer in kind if peer in arguments.peers] for kind in kinds]
    jobs: list[Job] = []
    if not arguments.no_latency:
        if arguments.weights.exists() and arguments.photo.exists():
            jobs.append(LatencyJob(settings, arguments.weights, arguments.photo))
        else:
            print("skipped the latency: it needs --weights and --photo", file=sys.stderr)
    for network in arguments.networks:
        for batch in arguments.batches:
            jobs.append(FovealJob(settings, network, batch))
            jobs += [PeerJob(settings, network, batch, group) for group in groups if group]
    return jobs


def measure_ceilings() -> Row:
    """What the card reaches on a large copy and a large fp16 matrix product."""
    side = 8192
    a, b = (torch.randn(side, side, device="cuda", dtype=torch.float16) for _ in range(2))
    source = a.repeat(4, 1)
    target = torch.empty_like(source)
    copy_ms = time_on_device(lambda: target.copy_(source), 0.05).fastest
    product_ms = time_on_device(lambda: a @ b, 0.05).fastest
    return {"GB/s": 2 * source.nbytes / copy_ms / 1e6, "TFLOP/s": 2 * side**3 / product_ms / 1e9}


def floor(network: str, batch: int, machine: Row) -> Row:
    layers = NETWORKS[network].layers(batch)
    row = {"MB": sum(b for b, _ in layers) / 1e6, "GFLOP": sum(f for _, f in layers) / 1e9}
    if "GB/s" in machine:
        per_byte, per_flop = 1e-6 / machine["GB/s"], 1e-9 / machine["TFLOP/s"]
        row["ms"] = sum(max(b * per_byte, f * per_flop) for b, f in layers)
    return row


def agrees(row: Row) -> bool:
    return bool(row.get("error", 0) <= TOLERANCE)


def summarize(rows: list[Row], network: str, batch: int, peers: list[str]) -> Row:
    timed = {
        row["runner"]: row
        for row in rows
        if (row["network"], row["batch"]) == (network, batch) and "failed" not in row
    }
    ours, least = timed.get("foveal", {}), timed["floor"]
    times = {peer: timed.get(peer, {}).get("ms") for peer in peers}
    line = {"network": network, "batch": batch, "foveal": ours.get("ms")} | times
    if ours and any(times.values()):
        line["ratio"] = min(filter(None, times.values())) / ours["ms"]
        line["target"] = NETWORKS[network].targets.get(batch)
    line |= {"error": ours.get("error"), "build s": ours.get("build_s")}
    return line | {"floor": least.get("ms"), "MB": least["MB"], "GFLOP": least["GFLOP"]}


def main() -> int:
    arguments = parse_arguments()
    jobs = plan_jobs(arguments)
    cases = [(network, batch) for network in arguments.networks for batch in arguments.batches]
    threads = max(1, len(os.sched_getaffinity(0)) // max(1, len(cases)))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))

    report = Report(arguments.out / "networks.json")

    def find_floors() -> None:
        if arguments.device == "cuda":
            report.machine |= measure_ceilings()
            torch.cuda.empty_cache()
        for network, batch in cases:
            least = floor(network, batch, report.machine)
            report.add(network=network, batch=batch, runner="floor", **least)

    def record(**row: object) -> None:
        report.add(**row)
        print(json.dumps(row), file=sys.stderr)

    report.machine["tuned"] = "alone" if arguments.tune_alone else "side by side"
    run_jobs(jobs, record, arguments.timeout, meanwhile=find_floors)

    problems = [row for row in report.rows if "failed" in row or not agrees(row)]
    if problems:
        print(f"Failed, or further than {TOLERANCE} from PyTorch in fp32:\n{table(problems)}\n")
    print("Median ms. The ratio is the fastest peer's time over foveal's.")
    report.show([summarize(report.rows, *case, arguments.peers) for case in cases])
    for row in report.rows:
        if "p99_ms" in row:
            print(
                f"One 640x480 image to {row['detections']} boxes: median {row['ms']:.3f} ms "
                f"(target {LATENCY_TARGET_MS}), 99th percentile {row['p99_ms'] / row['ms']:.2f} "
                f"times that (target {TAIL_TARGET})"
            )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
