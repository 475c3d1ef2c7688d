"""Times Faster R-CNN R50-FPN: from photo to boxes, the network alone, and on new photo sizes."""

import argparse
import copy
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

import foveal
from harness import Report, corpus, time_on_host
from peers import for_device
from torchvision_detectors import export, fit, labelled_photos, untrained, zoo_input

Pixels = NDArray[np.uint8]

# All are 640x480. They take turns, so that the sizes inside the graph change from run to run.
PHOTOS = ["000000008690.jpg", "000000002153.jpg", "000000009483.jpg"]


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


def longest_stall(detector: Any, pixels: Pixels, sizes: int) -> float:
    """The slowest of photos whose sizes the detector has not seen, in milliseconds."""
    generator = np.random.default_rng(0)
    longest = 0.0
    for width, height in generator.integers(400, 1100, (sizes, 2)).tolist():
        photo = np.array(Image.fromarray(pixels).resize((width, height)))
        start = time.perf_counter()
        detector(photo)
        longest = max(longest, time.perf_counter() - start)
    return longest * 1e3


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

    for form in arguments.forms:
        path = export(model, arguments.out / f"faster_rcnn_{form}.onnx", zoo_form=form == "zoo")
        inputs = [{"images": image} for image in (planes if form == "zoo" else scaled)]
        engine = foveal.Engine(path, **options)
        network = in_turn(lambda feeds, run=engine.run: run(feeds, output_device="cpu"), inputs)  # type: ignore[misc]
        detector = foveal.Detector(path, conf=0.5, **options)
        whole = in_turn(detector, images)
        for case, ours, theirs in (
            ("network", network, peer_network),
            ("photo", whole, peer_whole),
        ):
            report.add(form=form, case=case, foveal_ms=ours, pytorch_ms=theirs, ratio=theirs / ours)
        stall = longest_stall(detector, images[0], arguments.sizes)
        report.add(form=form, case=f"slowest of {arguments.sizes} new sizes", foveal_ms=stall)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--forms", nargs="+", choices=["torchvision", "zoo"], default=["torchvision", "zoo"]
    )
    parser.add_argument("--sizes", type=int, default=30, help="how many new photo sizes to try")
    parser.add_argument("--steps", type=int, default=200, help="how long to fit the model")
    parser.add_argument("--effort", default="normal")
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
