"""nvJPEG against libjpeg-turbo, and the files that must not reach it."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from coco_map import least_map50, map50
from PIL import Image
from streaming import detect, found, paint, parse

import foveal

__all__ = ["detect"]


@pytest.fixture
def gpu(cuda, request):
    if request.config.getoption("--emulate"):
        pytest.skip("the emulator has no nvJPEG")
    return cuda


def decoded_by_nvjpeg(result):
    match = re.search(r"(\d+) decoded by nvJPEG", result.stderr)
    return int(match[1]) if match else 0


def test_nvjpeg_needs_a_gpu(detect, tmp_path):
    paint(tmp_path / "a.jpg", "red")
    assert "needs the model on a GPU" in detect("a.jpg", "--decoder", "nvjpeg", status=2).stderr


def test_pixels_are_close_to_libjpeg_turbo(detect, corpus, tmp_path, gpu):
    with Image.open(corpus / "images/coco/000000000785.jpg") as photo:
        for subsampling in range(3):
            photo.crop((0, 0, 333, 201)).save(
                tmp_path / f"{subsampling}.jpg", subsampling=subsampling
            )
    folders = [tmp_path, *(corpus / "images" / name for name in ("coco", "exif", "jpeg"))]
    detector = foveal.Detector(detect.model, device=gpu, max_batch=8, effort="quick")
    errors = {}
    for item in detector.stream(folders, decoder="nvjpeg", keep_images=True):
        assert item.error is None
        want = foveal.read_image(item.source)
        assert item.image.shape == want.shape, item.source
        errors[item.source] = np.abs(item.image.astype(int) - want).mean()
    assert len(errors) == 3 + 33 + 8 + 11
    assert {source: error for source, error in errors.items() if error > 2} == {}


def test_damaged_files_are_reported_and_their_neighbours_decoded(detect, tmp_path, gpu):
    buffer = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    Image.fromarray(noise).save(buffer, "JPEG")
    data = buffer.getvalue()
    for i in range(20):
        paint(tmp_path / f"in/{i:02}.jpg", "red", (128, 128))
    (tmp_path / "in/03.jpg").write_bytes(data[:4096])
    (tmp_path / "in/09.jpg").write_bytes(data[:4096] + b"\xff\xd3" + data[4098:])
    (tmp_path / "in/12.jpg").write_bytes(data[:4096] + b"\xff\xd9")
    result = detect("in", "--decoder", "nvjpeg", "--max-batch", 8, device=gpu, status=1)
    lines = [outcome for _, outcome in found(result)]
    assert lines.pop(12) == "JPEG is damaged: premature end of data segment"
    assert lines.pop(9).startswith("JPEG is damaged")
    assert lines.pop(3) == "JPEG is cut short after 4096 bytes"
    assert lines == [["red"]] * 17
    assert decoded_by_nvjpeg(result) == 17


def test_recycled_memory_never_mixes_images(detect, tmp_path, gpu):
    for i in range(37):
        paint(tmp_path / f"in/{i:02}.jpg", (70 + 5 * i, 0, 0), (64 + 9 * i, 64 + 9 * i))
    result = detect(*["in"] * 40, "--decoder", "nvjpeg", device=gpu)
    scores = [line["detections"][0]["score"] * 255 for line in parse(result.stdout)]
    np.testing.assert_allclose(scores, [70 + 5 * i for i in range(37)] * 40, atol=2.4)
    assert decoded_by_nvjpeg(result) == 37 * 40


@pytest.mark.parametrize("decoder", ["cpu", "nvjpeg"])
@pytest.mark.parametrize("model", ["yolox_nano", "yolov8n_int8"])
def test_the_corpus_map_holds_with_either_decoder(cli, corpus, gpu, model, decoder):
    photos = corpus / "images/coco"
    flags = ["--conf", 0.01, "--iou", 0.45, "--max-det", 100, "--max-batch", 8, "--effort", "quick"]
    flags += ["--device", gpu, "--decoder", decoder]
    result = cli("detect", corpus / f"models/detect/{model}.onnx", photos, *flags)
    assert result.returncode == 0, result.stderr
    assert (decoded_by_nvjpeg(result) >= 30) == (decoder == "nvjpeg")
    results = {Path(line["source"]).name: line["detections"] for line in parse(result.stdout)}
    assert map50(results, photos / "instances.json") >= least_map50(model, gpu)
