"""The networks that are timed, their targets, and the least work that each must do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
from harness import relative_error
from osnet import osnet
from synthetic import export_onnx, random_images, randomize
from torch import Tensor, nn
from yolov8 import YoloV8


@dataclass(frozen=True)
class Network:
    define: Callable[[], nn.Module]
    size: tuple[int, int]
    # By batch: how many times faster than the fastest peer foveal aims to be.
    targets: dict[int, float]

    def shape(self, batch: int) -> tuple[int, ...]:
        return (batch, 3, *self.size)

    def build(self) -> nn.Module:
        return randomize(self.define(), random_images(self.shape(2)))

    def export(self, model: nn.Module, path: Path, half: bool) -> Path:
        return export_onnx(model, random_images(self.shape(1)), path, half=half)

    def layers(self, batch: int) -> list[tuple[int, int]]:
        """Bytes in fp16 and operations of each convolution and matrix product, taken alone."""
        found = []

        def count(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            elements = batch * (inputs[0].numel() + output.numel()) + layer.weight.numel()
            found.append((2 * elements, 2 * batch * output.numel() * layer.weight[0].numel()))

        model = self.define().eval()
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(count)
        with torch.no_grad():
            model(torch.zeros(self.shape(1)))
        return found


NETWORKS = {
    "yolov8n": Network(lambda: YoloV8("n"), (640, 640), {1: 2.1, 32: 1.7}),
    "yolov8s": Network(lambda: YoloV8("s"), (640, 640), {1: 1.8, 32: 1.6}),
    "resnet50": Network(torchvision.models.resnet50, (224, 224), {1: 1.5, 32: 1.25}),
    "osnet": Network(osnet, (256, 128), {1: 2.0, 32: 1.5}),
    "mobilenet_v3": Network(torchvision.models.mobilenet_v3_large, (224, 224), {1: 2.0, 32: 1.5}),
}


def output_error(got: Tensor, want: Tensor) -> float:
    """The worst relative L2 error of any image. A detector's boxes would drown its scores."""
    parts = [slice(0, 4), slice(4, None)] if want.dim() == 3 else [slice(None)]
    errors = [relative_error(g[p], w[p]) for g, w in zip(got, want, strict=True) for p in parts]
    return float(torch.tensor(errors).max())
