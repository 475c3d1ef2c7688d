"""The real exporters' files are read from their graphs alone. Weights are random, which a trace
does not mind."""

import numpy as np
import onnx
import pytest
from agreement import reference
from test_reading import inspect, tomllib

import foveal

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
detection = pytest.importorskip("torchvision.models.detection")

SIDE = 128
SMALL = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 20, "num_labels": 4}


def read(cli, path):
    done = inspect(cli, path)
    assert "read from the graph in" in done.stderr
    recipe = tomllib.loads(done.stdout)
    return recipe["base"], recipe["output"]


def export(module, path, outputs, **options):
    example = torch.rand(1, 3, SIDE, SIDE)
    options |= {"input_names": ["x"], "output_names": outputs, "opset_version": 17}
    torch.onnx.export(module.eval(), (example,), path, dynamo=False, **options)
    return path


class LogitsAndBoxes(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        with torch.no_grad():
            # Some heads start as zeros, which an exporter may fold away.
            for weights in model.parameters():
                weights += 0.01 * torch.randn_like(weights)

    def forward(self, x):
        found = self.model(x)
        return found.logits, found.pred_boxes


def resnet(*stages):
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=list(stages)
    )


def small_config(name):
    kind = getattr(transformers, f"{name}Config")
    if name == "Yolos":
        sizes = {"hidden_size": 24, "intermediate_size": 24, "image_size": [SIDE, SIDE]}
        return kind(num_hidden_layers=1, num_labels=4, **sizes)
    if name in ("RTDetrV2", "DFine"):
        return kind(backbone_config=resnet(2, 3, 4), encoder_in_channels=[8] * 3, **SMALL)
    if name == "RfDetr":
        sizes = {"hidden_size": 48, "image_size": SIDE, "patch_size": 16, "num_windows": 1}
        backbone = transformers.RfDetrDinov2Config(num_hidden_layers=2, out_indices=[1, 2], **sizes)
        return kind(backbone_config=backbone, num_queries=20, num_labels=4, group_detr=1)
    stages = (2, 3, 4) if name == "DeformableDetr" else (4,)
    return kind(backbone_config=resnet(*stages), encoder_ffn_dim=8, decoder_ffn_dim=8, **SMALL)


@pytest.mark.parametrize(
    ("name", "family", "activation"),
    [
        ("Detr", "detr", "softmax"),
        ("Yolos", "detr", "softmax"),
        ("ConditionalDetr", "deformable-detr", "sigmoid"),
        ("DeformableDetr", "rt-detr-logits", "sigmoid"),
        ("RTDetrV2", "rt-detr-logits", "sigmoid"),
        ("DFine", "rt-detr-logits", "sigmoid"),
        ("RfDetr", "rf-detr", "sigmoid"),
    ],
)
def test_transformers(tmp_path, monkeypatch, cli, name, family, activation):
    """Four classes look like a box, and the outputs' names say nothing."""
    # RF-DETR resizes its position embeddings with antialiasing, which tracing cannot export.
    resize = torch.nn.functional.interpolate
    monkeypatch.setattr(
        torch.nn.functional, "interpolate", lambda *x, antialias=False, **rest: resize(*x, **rest)
    )
    model = getattr(transformers, f"{name}ForObjectDetection")(small_config(name))
    base, output = read(cli, export(LogitsAndBoxes(model), tmp_path / "m.onnx", ["a", "b"]))
    assert (base, output["scores"], output["boxes"]) == (family, "a", "b")
    assert (output["activation"], output["coding"], output["units"]) == (
        activation,
        "centre",
        "image",
    )


def small_torchvision(name):
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    layers.out_channels = 8
    sizes = {"num_classes": 3, "min_size": SIDE, "max_size": SIDE}
    anchors = detection.anchor_utils.AnchorGenerator(((32,),), ((1.0,),))
    if name == "SSD":
        layers.out_channels = [8]
        priors = detection.anchor_utils.DefaultBoxGenerator([[2]])
        return detection.ssd.SSD(layers, priors, (SIDE, SIDE), 3)
    if name == "RetinaNet":
        return detection.RetinaNet(layers, anchor_generator=anchors, score_thresh=0.001, **sizes)
    return getattr(detection, name)(
        layers, rpn_anchor_generator=anchors, rpn_post_nms_top_n_test=10, **sizes
    )


@pytest.mark.parametrize("name", ["FasterRCNN", "MaskRCNN", "RetinaNet", "SSD"])
def test_torchvision(tmp_path, cli, name):
    torch.manual_seed(0)
    outputs = list("abcd" if name == "MaskRCNN" else "abc")
    axes = {output: {0: "n"} for output in outputs}
    path = export(small_torchvision(name), tmp_path / "m.onnx", outputs, dynamic_axes=axes)
    base, output = read(cli, path)
    assert base == "torchvision" and (output.get("mask_kind") == "picture") == (name == "MaskRCNN")
    picture = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    want = reference(path, {"x": np.float32(picture.transpose(2, 0, 1)[None] / 255)})
    scores, labels = (want[x] for x in ("cb" if "RCNN" in name else "bc"))
    found = foveal.Predictor(path, device="cpu", conf=0.001)(picture)
    np.testing.assert_allclose(found.scores[0], scores[0], atol=1e-4)
    np.testing.assert_allclose(
        [*found.boxes[0], found.classes[0]], [*want["a"][0], labels[0]], atol=0.1
    )


@pytest.mark.parametrize(
    ("config", "options", "family", "keys"),
    [
        ("yolov5n", {"simplify": False, "dynamic": True}, "yolov8", {"class_count": 80}),
        ("yolov10n", {"simplify": False, "nms": False}, "end-to-end", {"coding": "corners"}),
        ("yolo11n", {"nms": True, "batch": 2, "dynamic": True}, "end-to-end", {"nms": "none"}),
        ("yolov8n-rtdetr", {"simplify": False}, "rt-detr-end-to-end", {"coding": "centre"}),
    ],
)
def test_ultralytics(tmp_path, monkeypatch, cli, config, options, family, keys):
    ultralytics = pytest.importorskip("ultralytics")
    monkeypatch.chdir(tmp_path)
    kind = ultralytics.RTDETR if "rtdetr" in config else ultralytics.YOLO
    path = tmp_path / kind(f"{config}.yaml").export(format="onnx", imgsz=160, **options)
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)
    base, output = read(cli, path)
    assert base == family and keys.items() <= output.items()
