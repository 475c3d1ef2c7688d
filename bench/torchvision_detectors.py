"""torchvision's detectors, fitted briefly to a few photos, and their export to ONNX."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from synthetic import export_onnx, randomize
from torch import Tensor, nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import permute_and_flatten

ARCHITECTURES = {
    "faster_rcnn": detection.fasterrcnn_resnet50_fpn,
    "retinanet": detection.retinanet_resnet50_fpn,
    "ssdlite": detection.ssdlite320_mobilenet_v3_large,
}
# The model zoo's Faster R-CNN takes BGR from 0 to 255, less these.
ZOO_MEAN = (102.9801, 115.9465, 122.7717)


@dataclass(frozen=True)
class Photo:
    pixels: NDArray[np.uint8]
    boxes: Tensor
    labels: Tensor

    def tensor(self) -> Tensor:
        """What torchvision's detectors take."""
        return torch.from_numpy(self.pixels).permute(2, 0, 1).contiguous() / 255

    def stretched(self, width: int, height: int) -> "Photo":
        image = Image.fromarray(self.pixels).resize((width, height), Image.Resampling.BILINEAR)
        scales = torch.tensor([width / self.pixels.shape[1], height / self.pixels.shape[0]] * 2)
        return Photo(np.array(image), self.boxes * scales, self.labels)


def labelled_photos(corpus: Path, names: Sequence[str]) -> list[Photo]:
    """COCO photos with their boxes. Label 0 is the background."""
    folder = corpus / "images" / "coco"
    index = json.loads((folder / "instances.json").read_text())
    ids = {image["file_name"]: image["id"] for image in index["images"]}
    photos = []
    for name in names:
        objects = [entry for entry in index["annotations"] if entry["image_id"] == ids[name]]
        boxes = ops.box_convert(torch.tensor([entry["bbox"] for entry in objects]), "xywh", "xyxy")
        labels = torch.tensor([entry["class_index"] + 1 for entry in objects])
        photos.append(Photo(np.array(Image.open(folder / name).convert("RGB")), boxes, labels))
    return photos


def untrained(architecture: str, **options: int) -> Any:
    torch.manual_seed(0)
    make = ARCHITECTURES[architecture]
    return make(weights=None, weights_backbone=None, num_classes=81, **options)


def fit(model: Any, photos: Sequence[Photo], device: str, steps: int = 200) -> Any:
    """Teaches the model these photos by heart, so that its scores are not all ties.

    The trunk stays random, with calibrated batch norm. Returns the model on the CPU, in eval mode.
    """
    images = [photo.tensor().to(device) for photo in photos]
    targets = [{"boxes": p.boxes.to(device), "labels": p.labels.to(device)} for p in photos]
    trunk = getattr(model.backbone, "body", model.backbone)
    batch = model.to(device).eval().transform(images)[0].tensors
    randomize(trunk.cpu(), batch[:2, :, :384, :384].cpu())
    # Each photo goes alone, as it will in use: a batch's padding would change its features.
    features = [trunk.to(device)(model.transform([image])[0].tensors) for image in images]
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    model.train()
    # Statistics over so few photos would differ between training and use.
    for norm in norms:
        norm.eval()

    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(learned, fused=True)
    rate = 1e-2 if isinstance(model, detection.ssd.SSD) else 5e-4
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        for image, target, known in zip(images, targets, features, strict=True):
            trunk.forward = lambda _, known=known: known
            with torch.autocast("cuda", torch.bfloat16, enabled=device != "cpu"):
                losses = model([image], [target])
            total: Any = sum(losses.values())
            total.backward()
        nn.utils.clip_grad_norm_(learned, 1.0)
        optimizer.step()
        schedule.step()
    del trunk.forward
    return model.cpu().eval().requires_grad_(False)


