"""nvJPEG against libjpeg-turbo, and the files that must not reach it."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from agreement import assert_same_detections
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


def with_16_bit_tables(data):
    """The same JPEG, with each quantization step written in two bytes."""
    parts = data.split(b"\xff\xdb\x00\x43")
    for index, part in enumerate(parts[1:], 1):
        steps = np.frombuffer(part[1:65], np.uint8).astype(">u2")
        parts[index] = bytes([part[0] | 0x10]) + steps.tobytes() + part[65:]
    return b"\xff\xdb\x00\x83".join(parts)


def test_pixels_are_libjpeg_turbos(detect, corpus, tmp_path, gpu):
    folder = tmp_path / "in"
    folder.mkdir()
    random = np.random.default_rng(0)
    # Saturated noise shows any difference in clamping, and in chroma at the edges.
    noise = Image.fromarray(random.integers(0, 2, (200, 200, 3), np.uint8) * 255)
    for side in range(64, 82):
        for subsampling in range(3):
            crop, quality = noise.crop((0, 0, side, 190 - side)), int(random.integers(1, 101))
            path = folder / f"{side}-{subsampling}.jpg"
            crop.save(path, subsampling=subsampling, quality=quality)
    with Image.open(corpus / "images/coco/000000000785.jpg") as photo:
        photo.save(folder / "coarse.jpg", qtables=[[10] * 10 + [400] * 54] * 2)
        photo.save(folder / "plain.jpg")
    (folder / "wide-steps.jpg").write_bytes(with_16_bit_tables((folder / "plain.jpg").read_bytes()))
    folders = [folder, *(corpus / "images" / name for name in ("coco", "exif", "jpeg"))]
    detector = foveal.Detector(detect.model, device=gpu, max_batch=8, effort="quick")
    errors = {}
    for item in detector.stream(folders, decoder="nvjpeg", keep_images=True):
        assert item.error is None
        want = foveal.read_image(item.source)
        assert item.image.shape == want.shape, item.source
        errors[item.source] = np.abs(item.image.astype(int) - want).max()
    assert len(errors) == 57 + 33 + 8 + 11
    # The JPEG engines decode by default where there are any. Without them nvJPEG rounds otherwise.
    default = decoded_by_nvjpeg(detect("in", "--max-batch", 8, device=gpu))
    assert default in (0, 56)
    most = 1 if default else 3
    assert {source: error for source, error in errors.items() if error > most} == {}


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


def test_a_photos_result_does_not_depend_on_the_size_of_the_job(cli, corpus, tmp_path, gpu):
    photos = corpus / "images/coco"
    model = corpus / "models/detect/yolov8n_int8.onnx"
    flags = ["--device", gpu, "--effort", "quick", "--conf", 0.25]
    for copy in range(31):
        shutil.copytree(photos, tmp_path / f"{copy:02}", copy_function=shutil.copyfile)
    small, large = (cli("detect", model, folder, *flags) for folder in (photos, tmp_path))
    assert (small.returncode, large.returncode) == (0, 0), small.stderr + large.stderr
    assert len(parse(large.stdout)) > 1000
    for alone, in_a_crowd in zip(parse(small.stdout) * 31, parse(large.stdout), strict=True):
        assert_same_detections(in_a_crowd["detections"], alone["detections"], 0.25)
