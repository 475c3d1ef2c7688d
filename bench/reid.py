"""Times 64 boxes of a 1080p host frame, to unit vectors on the host, with OSNet x0.25."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from harness import Report, capture, time_on_host
from numpy.typing import NDArray
from peers import for_device
from synthetic import random_images
from zoo import NETWORKS

import foveal

BOXES = 64
SIZE = (128, 256)
TARGET = "8 times the first peer, and at most 2 ms"
Frame = NDArray[np.uint8]
Floats = NDArray[np.float32]


def scene() -> tuple[Frame, Floats]:
    """A BGR frame, and boxes of people's shape from its top to its bottom."""
    pixels = random_images((1, 3, 1080, 1920))[0].permute(1, 2, 0) * 255
    rng = np.random.default_rng(0)
    sizes = rng.uniform(120, 300, (BOXES, 1)) * [0.4, 1]
    corners = rng.uniform(0, 1, (BOXES, 2)) * ([1920, 1080] - sizes)
    return pixels.byte().contiguous().numpy(), np.hstack([corners, corners + sizes]).astype("f4")


def peer(model: torch.nn.Module, device: str, tuned: bool) -> Callable[[Floats, Frame], Floats]:
    """An OpenCV loop that uploads each crop to an eager network, as BoxMOT does.

    With `tuned`, the crops go up together from pinned memory, and the rest is a CUDA graph.
    """
    dtype = next(model.parameters()).dtype
    mean, std = (
        torch.tensor(values, device=device, dtype=dtype).view(1, 3, 1, 1)
        for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    staged = torch.zeros(BOXES, *SIZE[::-1], 3, dtype=torch.uint8, pin_memory=device != "cpu")
    crops = torch.zeros_like(staged, device=device)

    def embed() -> torch.Tensor:
        images = (crops.permute(0, 3, 1, 2).to(dtype) / 255 - mean) / std
        return torch.nn.functional.normalize(model(images).float())

    network = capture(embed) if tuned and device != "cpu" else embed
    slots = staged.numpy()

    def run(boxes: Floats, frame: Frame) -> Floats:
        for index, (x1, y1, x2, y2) in enumerate(boxes.round().astype(int)):
            crop = cv2.resize(frame[y1:y2, x1:x2], SIZE)
            if tuned:
                cv2.cvtColor(crop, cv2.COLOR_BGR2RGB, dst=slots[index])
            else:
                crops[index] = torch.from_numpy(cv2.cvtColor(crop, cv2.COLOR_BGR2RGB))
        if tuned:
            crops.copy_(staged, non_blocking=True)
        return np.asarray(network().cpu().numpy())

    return run


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--work", type=Path, default=Path("build/bench/models"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    device = arguments.device

    model = NETWORKS["osnet"].build()
    path = NETWORKS["osnet"].export(model, arguments.work / "osnet.onnx", half=False)
    frame, boxes = scene()
    expected = peer(model, "cpu", tuned=False)(boxes, frame)
    torch.backends.cudnn.benchmark = True
    deployed = for_device(model, device)
    options = {"device": device, "effort": arguments.effort}
    runners: dict[str, Callable[[], Callable[[Floats, Frame], Floats]]] = {
        "foveal": lambda: foveal.Embedder(path, **options).get_features,
        "OpenCV loop, PyTorch eager": lambda: peer(deployed, device, tuned=False),
        "the same with one upload and a CUDA graph": lambda: peer(deployed, device, tuned=True),
    }

    report = Report(arguments.out / "reid.json")
    for name, make in runners.items():
        run = make()
        cosine = float((run(boxes, frame) * expected).sum(axis=1).min())
        timing = time_on_host(functools.partial(run, boxes, frame), seconds=0.5)
        ratio = timing.median / report.rows[0]["ms"] if report.rows else 1.0
        row = {"ms": timing.median, "p99 ms": timing.p99, "over foveal": ratio}
        report.add(runner=name, **row, **{"1 - least cosine": 1 - cosine})
    report.show()
    print(f"Target: {TARGET}.")
    return 0 if all(row["1 - least cosine"] <= 1e-3 for row in report.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
