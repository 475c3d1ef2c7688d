"""Whole detectors whose graphs choose, suppress and pool their own boxes."""

import collections
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from agreement import assert_agrees, assert_same_detections, reference
from PIL import Image

import foveal

torch = pytest.importorskip("torch")
detection = pytest.importorskip("torchvision.models.detection")

from synthetic import random_images, randomize  # noqa: E402
from torchvision.models import resnet18  # noqa: E402
from torchvision_detectors import export, fit, labelled_photos, untrained, zoo_input  # noqa: E402

# Landscape and portrait, with a few large objects each.
PHOTOS = ["000000008690.jpg", "000000000802.jpg"]
THRESHOLD = 0.5


def tiny_faster_rcnn():
    nn = torch.nn
    stages = collections.OrderedDict(
        (f"stage{i}", nn.Sequential(nn.Conv2d(8 if i else 3, 8, 3, 2 if i else 4, 1), nn.ReLU()))
        for i in range(4)
    )
    backbone = detection.backbone_utils.BackboneWithFPN(
        nn.Sequential(stages), {name: str(i) for i, name in enumerate(stages)}, [8] * 4, 8
    )
    model = detection.FasterRCNN(
        backbone,
        min_size=128,
        max_size=200,
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 7 * 7, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 4),
        rpn_pre_nms_top_n_test=50,
        rpn_post_nms_top_n_test=40,
        box_detections_per_img=20,
    )
    return randomize(model, None)


@pytest.mark.parametrize("zoo_form", [False, True], ids=["torchvision", "zoo"])
def test_a_tiny_faster_rcnn_gives_the_reference_tensors(device, tmp_path, zoo_form):
    path = export(tiny_faster_rcnn(), tmp_path / "tiny.onnx", zoo_form=zoo_form)
    engine = foveal.Engine(path, device=device, precision="fp32", effort="quick", strict=True)
    for seed, size in enumerate([(128, 160), (192, 128), (128, 160)]):
        image = random_images((1, 3, *size), seed)[0].numpy()
        feeds = {"images": image * 255 - 115 if zoo_form else image}
        want = reference(path, feeds)
        assert len(want["scores"]) > 5
        assert_agrees(engine.run(feeds), want, "fp32")


@pytest.fixture
def photos(cuda, corpus, request):
    if request.config.getoption("--emulate"):
        pytest.skip("too large for the emulator")
    return labelled_photos(corpus, PHOTOS)


def expected(path, pixels, zoo_form):
    if zoo_form:
        image, scale = zoo_input(pixels)
    else:
        image, scale = pixels.transpose(2, 0, 1).astype(np.float32) / 255, 1
    want = reference(path, {"images": np.ascontiguousarray(image)})
    return want["boxes"] / scale, want["scores"], want["labels"] - zoo_form


def narrow_faster_rcnn():
    """The zoo's recipe resizes to 800 pixels, at which the reference needs a lighter network."""
    torch.manual_seed(0)
    levels = {f"layer{i + 1}": str(i) for i in range(4)}
    backbone = detection.backbone_utils.BackboneWithFPN(resnet18(), levels, [64, 128, 256, 512], 64)
    return detection.FasterRCNN(backbone, num_classes=81)


MODELS = {
    "faster_rcnn": lambda: untrained("faster_rcnn", min_size=320, max_size=540),
    "retinanet": lambda: untrained("retinanet", min_size=320, max_size=540),
    "ssdlite": lambda: untrained("ssdlite"),
    "zoo_form": narrow_faster_rcnn,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fitted_detector_agrees_with_the_reference(photos, cli, tmp_path, name):
    zoo_form = name == "zoo_form"
    model = fit(MODELS[name](), photos, "cuda", steps=150)
    path = export(model, tmp_path / "model.onnx", zoo_form=zoo_form)
    full_hd = np.array(Image.fromarray(photos[0].pixels).resize((1920, 1080)))
    images = [photo.pixels for photo in photos] + [full_hd]

    def detect(precision):
        options = {"device": "cuda", "effort": "quick", "strict": True, "conf": THRESHOLD}
        detector = foveal.Detector(path, precision=precision, **options)
        return [detector(pixels) for pixels in images]

    with ThreadPoolExecutor() as pool:
        found = pool.map(detect, ["fp32", "fp16"])
        wanted = list(pool.map(lambda pixels: expected(path, pixels, zoo_form), images))
    for results in found:
        for got, want in zip(results, wanted, strict=True):
            assert_same_detections(got, want, THRESHOLD)
    for photo, (_, scores, _) in zip(photos, wanted):
        assert (scores > THRESHOLD + 0.1).sum() >= len(photo.labels) / 2, "the fit failed"

    Image.fromarray(images[1]).save(tmp_path / "portrait.png")
    flags = ["--device", "cuda", "--effort", "quick", "--strict", "--conf", THRESHOLD]
    run = cli("detect", path, tmp_path / "portrait.png", *flags)
    assert run.returncode == 0, run.stderr
    assert_same_detections(json.loads(run.stdout)["detections"], wanted[1], THRESHOLD)
