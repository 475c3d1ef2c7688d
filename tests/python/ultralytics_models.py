"""Ultralytics' own modules with trained weights, and their ONNX exports. Needs torch.

The weights come from the corpus's quantized exports. A task that has none there gets a trained
backbone, with a head that is fitted in a few seconds.
"""

import copy
import functools

import cv2
import numpy as np
import onnx
import torch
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
FORMS = {
    "static": {},
    "dynamic": {"dynamic": True},
    "nms": {"nms": True, "conf": 0.1},
    "end_to_end": {"nms": False},
}
SHAPES = ["bar", "ellipse"]


def dequantized(path):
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


def load(model, weights):
    """Copies the weights that fit, and returns the names of the parameters that got none."""
    own = model.state_dict()
    fit = {name: each for name, each in weights.items() if name in own}
    fit = {name: each for name, each in fit.items() if each.shape == own[name].shape}
    return model.load_state_dict(fit, strict=False).missing_keys


def build(architecture, task, names):
    torch.manual_seed(0)
    model = MODULES[task](architecture, nc=len(names), verbose=False).eval().fuse(verbose=False)
    model.task, model.names, model.args = task, dict(enumerate(names)), get_cfg()
    if task == "pose":
        model.kpt_shape = model.model[-1].kpt_shape
    return model


def as_batch(pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def head_inputs(model, pictures):
    taken = []
    hook = model.model[-1].register_forward_pre_hook(lambda _, inputs: taken.extend(inputs))
    with torch.no_grad():
        model(as_batch(pictures))
    hook.remove()
    return taken[0]


def draw_shapes(seed, width=128, height=128, cell=64):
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
            cv2.fillPoly(picture, [np.int32(cv2.boxPoints(outline).round())], colour, cv2.LINE_AA)
        else:
            cv2.ellipse(picture, outline, colour, -1, cv2.LINE_AA)
        rows.append([kind, *centre, *size, angle])
    return picture, np.float32(rows).reshape(-1, 6)


def fit_rotated_boxes(model, steps=120, batch=8):
    pictures, truths = zip(*map(draw_shapes, range(160)))
    features = head_inputs(model, pictures)
    head, criterion = model.model[-1].train(), model.init_criterion()
    fitted = [each.requires_grad_() for name, each in head.named_parameters() if "dfl" not in name]
    optimizer = torch.optim.Adam(fitted)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randperm(len(pictures))[:batch]
        rows = [np.insert(truths[i], 0, place, axis=1) for place, i in enumerate(chosen)]
        rows = torch.from_numpy(np.concatenate(rows))
        boxes = rows[:, 2:] / torch.tensor([128, 128, 128, 128, 1])
        truth = {"batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": boxes}
        optimizer.zero_grad()
        criterion(head([level[chosen] for level in features]), truth)[0].sum().backward()
        optimizer.step()
        schedule.step()
    head.eval()


def small_photos(corpus):
    paths = sorted((corpus / "images/coco").glob("*.jpg"))
    return [cv2.resize(cv2.imread(str(path))[..., ::-1], (128, 128)) for path in paths]


@torch.no_grad()
def fit_classifier(model, photos):
    """Least squares, towards a class for each photo in turn."""
    head = model.model[-1]
    features = head.pool(head.conv(head_inputs(model, photos))).flatten(1)
    wanted = 4 * torch.eye(len(model.names))[torch.arange(len(photos)) % len(model.names)]
    centre = features.mean(0)
    head.linear.weight[:] = (torch.linalg.pinv(features - centre, rtol=1e-3) @ wanted).T
    head.linear.bias[:] = -head.linear.weight @ centre


@torch.no_grad()
def balance_classes(model, photos):
    """Gives each class of a semantic head the same mean and spread, so that all of them occur."""
    classifier = model.model[-1].classifier
    logits = classifier(head_inputs(model, photos)[0])
    mean, spread = logits.mean((0, 2, 3)), logits.std((0, 2, 3))
    classifier[-1].weight /= spread[:, None, None, None]
    classifier[-1].bias[:] = (classifier[-1].bias - mean) / spread


@functools.cache
def trained(corpus, task):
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


def end_to_end(model):
    """The same network with the head that needs no NMS. It reports an object several times."""
    model = copy.deepcopy(model)
    head = model.model[-1]
    for name in ("cv2", "cv3", "cv4"):
        if hasattr(head, name):
            setattr(head, f"one2one_{name}", copy.deepcopy(getattr(head, name)))
    return model


def export(model, path, form="static", **options):
    """Writes `path` with Ultralytics' exporter, unless it is there."""
    if not path.exists():
        model = end_to_end(model) if form == "end_to_end" else copy.deepcopy(model)
        model.pt_path = str(path.with_suffix(".pt"))
        settings = {"format": "onnx", "batch": 1, "device": "cpu", **FORMS[form], **options}
        Exporter(overrides=settings)(model=model)
    return path
