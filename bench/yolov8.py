"""The YOLOv8 architecture, with the layer names of Ultralytics' ONNX files."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

STRIDES = (8, 16, 32)
BINS = 16
# Channels of the first layer. Both variants have the same depth.
WIDTHS = {"n": 16, "s": 32}


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels, 3)
        self.cv2 = Conv(channels, channels, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.residual else y


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.hidden = outputs // 2
        self.cv1 = Conv(inputs, outputs)
        self.m = nn.ModuleList(Bottleneck(self.hidden, residual) for _ in range(depth))
        self.cv2 = Conv((2 + depth) * self.hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = self.cv1(x).split([self.hidden, self.hidden], 1)
        parts = [kept, worked]
        for block in self.m:
            parts.append(block(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


class Sppf(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.cv2 = Conv(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.cv1(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.cv2(torch.cat(pyramid, 1))


class Head(nn.Module):
    """Three feature maps to [B, 4 + classes, cells]: centre, size, and a score for each class."""

    bins: Tensor
    centres: Tensor
    strides: Tensor

    def __init__(self, channels: tuple[int, ...], classes: int, size: int) -> None:
        super().__init__()

        def branches(hidden: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    Conv(inputs, hidden, 3), Conv(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1)
                )
                for inputs in channels
            )

        self.classes = classes
        self.cv2 = branches(max(channels[0] // 4, 4 * BINS), 4 * BINS)
        self.cv3 = branches(max(channels[0], min(classes, 100)), classes)
        cells = [
            (x + 0.5, y + 0.5, stride)
            for stride in STRIDES
            for y in range(size // stride)
            for x in range(size // stride)
        ]
        self.cells = len(cells)
        grid = torch.tensor(cells).T[None]
        self.register_buffer("centres", grid[:, :2].contiguous())
        self.register_buffer("strides", grid[:, 2].contiguous())
        self.register_buffer("bins", torch.arange(float(BINS)).view(1, BINS, 1, 1))

    def forward(self, levels: list[Tensor]) -> Tensor:
        # A Reshape to the batch's own size keeps the export free of a fixed batch.
        batch = levels[0].size(0)
        maps = [
            torch.cat([box(x), score(x)], 1).reshape(batch, 4 * BINS + self.classes, -1)
            for x, box, score in zip(levels, self.cv2, self.cv3, strict=True)
        ]
        sides, scores = torch.cat(maps, 2).split([4 * BINS, self.classes], 1)
        odds = sides.reshape(batch, 4, BINS, self.cells).transpose(1, 2).softmax(1)
        distances = nn.functional.conv2d(odds, self.bins).reshape(batch, 4, self.cells)
        low = self.centres - distances[:, :2]
        high = self.centres + distances[:, 2:]
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, scores.sigmoid()], 1)


class YoloV8(nn.Module):
    def __init__(self, variant: str = "n", classes: int = 80, size: int = 640) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = (WIDTHS[variant] << level for level in range(5))
        layers = {
            0: Conv(3, c1, 3, 2),
            1: Conv(c1, c2, 3, 2),
            2: C2f(c2, c2, 1, residual=True),
            3: Conv(c2, c3, 3, 2),
            4: C2f(c3, c3, 2, residual=True),
            5: Conv(c3, c4, 3, 2),
            6: C2f(c4, c4, 2, residual=True),
            7: Conv(c4, c5, 3, 2),
            8: C2f(c5, c5, 1, residual=True),
            9: Sppf(c5),
            10: nn.Upsample(scale_factor=2.0),
            12: C2f(c5 + c4, c4),
            13: nn.Upsample(scale_factor=2.0),
            15: C2f(c4 + c3, c3),
            16: Conv(c3, c3, 3, 2),
            18: C2f(c3 + c4, c4),
            19: Conv(c4, c4, 3, 2),
            21: C2f(c4 + c5, c5),
            22: Head((c3, c4, c5), classes, size),
        }
        self.model = nn.ModuleDict({str(index): layer for index, layer in layers.items()})

    def forward(self, images: Tensor) -> Tensor:
        def through(x: Tensor, *indices: int) -> Tensor:
            for index in indices:
                x = self.model[str(index)](x)
            return x

        p3 = through(images, 0, 1, 2, 3, 4)
        p4 = through(p3, 5, 6)
        p5 = through(p4, 7, 8, 9)
        middle = through(torch.cat([through(p5, 10), p4], 1), 12)
        fine = through(torch.cat([through(middle, 13), p3], 1), 15)
        medium = through(torch.cat([through(fine, 16), middle], 1), 18)
        coarse = through(torch.cat([through(medium, 19), p5], 1), 21)
        return self.model["22"]([fine, medium, coarse])


def load_ultralytics(path: Path) -> tuple[YoloV8, dict[str, str]]:
    """The network and the metadata in an Ultralytics YOLOv8n or s file, float or quantized."""
    source = onnx.load(path)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.graph.initializer}

    def weights(name: str) -> Tensor:
        if name in stored:
            return torch.from_numpy(stored[name].astype(np.float32))
        if f"{name}_quantized" not in stored:
            raise ValueError(f"{path}: has no tensor {name}, so it is not a YOLOv8n or YOLOv8s")
        steps = weights(f"{name}_quantized") - weights(f"{name}_zero_point").view(-1, 1, 1, 1)
        return steps * weights(f"{name}_scale").view(-1, 1, 1, 1)

    width = len(weights("model.0.conv.bias"))
    variant = "n" if width == WIDTHS["n"] else "s"
    model = YoloV8(variant, classes=len(weights("model.22.cv3.0.2.bias")))
    for block in list(model.modules()):
        if isinstance(block, Conv):
            # The file's weights have batch norm folded in.
            block.conv.bias = nn.Parameter(torch.empty(block.conv.out_channels))
            block.add_module("bn", nn.Identity())
    model.load_state_dict({name: weights(name) for name, _ in model.named_parameters()}, False)
    metadata = {entry.key: entry.value for entry in source.metadata_props}
    return model.eval().requires_grad_(False), metadata
