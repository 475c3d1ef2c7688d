"""The forms in which Python may pass an image. Equal pixels give equal results."""

import numpy as np
import pytest
from agreement import assert_same_detections
from PIL import Image, ImageOps
from streaming import colour_model
from test_images import picture

import foveal


@pytest.fixture(scope="module")
def photo(corpus):
    return corpus / "images/coco/000000000785.jpg"


@pytest.fixture(scope="module")
def detector(corpus, device):
    return foveal.Detector(corpus / "models/detect/yolox_nano.onnx", device=device, effort="quick")


def assert_equal(got, want):
    assert len(want) > 0
    for field in ("boxes", "scores", "classes"):
        np.testing.assert_array_equal(getattr(got, field), getattr(want, field), strict=True)


def test_every_form_of_one_photo(detector, photo):
    rgb = foveal.read_image(photo)
    want = detector(rgb)
    assert want.boxes.shape == (len(want), 4) and want.classes.dtype == np.int32
    rgba = np.dstack([rgb, rgb[..., 0]])
    in_place = np.pad(rgb, ((2, 2), (3, 3), (0, 0)))[2:-2, 3:-3]
    planar = np.ascontiguousarray(rgb.transpose(2, 0, 1)).transpose(1, 2, 0)
    upside_down = rgb[::-1].copy()[::-1]
    for image in (photo, str(photo), photo.read_bytes(), rgba, rgba[..., :3]):
        assert_equal(detector(image), want)
    for image in (in_place, planar, upside_down):
        assert_equal(detector(image), want)
    for image in (rgb[..., ::-1], rgba[..., [2, 1, 0, 3]], photo, Image.fromarray(rgb)):
        assert_equal(detector(image, channel_order="bgr"), want)


def test_grey_and_palette_pictures(detector, photo):
    grey = np.asarray(Image.open(photo).convert("L"))
    want = detector(np.dstack([grey] * 3))
    assert_equal(detector(grey), want)
    assert_equal(detector(grey[..., None]), want)
    palette = Image.open(photo).quantize()
    assert_equal(detector(palette), detector(np.asarray(palette.convert("RGB"))))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[(f"a.{kind}", "RGB") for kind in ("jpg", "png", "webp", "tif", "avif")],
        *[("a.png", mode) for mode in ("1", "LA", "P", "RGBA", "I;16")],
        *[("a.tif", mode) for mode in ("L", "RGBA", "I;16")],
        ("a.jpg", "L"),
    ],
)
def test_a_pillow_image_has_its_files_pixels(tmp_path, name, mode):
    detector = foveal.Detector(colour_model(tmp_path / "a.onnx"), device="cpu")
    image = picture().convert("L" if mode == "I;16" else mode)
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image).astype(np.uint16) * 251)
    if "A" in mode:
        image.putalpha(40)
    exif = Image.Exif()
    for orientation in (1, 2, 6):
        exif[0x0112] = orientation
        image.save(tmp_path / name, exif=exif)
        want = foveal.read_image(tmp_path / name)
        assert want.shape == ((61, 37, 3) if orientation == 6 else (37, 61, 3))
        with open(tmp_path / name, "rb") as file, Image.open(file) as opened:
            np.testing.assert_array_equal(detector.detect_on_device(opened)[1], want)
            for derived in (opened.copy(), ImageOps.exif_transpose(opened)):
                np.testing.assert_array_equal(detector.detect_on_device(derived)[1], want)


def test_a_sequence_gives_a_list(detector, photo):
    rgb = foveal.read_image(photo)
    blank, want = np.zeros_like(rgb), detector(rgb)
    for images in ([blank, photo], (blank, rgb), iter([blank, rgb]), np.stack([blank, rgb])):
        nothing, found = detector(images)
        assert nothing.boxes.shape == (0, 4) and nothing.scores.shape == (0,)
        assert_same_detections(found, want, 0.25)
    assert detector([]) == detector(np.zeros((0, 8, 8, 3), np.uint8)) == []


def test_arrays_keep_their_result_alive(detector, photo):
    boxes = detector(photo).boxes
    want = boxes.copy()
    detector(foveal.read_image(photo)[::-1])
    np.testing.assert_array_equal(boxes, want)


def test_the_image_and_boxes_stay_on_the_device(detector, device, photo):
    found, image, boxes = detector.detect_on_device(photo)
    assert_equal(found, detector(photo))
    assert isinstance(image, np.ndarray if device == "cpu" else foveal.DeviceArray)
    np.testing.assert_array_equal(np.asarray(image), foveal.read_image(photo))
    np.testing.assert_array_equal(np.asarray(boxes), found.boxes)
    assert detector.detect_on_device(image)[1] is image


def test_images_on_the_gpu(corpus, photo, cuda):
    model = corpus / "models/detect/yolox_nano.onnx"
    detector, rgb = foveal.Detector(model, device=cuda, effort="quick"), foveal.read_image(photo)
    want = detector(rgb)
    assert_equal(detector(foveal.copy_to(rgb, cuda)), want)
    torch = pytest.importorskip("torch")
    planar = torch.from_numpy(rgb).cuda().permute(2, 0, 1).contiguous()
    assert_equal(detector(planar.permute(1, 2, 0)), want)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), r"float32\[8,8,3\]; expected uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"uint8\[3,8,8\]; expected .* C of 1, 3 or 4"),
        (np.zeros((0, 8, 3), np.uint8), "8 pixels wide and 0 high"),
        ([np.zeros((8, 8), np.uint8), None], "image 1: got NoneType"),
        ([np.zeros((8, 8), np.uint8), b"not a picture"], "image 1: "),
        (Image.new("I", (8, 8)), "int32"),
    ],
)
def test_what_is_no_image_is_named(detector, images, message):
    with pytest.raises(foveal.InvalidInput, match=message):
        detector(images)


def test_a_stream_keeps_order_and_reports_bad_files(detector, photo, tmp_path):
    odd_name = tmp_path / "caf\udce9.jpg"
    odd_name.write_bytes(photo.read_bytes()[:200])
    inputs = [photo, odd_name, str(photo)]
    with detector.stream(inputs, decoder="cpu", keep_images=True) as frames:
        good, bad, again = frames
    assert [frame.source for frame in (good, bad, again)] == [str(path) for path in inputs]
    assert (good.error, good.frame, good.width, good.height) == (None, None, 640, 425)
    np.testing.assert_array_equal(good.image, foveal.read_image(photo))
    assert_same_detections(good.result, detector(photo), 0.25)
    assert bad.error and bad.result is None and bad.image is None


def test_a_stream_may_be_left_early(detector, photo):
    frames = detector.stream([photo] * 5000, decoder="cpu")
    assert next(frames).image is None
    frames.close()
    assert list(frames) == []
    assert next(detector.stream(photo)).source == str(photo)
