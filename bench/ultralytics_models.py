"""Ultralytics' own modules with trained weights, and their ONNX exports.

The weights come from the corpus's quantized exports. A task that has none there gets a trained
backbone, with a head that is fitted in a few seconds.
"""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from ultralytics.cfg import get_cfg
from ultralytics.engine.exporter import Exporter
from ultralytics.nn import tasks

# A task's architecture, and the file of the corpus that has its weights.
SOURCES = {
    "detect": ("yolov8n.yaml", "detect/yolov8n_int8.onnx"),
    "segment": ("yolov8n-seg.yaml", "segment/yolov8n_seg_int8.onnx"),
    "pose": ("yolo11n-pose.yaml", "pose/yolo11n_pose_qdq.onnx"),
    "obb": ("yolov8n-obb.yaml", "detect/yolov8n_int8.onnx"),
    "classify": ("yolov8n-cls.yaml", "detect/yolov8n_int8.onnx"),
    "semantic": ("yolo26n-sem.yaml", "detect/yolo26n_e2e_int8.onnx"),
    "depth": ("yolo26n-depth.yaml", "detect/yolo26n_e2e_int8.onnx"),
}
MODULES = {
    "detect": tasks.DetectionModel,
    "segment": tasks.SegmentationModel,
    "pose": tasks.PoseModel,
    "obb": tasks.OBBModel,
    "classify": tasks.ClassificationModel,
    "semantic": tasks.SemanticSegmentationModel,
    "depth": tasks.DepthModel,
}
FORMS: dict[str, dict[str, Any]] = {
    "static": {},
    "dynamic": {"dynamic": True},
    "nms": {"nms": True, "conf": 0.1},
    "end_to_end": {"nms": False},
}
SHAPES = ["bar", "ellipse"]


def dequantized(path: Path) -> dict[str, torch.Tensor]:
    arrays = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    weights = {}
    for name, array in arrays.items():
        stem = name.removesuffix("_quantized")
        if stem != name:
            prefix = stem if f"{stem}_scale" in arrays else name
            zero, scale = arrays[f"{prefix}_zero_point"], arrays[f"{prefix}_scale"]
            array = (array.astype("f") - zero.astype("f")) * scale
        weights[stem] = torch.tensor(array)
    return weights


def load(model: Any, weights: dict[str, torch.Tensor]) -> list[str]:
    """Copies the weights that fit, and returns the names of the parameters that got none."""
    own = model.state_dict()
    fit = {name: each for name, each in weights.items() if name in own}
    fit = {name: each for name, each in fit.items() if each.shape == own[name].shape}
    return list(model.load_state_dict(fit, strict=False).missing_keys)


def build(architecture: str, task: str, names: list[str]) -> Any:
    torch.manual_seed(0)
    model = MODULES[task](architecture, nc=len(names), verbose=False).eval().fuse(verbose=False)
    model.task, model.names, model.args = task, dict(enumerate(names)), get_cfg()
    if task == "pose":
        model.kpt_shape = model.model[-1].kpt_shape
    return model


def head_inputs(model: Any, pictures: Sequence[NDArray[Any]]) -> Any:
    taken: list[Any] = []
    hook = model.model[-1].register_forward_pre_hook(lambda _, inputs: taken.extend(inputs))
    with torch.no_grad():
        model(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255)
    hook.remove()
    return taken[0]


