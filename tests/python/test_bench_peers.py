"""The benchmark's PyTorch side computes what it stands in for."""

import cv2
import numpy as np
import pytest
from agreement import assert_agrees, reference

torch = pytest.importorskip("torch")
peers = pytest.importorskip("peers")
yolov8 = pytest.importorskip("yolov8")
zoo = pytest.importorskip("zoo")


def test_yolov8_with_an_ultralytics_files_weights(corpus):
    path = corpus / "models/detect/yolov8n_int8.onnx"
    images = cv2.dnn.blobFromImage(
        cv2.imread(corpus / "images/coco/000000001000.jpg"), 1 / 255, (640, 640), swapRB=True
    )
    want = reference(path, {"images": images})["output0"][0]
    got = yolov8.load_ultralytics(path)[0](torch.from_numpy(images))[0].numpy()
    # The file also quantizes its activations, which moves the rest more than the confident cells.
    confident = want[4:].max(axis=0) > 0.5
    assert confident.sum() > 20
    assert_agrees(got[:4, confident], want[:4, confident], "fp16")
    np.testing.assert_array_equal(got[4:, confident].argmax(0), want[4:, confident].argmax(0))


def test_folding_and_fusing_keep_the_function():
    network = zoo.NETWORKS["osnet"]
    model = network.build()
    images = zoo.random_images(network.shape(2), seed=1)
    fused = peers.fuse_relu(peers.for_device(model, "cpu"))
    assert any(isinstance(layer, peers.ConvRelu) for layer in fused.modules())
    with torch.no_grad():
        want = model(images)
        assert_agrees(fused(images).numpy(), want.numpy())
    assert zoo.relative_error(want[0], want[1]) > 0.1
