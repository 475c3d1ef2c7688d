"""What a network is given, against OpenCV and Pillow, bit for bit."""

import cv2
import numpy as np
import pytest
from detector_models import Builder, detector, write_recipe
from PIL import Image
from probes import noise

import foveal

RESIZE = {
    "opencv": lambda pixels, size: cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR),
    "pillow": lambda pixels, size: np.asarray(Image.fromarray(pixels).resize(size, Image.BILINEAR)),
    "bicubic": lambda pixels, size: np.asarray(Image.fromarray(pixels).resize(size, Image.BICUBIC)),
}


class Probe:
    """A detector that reports its input: each value / 256 is a score, and its place the class."""

    def __init__(self, folder, device, shape, recipe="", dtype=np.float32, step=1, **options):
        self.count = len(range(0, np.prod(shape), step))
        self.shape = shape if step == 1 else -1
        model = Builder(shape, dtype)
        flat = model.Reshape(model.cast("images", np.float32), np.int64([1, -1]))
        sampled = model.Slice(flat, *np.int64([[0], [2**40], [1], [step]]))
        outputs = {
            "boxes": model.constant(np.full((1, self.count, 4), 1e4, np.float32)),
            "scores": model.Div(sampled, np.float32(256)),
            "classes": model.constant(np.arange(self.count, dtype=np.int32)[None]),
        }
        text = f"conf = 0\nmax_det = {self.count}\n[input]\n{recipe}\n[output]\nnms = 'none'\n"
        text += "conf_inclusive = true\nmax_candidates = 100000\n"
        path = model.save(folder / "probe.onnx", outputs)
        self.detector = detector(path, device, recipe=write_recipe(folder, text), **options)

    def __call__(self, pixels, **options):
        result = self.detector(pixels, **options)
        assert len(result) == self.count
        return 256 * result.scores[np.argsort(result.classes)].reshape(self.shape)


def planar(pixels):
    return pixels.transpose(2, 0, 1)[None]


@pytest.mark.parametrize("name", ["opencv", "pillow"])
def test_the_documented_row(tmp_path, device, name):
    row = np.uint8([[0, 100, 200, 50, 255, 10]])
    got = Probe(tmp_path, device, (1, 3, 1, 4), f"filter = '{name}'")(row)
    want = {"pillow": [38, 150, 135, 102], "opencv": [25, 175, 101, 71]}[name]
    assert got[0, :, 0].tolist() == [want] * 3


@pytest.mark.parametrize("name", RESIZE)
@pytest.mark.parametrize("size", [(72, 18), (13, 21)])
def test_any_size_is_exact(tmp_path, device, name, size):
    width, height = size
    probe = Probe(tmp_path, device, (1, 3, height, width), f"filter = '{name}'", precision="fp16")
    special = [(1, 1), (1, 50), (300, 1), (width, 7), (9, height), (width * 11, height * 9)]
    special += [(3, 400), (width * 17, 5)]
    special += [(width * x, height * y) for x, y in [(1, 1), (2, 2), (2, 1), (3, 3), (4, 4)]]
    for source in special + np.random.default_rng(0).integers(2, 200, (14, 2)).tolist():
        pixels = noise(*source)
        want = planar(RESIZE[name](pixels, size))
        np.testing.assert_array_equal(probe(pixels), want, err_msg=f"from {source}")


@pytest.mark.parametrize("name", RESIZE)
def test_photo_sizes_are_exact(tmp_path, device, name):
    probe = Probe(tmp_path, device, (1, 3, 640, 640), f"filter = '{name}'", step=61)
    for source in [(1920, 1080), (427, 640), (1280, 1280)]:
        pixels = noise(*source)
        want = planar(RESIZE[name](pixels, (640, 640))).ravel()[::61]
        np.testing.assert_array_equal(probe(pixels), want, err_msg=f"from {source}")


@pytest.mark.emulated
def test_letterbox_pads_and_normalizes(tmp_path, device):
    recipe = "fit = 'letterbox'\ncolours = 'bgr'\nfill = [10, 20, 30]\n"
    recipe += "scale = 0.5\nmean = [-1, -2, -3]\nstd = [2, 4, 8]"
    pixels = noise(50, 23)
    want = np.full((16, 16, 3), [10, 20, 30])
    want[4:11] = RESIZE["opencv"](pixels, (16, 7))[..., ::-1]
    got = Probe(tmp_path, device, (1, 3, 16, 16), recipe)(pixels)
    np.testing.assert_array_equal(got, planar((want * 0.5 + [1, 2, 3]) / [2, 4, 8]))


def test_a_sliver_keeps_one_pixel(tmp_path, device):
    probe = Probe(tmp_path, device, (1, 3, 8, 8), "fit = 'letterbox'\nfill = 114")
    got = probe(np.full((2000, 1, 3), 255, np.uint8))
    np.testing.assert_array_equal(got[0, 0], [[114] * 3 + [255] + [114] * 4] * 8)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 3, 10, 16), np.float16),
        ((1, 10, 16, 3), np.uint8),
        ((3, 10, 16), np.float32),
        ((10, 16, 3), np.float32),
        ((1, 1, 10, 16), np.float32),
    ],
)
def test_layout_and_type_come_from_the_model(tmp_path, device, shape, dtype):
    pixels = noise(37, 29)
    want = RESIZE["opencv"](pixels, (16, 10))
    if shape[:2] == (1, 1):
        want = cv2.cvtColor(want, cv2.COLOR_RGB2GRAY)
    elif shape[-1] != 3:
        want = planar(want)
    got = Probe(tmp_path, device, shape, dtype=dtype)(pixels)
    np.testing.assert_array_equal(got, want.reshape(shape))


@pytest.mark.parametrize("name", RESIZE)
@pytest.mark.parametrize("source", [(16, 8), (41, 19)])
def test_equal_pixels_give_equal_input(tmp_path, device, name, source):
    probe = Probe(tmp_path, device, (1, 3, 8, 16), f"filter = '{name}'")
    rgba = noise(*source, 4)
    rgb = rgba[..., :3].copy()
    want = planar(RESIZE[name](rgb, (16, 8)))
    wide = np.zeros((source[1], source[0] * 3, 3), np.uint8)
    wide[:, 5 : 5 + source[0]] = rgb
    views = [rgba, wide[:, 5 : 5 + source[0]], rgb[::-1].copy()[::-1], foveal.copy_to(rgb, device)]
    for view in views:
        np.testing.assert_array_equal(probe(view), want)
    np.testing.assert_array_equal(probe(rgb[..., ::-1].copy(), channel_order="bgr"), want)
    np.testing.assert_array_equal(probe(rgba[..., [2, 1, 0, 3]].copy(), channel_order="bgr"), want)
    np.testing.assert_array_equal(probe(rgb[..., 1].copy()), want[:, [1, 1, 1]])