class ZooForm(nn.Module):
    """A torchvision Faster R-CNN's weights behind the graph of the ONNX model zoo's.

    Like that one it takes a resized and padded BGR image of rank 3, suppresses each pyramid level
    and each class on its own, and keeps masks as uint8.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, heads = self.model, self.model.roi_heads
        rgb = (image + torch.tensor(ZOO_MEAN).view(3, 1, 1))[[2, 1, 0]] / 255
        batch = model.transform.normalize(rgb)[None]
        size = (image.shape[1], image.shape[2])
        features = model.backbone(batch)
        proposals = self.propose(ImageList(batch, [size]), list(features.values()))
        logits, deltas = heads.box_predictor(
            heads.box_head(heads.box_roi_pool(features, [proposals], [size]))
        )
        scores = logits.softmax(1)
        boxes = ops.clip_boxes_to_image(heads.box_coder.decode(deltas, [proposals]), size)

        likely = (scores > heads.score_thresh).to(torch.uint8)
        found = []
        for label in range(1, heads.box_predictor.cls_score.out_features):
            rows = likely[:, label].nonzero()[:, 0]
            own_boxes, own_scores = boxes[:, label][rows], scores[:, label][rows]
            kept = ops.nms(own_boxes, own_scores, heads.nms_thresh)
            found.append((own_boxes[kept], torch.full_like(kept, label), own_scores[kept]))
        boxes, labels, scores = (torch.cat(column) for column in zip(*found, strict=True))
        scores, best = _best(scores, heads.detections_per_img)
        return boxes[best], labels[best], scores

    def propose(self, images: Any, features: list[Tensor]) -> Tensor:
        rpn = self.model.rpn
        anchors = rpn.anchor_generator(images, features)[0]
        levels = []
        first = 0
        for logits, deltas in zip(*rpn.head(features), strict=True):
            _, kinds, height, width = logits.shape
            logits = permute_and_flatten(logits, 1, kinds, 1, height, width).reshape(-1)
            deltas = permute_and_flatten(deltas, 1, kinds, 4, height, width).reshape(-1, 4)
            scores, best = _best(logits.sigmoid(), rpn.pre_nms_top_n())
            boxes = rpn.box_coder.decode_single(deltas[best], anchors[best + first])
            boxes = ops.clip_boxes_to_image(boxes, images.image_sizes[0])
            first = first + logits.shape[0]
            large = (boxes[:, 2:] - boxes[:, :2] > rpn.min_size).to(torch.uint8)
            rows = (large[:, 0].bool() & large[:, 1].bool()).nonzero()[:, 0]
            kept = rows[ops.nms(boxes[rows], scores[rows], rpn.nms_thresh)]
            levels.append((boxes[kept], scores[kept]))
        boxes, scores = (torch.cat(column) for column in zip(*levels, strict=True))
        return boxes[_best(scores, rpn.post_nms_top_n())[1]]


def _best(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """A top-k whose k follows the length of `scores` in the exported graph too."""
    count: Any = torch.cat([torch.tensor([most]), torch._shape_as_tensor(scores)]).min()
    values, indices = scores.topk(count)
    return values, indices


def zoo_input(pixels: NDArray[np.uint8], side: int = 800) -> tuple[NDArray[np.float32], float]:
    """The model zoo's preprocessing, with Pillow, and the scale that it applied."""
    height, width = pixels.shape[:2]
    scale = side / min(width, height)
    size = int(scale * width), int(scale * height)
    resized = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    planes = resized[:, :, ::-1].astype(np.float32).transpose(2, 0, 1)
    padded = np.zeros((3, -(-size[1] // 32) * 32, -(-size[0] // 32) * 32), np.float32)
    padded[:, : size[1], : size[0]] = planes - np.array(ZOO_MEAN, np.float32)[:, None, None]
    return padded, scale


def export(model: Any, path: Path, *, zoo_form: bool = False) -> Path:
    """The graph takes one image of any size as [3,H,W]."""
    size = model.transform.min_size[0]
    example: Any = torch.rand(3, size, size + 32, generator=torch.Generator().manual_seed(0))
    outputs = ["boxes", "labels", "scores"]
    if not zoo_form and not isinstance(model, detection.FasterRCNN):
        outputs = ["boxes", "scores", "labels"]
    axes = {"images": {1: "height", 2: "width"}} | {name: {0: "count"} for name in outputs}
    if zoo_form:
        wrapped = ZooForm(model).eval()
        return export_onnx(wrapped, example, path, outputs=outputs, dynamic_axes=axes, opset=12)
    return export_onnx(model, [example], path, outputs=outputs, dynamic_axes=axes)
