"""The networks that are timed, with their peers and targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import libraries
import torch
import torchvision
from harness import relative_error
from osnet import osnet
from synthetic import export_onnx, random_images, randomize
from torch import Tensor, nn
from yolov8 import YoloV8

Outputs = Sequence[Tensor]

# The share of a set of detections that must agree. Rounding decides which of the others get in.
_MATCHED_SHARE = 0.9
# Near zero, SiLU's gain grows with its input, so a deep random network magnifies some images many
# times over, with their rounding, and lets others fade. This bias keeps all of them alike.
_SILU_BIAS = 0.6


def as_outputs(result: Any) -> Outputs:
    return result if isinstance(result, tuple | list) else [result]


def whole(got: Outputs, want: Outputs) -> list[float]:
    return [relative_error(g, w) for g, w in zip(got, want, strict=True)]


def boxes_and_scores(got: Outputs, want: Outputs) -> list[float]:
    """For [4 + classes, cells]. Taken together, the boxes would drown the scores."""
    return whole([got[0][:4], got[0][4:]], [want[0][:4], want[0][4:]])


def matched_rows(got: Outputs, want: Outputs) -> list[float]:
    """For detections that a top-k selected, and whose order rounding can therefore change."""
    got_rows, want_rows = (torch.cat(list(outputs), 1).double() for outputs in (got, want))
    if not got_rows.isfinite().all():
        return [float("nan")]
    distances, nearest = torch.cdist(want_rows, got_rows).min(1)
    kept = distances.argsort()[: round(_MATCHED_SHARE * len(distances))]
    return whole([g[nearest[kept]] for g in got], [w[kept] for w in want])


@dataclass(frozen=True)
class Network:
    define: Callable[[], nn.Module]
    size: tuple[int, int]
    # By batch: how many times faster than the fastest peer foveal aims to be.
    targets: dict[int, float]
    peers: tuple[str, ...] = ("compile",)
    # The relative errors of one image's outputs.
    compare: Callable[[Outputs, Outputs], list[float]] = whole
    outputs: tuple[str, ...] = ("output0",)
    # Readies the model for inference, once it has its weights.
    finish: Callable[[nn.Module], None] = lambda _model: None
    # Whether torch.fx can trace it. The compiler folds the others' batch norms.
    traceable: bool = False
    norm_bias: float = 0.1

    def shape(self, batch: int) -> tuple[int, ...]:
        return (batch, 3, *self.size)

    def images(self, batch: int) -> Tensor:
        """The input to time, in values that fp16 holds exactly."""
        return random_images(self.shape(batch), seed=1).half().float()

    def build(self) -> nn.Module:
        model = randomize(self.define(), random_images(self.shape(2)), norm_bias=self.norm_bias)
        self.finish(model)
        return model

    def export(self, model: nn.Module, path: Path, half: bool, dynamo: bool = False) -> Path:
        # torch.export takes a size of 1 for a constant.
        example = random_images(self.shape(2 if dynamo else 1))
        with torch.no_grad():
            model(example)  # Fills the caches of anchors, which are then exported as constants.
        return export_onnx(model, example, path, outputs=self.outputs, half=half, dynamo=dynamo)

    def error(self, got: Outputs, want: Outputs) -> float:
        """The worst relative L2 error of any image. NaN if an output holds one."""
        images = zip(zip(*got), zip(*want), strict=True)
        return float(torch.tensor([self.compare(g, w) for g, w in images]).max())


_ATTENTION = ("cudnn-attention", "flash-attention")
_DETECTIONS = ("boxes", "logits")
_yolo = partial(Network, size=(640, 640), compare=boxes_and_scores, norm_bias=_SILU_BIAS)


def _timm(name: str, targets: dict[int, float], peers: tuple[str, ...]) -> Network:
    return Network(partial(libraries.from_timm, name), (224, 224), targets, peers)


def _ultralytics(name: str, targets: dict[int, float]) -> Network:
    define, finish = partial(libraries.from_ultralytics, name), libraries.as_ultralytics_exports
    return _yolo(define, targets=targets, finish=finish)


_autotuned = partial(Network, peers=("autotune",), traceable=True)
_yolov8 = partial(_yolo, peers=("autotune",), traceable=True)


NETWORKS = {
    "vit_b": _timm("vit_base_patch16_224", {1: 1.4, 32: 1.15}, _ATTENTION),
    "dinov2_s": Network(libraries.dinov2_small, (518, 518), {1: 1.4, 8: 1.2}, _ATTENTION),
    # FlashAttention takes no bias, so timm's own products and softmax are the other choice.
    "swin_t": _timm("swin_tiny_patch4_window7_224", {1: 2, 32: 1.6}, ("compile", _ATTENTION[0])),
    "convnext_t": _timm("convnext_tiny", {1: 2, 32: 1.8}, ("compile",)),
    "segformer_b0": Network(libraries.segformer_b0, (512, 512), {1: 2.2, 32: 1.4}, _ATTENTION),
    "rtdetr_v2": Network(
        libraries.rt_detr_v2,
        (640, 640),
        {1: 2, 8: 1.4},
        _ATTENTION,
        matched_rows,
        _DETECTIONS,
        libraries.damp_feedback,
    ),
    "detr": Network(
        libraries.detr,
        (640, 640),
        {1: 2, 8: 1.4},
        _ATTENTION,
        outputs=_DETECTIONS,
        finish=libraries.sharpen_attention,
    ),
    "yolo11n": _ultralytics("yolo11n", {1: 3.6, 32: 2}),
    "yolo26s": _ultralytics("yolo26s", {1: 2.5, 32: 1.9}),
    "yolov8n": _yolov8(partial(YoloV8, "n"), targets={1: 3, 32: 2.5}),
    "resnet50": _autotuned(torchvision.models.resnet50, (224, 224), {1: 2.2, 32: 1.6}),
    "yolov8s": _yolov8(partial(YoloV8, "s"), targets={1: 1.8, 32: 1.6}),
    "osnet": _autotuned(osnet, (256, 128), {1: 2, 32: 1.5}),
    "mobilenet_v3": _autotuned(torchvision.models.mobilenet_v3_large, (224, 224), {1: 2, 32: 1.5}),
}
# These three run only when named.
DEFAULT_NETWORKS = [name for name in NETWORKS if name not in ("yolov8s", "osnet", "mobilenet_v3")]
