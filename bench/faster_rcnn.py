"""Times Faster R-CNN R50-FPN: from photo to boxes, the network alone, and on new photo sizes."""

import argparse
import copy
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Report, corpus, time_on_host, write_atomically
from numpy.typing import NDArray
from peers import for_device
from PIL import Image
from torchvision_detectors import export, fit, labelled_photos, untrained, zoo_input

import foveal

Pixels = NDArray[np.uint8]

# All are 640x480. They take turns, so that the sizes inside the graph change from run to run.
PHOTOS = ["000000008690.jpg", "000000002153.jpg", "000000009483.jpg"]
MODELS = Path("build/bench/models")


def in_turn(run: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    for each in inputs:
        run(each)
    turns = itertools.cycle(inputs)
    return time_on_host(lambda: run(next(turns)), seconds=0.7).median


def deployed(model: Any) -> Callable[[torch.Tensor], list[torch.Tensor]]:
    """PyTorch in fp16 and channels last, with batch norm folded. Results come to the host."""
    peer = copy.deepcopy(model)
    peer.backbone.body = for_device(peer.backbone.body, "cuda")
    peer.to("cuda", torch.float16, memory_format=torch.channels_last)
    return lambda image: [column.cpu() for column in peer([image])[0].values()]


def times_on_new_sizes(detector: Any, pixels: Pixels, sizes: int) -> list[float]:
    """Milliseconds for photos whose sizes the detector has not seen."""
    generator = np.random.default_rng(0)
    times = []
    for width, height in generator.integers(400, 1100, (sizes, 2)).tolist():
        photo = np.array(Image.fromarray(pixels).resize((width, height)))
        start = time.perf_counter()
        detector(photo)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def write_trace(run: Callable[[], object], path: Path) -> None:
    """Each kernel and copy of one call: when it starts and how long it takes, in microseconds."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run()
    events = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    spans = sorted((e.time_range.start, e.time_range.elapsed_us(), e.name) for e in events)
    lines = [f"{start - spans[0][0]:7.0f} {took:6.1f} {name[:60]}\n" for start, took, name in spans]
    write_atomically(path, "".join(lines).encode())


def measure(report: Report, model: Any, images: list[Pixels], arguments: Any) -> None:
    peer = deployed(model)
    planes = [torch.from_numpy(zoo_input(pixels)[0]).cuda() for pixels in images]
    scaled = [
        torch.from_numpy(pixels).cuda().permute(2, 0, 1).contiguous() / 255 for pixels in images
    ]

    def peer_from_photo(pixels: Pixels) -> object:
        # Undoing the mean on the GPU gives the network the pixels that it was fitted to.
        return peer(((torch.from_numpy(zoo_input(pixels)[0]).cuda().flip(0) + 115) / 255).half())

    peer_network = in_turn(peer, [image.half() for image in scaled])
    peer_whole = in_turn(peer_from_photo, images)
    options = {"device": "cuda", "precision": "fp16", "strict": True, "effort": arguments.effort}

    def compare(form: str, case: str, ours: float, theirs: float) -> None:
        report.add(form=form, case=case, foveal_ms=ours, pytorch_ms=theirs, ratio=theirs / ours)

    for form in arguments.forms:
        path = export(model, MODELS / f"faster_rcnn_{form}.onnx", zoo_form=form == "zoo")
        inputs = [{"images": image} for image in (planes if form == "zoo" else scaled)]
        engine = foveal.Engine(path, **options)
        run = functools.partial(engine.run, output_device="cpu")
        network = in_turn(run, inputs)
        compare(form, "network", network, peer_network)
        detector = foveal.Detector(path, conf=0.5, **options)
        compare(form, "photo", in_turn(detector, images), peer_whole)
        times = times_on_new_sizes(detector, images[0], arguments.sizes)
        report.add(form=form, case="new size, median", foveal_ms=statistics.median(times))
        report.add(form=form, case="new size, slowest", foveal_ms=max(times))
        report.add(form=form, case="new size, first", foveal_ms=times[0])
        if arguments.trace:
            write_trace(functools.partial(run, inputs[0]), arguments.out / f"trace_{form}.txt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--forms", nargs="+", choices=["torchvision", "zoo"], default=["torchvision", "zoo"]
    )
    parser.add_argument("--sizes", type=int, default=30, help="how many new photo sizes to try")
    parser.add_argument("--steps", type=int, default=200, help="how long to fit the model")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--trace", action="store_true", help="list the kernels of one run")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()

    photos = labelled_photos(corpus(), PHOTOS)
    model = fit(untrained("faster_rcnn"), photos, "cuda", arguments.steps)
    torch.backends.cudnn.benchmark = True
    report = Report(arguments.out / "faster_rcnn.json")
    with torch.no_grad():
        measure(report, model, [photo.pixels for photo in photos], arguments)
    report.show()


if __name__ == "__main__":
    main()
