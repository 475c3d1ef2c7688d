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
from torchvision_detectors import export, fit, labelled_photos, untrained, zoo_input  # noqa: E402

# Landscape and portrait, with a few large objects each.
PHOTOS = ["000000008690.jpg", "000000000802.jpg"]
THRESHOLD = 0.5
PRECISIONS = ["fp32", "fp16"]
# One to two minutes.
STEPS = 900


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
    landscape, portrait = labelled_photos(corpus, PHOTOS)
    return [landscape, portrait, landscape.stretched(1920, 1080)]


def expected(path, pixels, zoo_form):
    if zoo_form:
        image, scale = zoo_input(pixels)
    else:
        image, scale = pixels.transpose(2, 0, 1).astype(np.float32) / 255, 1
    want = reference(path, {"images": np.ascontiguousarray(image)})
    return want["boxes"] / scale, want["scores"], want["labels"] - zoo_form


def fitted(name, photos):
    """After a short fit, or on other pixels, an object has many loose boxes whose scores tie."""
    if name != "zoo_form":
        return fit(untrained(name), photos, "cuda", STEPS)
    sizes = [np.array(photo.pixels.shape[1::-1]) for photo in photos]
    resized = [
        photo.stretched(*(800 / size.min() * size).astype(int).tolist())
        for photo, size in zip(photos, sizes, strict=True)
    ]
    # The zoo's recipe does not cap the long side.
    return fit(untrained("faster_rcnn", max_size=1440), resized, "cuda", STEPS)


@pytest.mark.parametrize("name", ["faster_rcnn", "zoo_form", "retinanet", "ssdlite"])
def test_a_fitted_detector_agrees_with_the_reference(photos, cli, tmp_path, name):
    zoo_form = name == "zoo_form"
    path = export(fitted(name, photos), tmp_path / "model.onnx", zoo_form=zoo_form)
    images = [photo.pixels for photo in photos]

    def detect(precision):
        options = {"device": "cuda", "effort": "quick", "strict": True, "conf": THRESHOLD}
        detector = foveal.Detector(path, precision=precision, **options)
        return [detector(pixels) for pixels in images]

    with ThreadPoolExecutor() as pool:
        found = pool.map(detect, PRECISIONS)
        wanted = list(pool.map(lambda pixels: expected(path, pixels, zoo_form), images))
    for photo, (_, scores, _) in zip(photos, wanted, strict=True):
        assert (scores > THRESHOLD + 0.1).sum() >= len(photo.labels) / 2, "the fit failed"
    for precision, results in zip(PRECISIONS, found, strict=True):
        for pixels, got, want in zip(images, results, wanted, strict=True):
            print(precision, pixels.shape, got.scores.round(3))
            assert_same_detections(got, want, THRESHOLD)

    portrait = path.with_name("portrait.png")
    Image.fromarray(images[1]).save(portrait)
    flags = ["--device", "cuda", "--effort", "quick", "--strict", "--conf", THRESHOLD]
    run = cli("detect", path, portrait, *flags)
    assert run.returncode == 0, run.stderr
    assert_same_detections(json.loads(run.stdout)["detections"], wanted[1], THRESHOLD)
