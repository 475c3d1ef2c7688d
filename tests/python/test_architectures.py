"""One untrained network of each of many families, on the GPU with no node left on the CPU."""

import numpy as np
import pytest
from agreement import assert_agrees, reference
from corpus_photos import IMAGENET, SCENES, load_photo

import foveal

torch = pytest.importorskip("torch")
models = pytest.importorskip("torchvision.models")

from synthetic import export_onnx, random_images, randomize  # noqa: E402

PRECISIONS = ["fp32", "fp16"]
# These are exported with an open batch size, and run on photos.
COMMON = {
    "mobilenet_v3": models.mobilenet_v3_large,
    "efficientnet": models.efficientnet_b0,
    "convnext": lambda: timm_model("convnext_atto"),
    "vit": lambda: timm_model("vit_tiny_patch16_224"),
    "deeplab_v3": lambda: models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None),
}
TIMM = [
    "convnextv2_atto",
    "densenet121",
    "edgenext_xx_small",
    "fastvit_t8",
    "ghostnet_100",
    "hrnet_w18_small",
    "inception_v3",
    "maxvit_nano_rw_256",
    "mixer_s32_224",
    "mobilenetv4_conv_small",
    "mobilevit_xxs",
    "regnety_004",
    "resnest14d",
    "swinv2_tiny_window8_256",
    "xcit_nano_12_p16_224",
]
VIT = {"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 3}
RESNET = {"depths": [1, 1, 1, 1], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
# Each class, its settings, its outputs and its picture's side.
TRANSFORMERS = {
    "CLIPVisionModelWithProjection": (VIT | {"intermediate_size": 384}, ["image_embeds"], 224),
    "DepthAnythingForDepthEstimation": ({}, ["predicted_depth"], 224),
    "DetrForObjectDetection": ({"decoder_layers": 2}, ["logits", "pred_boxes"], 256),
    "SegformerForSemanticSegmentation": ({"num_labels": 19}, ["logits"], 256),
    "Swin2SRForImageSuperResolution": ({"depths": [2], "num_heads": [6]}, ["reconstruction"], 64),
    "YolosForObjectDetection": (VIT, ["logits", "pred_boxes"], 224),
}


class Called(torch.nn.Module):
    """Gives a model one tensor as its input, and tensors as its outputs."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, images):
        return self.call(self.model, images)


def timm_model(name, **settings):
    return pytest.importorskip("timm").create_model(name, **settings)


def assert_export_agrees(path, images, precisions=PRECISIONS):
    """Returns ONNX Runtime's outputs."""
    feeds = {"images": images.numpy()}
    want = reference(path, feeds)
    for precision in precisions:
        options = {"precision": precision, "effort": "quick", "strict": True}
        assert_agrees(foveal.Engine(path, device="cuda", **options).run(feeds), want, precision)
    return want


def check(model, images, folder, precisions=PRECISIONS):
    path = export_onnx(randomize(model, images), images, folder / "model.onnx", dynamic_axes={})
    assert np.ptp(assert_export_agrees(path, images, precisions)["output0"]) > 0


def check_on_photos(path, photos):
    # An export whose result ignored its input would agree with anything constant.
    for first, second in assert_export_agrees(path, photos).values():
        assert np.linalg.norm(first - second) > 0.05 * np.linalg.norm(first)


@pytest.fixture(autouse=True)
def real_gpu(request):
    if request.config.getoption("--emulate"):
        pytest.skip("too large for the emulator")


@pytest.fixture
def photos(corpus):
    batch = [load_photo(corpus, photo, 224, 224, **IMAGENET) for photo in SCENES]
    return torch.from_numpy(np.vstack(batch))


@pytest.mark.parametrize("name", COMMON)
def test_common_network(name, cuda, photos, tmp_path):
    model = randomize(COMMON[name](), photos)
    check_on_photos(export_onnx(model, photos, tmp_path / "model.onnx"), photos)


def test_the_dynamo_exporter(cuda, photos, tmp_path):
    pytest.importorskip("onnxscript")
    model = randomize(timm_model("vit_tiny_patch16_224", depth=2), photos)
    path = tmp_path / "model.onnx"
    torch.onnx.export(model, (photos,), path, input_names=["images"], opset_version=23, dynamo=True)
    check_on_photos(path, photos)


@pytest.mark.parametrize("name", TIMM)
def test_timm(name, cuda, tmp_path):
    model = timm_model(name)
    check(model, random_images((2, *model.pretrained_cfg["input_size"])), tmp_path)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, cuda, tmp_path):
    transformers = pytest.importorskip("transformers")
    settings, outputs, side = TRANSFORMERS[name]
    if name.startswith("Detr"):
        settings = settings | {"backbone_config": transformers.ResNetConfig(**RESNET)}
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings))
    called = Called(model, lambda model, images: tuple(map(model(images).get, outputs)))
    check(called, random_images((2, 3, side, side)), tmp_path)


def test_optical_flow(cuda, tmp_path):
    flow = Called(models.optical_flow.raft_small(), lambda raft, x: raft(x[:1], x[1:], 3)[-1])
    check(flow, random_images((2, 3, 128, 160)), tmp_path)


def test_video(cuda, tmp_path):
    check(
        models.video.r2plus1d_18(), random_images((1, 12, 64, 64)).view(1, 3, 4, 64, 64), tmp_path
    )


@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn"])
def test_masks_and_keypoints(name, cuda, tmp_path):
    few = {"num_classes": 4, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 5}
    model = models.get_model(name, weights_backbone=None, min_size=256, max_size=320, **few)
    called = Called(model, lambda model, images: model([images[0]])[0])
    # Untrained scores tie, so fp16 would choose other boxes.
    check(called, random_images((1, 3, 256, 288)), tmp_path, ["fp32"])
