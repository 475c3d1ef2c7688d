"""HEIC and AVIF from real encoders give Pillow's pixels."""

import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from test_images import encode, picture

import foveal

pillow_heif.register_heif_opener()


def assert_equals_pillow(data, shape):
    got = foveal.decode_image(data)
    assert got.shape == (*shape, 3)
    want = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(picture(100, 70), kind, exif=exif.tobytes())
    assert_equals_pillow(data, (100, 70) if orientation > 4 else (70, 100))


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_modes_and_odd_sizes(kind, mode):
    image = picture().convert(mode)
    if mode == "RGBA":
        image.putalpha(40)
    assert_equals_pillow(encode(image, kind), (37, 61))


def test_tiled_heic():
    data = encode(picture(200, 150), "HEIF", tile_size=64)
    assert b"grid" in data
    assert_equals_pillow(data, (150, 200))


def test_ten_bit_heic():
    pixels = np.asarray(picture(64, 64)).astype(np.uint16) * 257
    buffer = io.BytesIO()
    pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes()).save(buffer)
    assert pillow_heif.open_heif(buffer).info["bit_depth"] == 10
    assert_equals_pillow(buffer.getvalue(), (64, 64))


def test_heic_gives_its_primary_picture():
    others = {"save_all": True, "append_images": [picture(80, 66)], "thumbnails": [32]}
    assert_equals_pillow(encode(picture(), "HEIF", primary_index=1, **others), (66, 80))


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_file_cut_anywhere_is_an_error(kind):
    data = encode(picture(), kind)
    for size in range(20, len(data), 37):
        with pytest.raises(foveal.InvalidInput, match="is damaged|is cut short"):
            foveal.decode_image(data[:size])


def test_doctor_names_the_libraries(cli):
    report = cli("doctor", "--device", "cpu").stdout
    rows = {line.split()[1]: line.split() for line in report.splitlines() if "pictures" in line}
    assert (rows["AVIF"][0], rows["AVIF"][3]) == ("ok", "libavif")
    assert (rows["HEIC"][0], rows["HEIC"][3]) == ("ok", "libheif")