def draw_shapes(
    seed: int, width: int = 128, height: int = 128, cell: int = 64
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """A picture with a shape in most cells, and their rows: class, cx, cy, w, h, radians."""
    random = np.random.default_rng(seed)
    picture = np.full((height, width, 3), random.integers(0, 70, 3), np.uint8)
    rows = []
    for top, left in np.ndindex(height // cell, width // cell):
        if random.random() < 0.15:
            continue
        centre = (np.array([left, top]) + random.uniform(0.42, 0.58, 2)) * cell
        size = random.uniform([0.55, 0.2], [0.8, 0.35]) * cell
        kind, angle = random.integers(2), random.uniform(-np.pi / 4, 3 * np.pi / 4)
        outline = (centre.tolist(), size.tolist(), np.degrees(angle))
        colour = random.integers(120, 256, 3).tolist()
        if SHAPES[kind] == "bar":
            cv2.fillPoly(picture, [cv2.boxPoints(outline).round().astype("i")], colour, cv2.LINE_AA)
        else:
            cv2.ellipse(picture, outline, colour, -1, cv2.LINE_AA)
        rows.append([kind, *centre, *size, angle])
    return picture, np.array(rows, np.float32).reshape(-1, 6)


def fit_rotated_boxes(model: Any, steps: int = 120, batch: int = 8) -> None:
    pictures, truths = zip(*map(draw_shapes, range(160)))
    features = head_inputs(model, pictures)
    head, criterion = model.model[-1].train(), model.init_criterion()
    fitted = [each.requires_grad_() for name, each in head.named_parameters() if "dfl" not in name]
    optimizer = torch.optim.Adam(fitted)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randperm(len(pictures))[:batch]
        numbered = [np.insert(truths[i], 0, place, axis=1) for place, i in enumerate(chosen)]
        rows = torch.from_numpy(np.concatenate(numbered))
        boxes = rows[:, 2:] / torch.tensor([128, 128, 128, 128, 1])
        truth = {"batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": boxes}
        optimizer.zero_grad()
        criterion(head([level[chosen] for level in features]), truth)[0].sum().backward()
        optimizer.step()
        schedule.step()
    head.eval()


def small_photos(corpus: Path) -> list[NDArray[Any]]:
    paths = sorted((corpus / "images/coco").glob("*.jpg"))
    return [cv2.resize(cv2.imread(str(path))[..., ::-1], (128, 128)) for path in paths]


@torch.no_grad()
def fit_classifier(model: Any, photos: list[NDArray[Any]]) -> None:
    """Least squares, towards a class for each photo in turn."""
    head = model.model[-1]
    features = head.pool(head.conv(head_inputs(model, photos))).flatten(1)
    wanted = 4 * torch.eye(len(model.names))[torch.arange(len(photos)) % len(model.names)]
    centre = features.mean(0)
    head.linear.weight[:] = (torch.linalg.pinv(features - centre, rtol=1e-3) @ wanted).T
    head.linear.bias[:] = -head.linear.weight @ centre


@torch.no_grad()
def balance_classes(model: Any, photos: list[NDArray[Any]]) -> None:
    """Gives each class of a semantic head the same mean and spread, so that all of them occur."""
    classifier = model.model[-1].classifier
    logits = classifier(head_inputs(model, photos)[0])
    mean, spread = logits.mean((0, 2, 3)), logits.std((0, 2, 3))
    classifier[-1].weight /= spread[:, None, None, None]
    classifier[-1].bias[:] = (classifier[-1].bias - mean) / spread


@functools.cache
def trained(corpus: Path, task: str) -> Any:
    architecture, source = SOURCES[task]
    coco = (corpus / "models/detect/coco80.names").read_text().splitlines()
    names = {"pose": coco[:1], "obb": SHAPES, "classify": coco[:11], "semantic": coco[:6]}
    model = build(architecture, task, ["depth"] if task == "depth" else names.get(task, coco))
    missing = load(model, dequantized(corpus / "models" / source))
    if task in ("detect", "segment", "pose"):
        assert not missing, missing
    elif task == "obb":
        fit_rotated_boxes(model)
    elif task == "classify":
        fit_classifier(model, small_photos(corpus))
    elif task == "semantic":
        balance_classes(model, small_photos(corpus))
    return model


@torch.no_grad()
def boxes_of_pose_model(corpus: Path, classes: int) -> Any:
    """YOLO11n that finds the pose model's boxes. Its other classes cost time, but never score."""
    model = build("yolo11n.yaml", "detect", ["person", *map(str, range(1, classes))])
    weights = trained(corpus, "pose").state_dict()
    for name, own in model.state_dict().items():
        own.zero_()[tuple(map(slice, weights[name].shape))] = weights[name]
    for branch in model.model[-1].cv3:
        branch[-1].bias[1:] = -10
    return model


def end_to_end(model: Any) -> Any:
    """The same network with the head that needs no NMS. It reports an object several times."""
    model = copy.deepcopy(model)
    head = model.model[-1]
    for name in ("cv2", "cv3", "cv4"):
        if hasattr(head, name):
            setattr(head, f"one2one_{name}", copy.deepcopy(getattr(head, name)))
    return model


def export(model: Any, path: Path, form: str = "static", **options: Any) -> Path:
    """Writes `path` with Ultralytics' exporter, unless it is there."""
    if not path.exists():
        model = end_to_end(model) if form == "end_to_end" else copy.deepcopy(model)
        model.pt_path = str(path.with_suffix(".pt"))
        settings = {"format": "onnx", "batch": 1, "device": "cpu", **FORMS[form], **options}
        Exporter(overrides=settings)(model=model)
    return path
