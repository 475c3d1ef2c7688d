"""Decoded pixels equal OpenCV's, and a damaged file is an error."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import foveal


def picture(width=61, height=37):
    """Smooth enough for JPEG, and different under every flip and turn."""
    coarse = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encode(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_equals_opencv(data):
    want = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_array_equal(foveal.decode_image(data), want)


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def bmp(width, height, bits, pixels, compression=0, table=b"", colours=0):
    info = struct.pack("<IiiHHI12xI4x", 40, width, height, 1, bits, compression, colours) + table
    return b"BM" + struct.pack("<I4xI", 14 + len(info + pixels), 14 + len(info)) + info + pixels


@pytest.mark.parametrize(("folder", "count"), [("exif", 8), ("png", 20), ("jpeg", 11)])
def test_corpus_files_equal_opencv(corpus, folder, count):
    files = sorted((corpus / "images" / folder).iterdir())
    assert len(files) == count
    for file in files:
        want = cv2.imread(str(file))[..., ::-1]
        np.testing.assert_array_equal(foveal.read_image(file), want, err_msg=file.name)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"subsampling": 0}),
        ("JPEG", "RGB", {"subsampling": 1}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_blocks": 2}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[("TIFF", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK")],
        *[("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "tiff_deflate", "jpeg")],
    ],
    ids=str,
)
def test_formats_equal_opencv(kind, mode, options):
    assert_equals_opencv(encode(picture().convert(mode), kind, **options))


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_files_equal_opencv(extension, channels):
    pixels = np.random.default_rng(1).integers(0, 65536, (9, 13, channels), np.uint16)
    assert_equals_opencv(cv2.imencode(extension, pixels)[1].tobytes())


NOISE = np.random.default_rng(2).bytes(1024)


@pytest.mark.parametrize(
    "data",
    [
        bmp(5, -3, 24, NOISE[:48]),
        bmp(5, 3, 16, NOISE[:36]),
        bmp(5, 3, 16, NOISE[:36], 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        bmp(5, 3, 4, NOISE[:12], 0, NOISE[:64]),
        bmp(6, 2, 8, bytes([3, 7, 0, 3, 1, 2, 3, 0, 0, 0, 6, 9, 0, 0, 0, 1]), 1, NOISE),
        bmp(8, 2, 4, bytes([4, 0x12, 0, 4, 0x34, 0x56, 0, 0, 8, 0x9A, 0, 0, 0, 1]), 2, NOISE[:64]),
    ],
    ids=["top-down", "555", "565", "4-bit", "rle8", "rle4"],
)
def test_rare_bmp_kinds_equal_opencv(data):
    assert_equals_opencv(data)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_equal_pillow(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.open(io.BytesIO(encode(picture(100, 40), kind))).convert("RGB")
    stored.getexif()[0x0112] = orientation
    got = foveal.decode_image(encode(picture(100, 40), kind, exif=exif))
    assert got.shape == ((100, 40, 3) if orientation > 4 else (40, 100, 3))
    np.testing.assert_array_equal(got, ImageOps.exif_transpose(stored))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_blocks": 2}),
        ("PNG", {}),
        ("WebP", {}),
        ("BMP", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
    ids=str,
)
def test_a_file_cut_anywhere_is_an_error(name, options):
    data = encode(picture(), name, **options)
    # The last bytes may be only a trailer, without which the pixels are still whole.
    for size in range(20, len(data) - 24, 7):
        with pytest.raises(foveal.InvalidInput, match=f"^{name} is cut short after {size} bytes$"):
            foveal.decode_image(data[:size])


def test_a_jpeg_with_a_hole_is_not_filled_in():
    data = encode(picture(200, 200), "JPEG")
    with pytest.raises(foveal.InvalidInput, match="JPEG is damaged: premature end"):
        foveal.decode_image(data[: len(data) // 2] + b"\xff\xd9")


def test_a_jpeg_with_whole_pixels_is_accepted():
    data = encode(picture(), "JPEG")
    for untidy in (data[:-2], data + b"a trailer", data[:-2] + b"\0\0\0\0" + data[-2:]):
        np.testing.assert_array_equal(foveal.decode_image(untidy), foveal.decode_image(data))


@pytest.mark.parametrize(
    "data",
    [
        *[encode(picture(), kind) * 2 for kind in ("JPEG", "PNG", "WEBP", "BMP")],
        (encode(picture(), "JPEG") + bytes(7)) * 2,
        encode(picture(), "JPEG") + encode(picture(30, 20), "JPEG") * 2,
        *[
            encode(picture(), kind, save_all=True, append_images=[picture().rotate(180)])
            for kind in ("PNG", "WEBP", "GIF", "AVIF")
        ],
        encode(picture(), "MPO", save_all=True, append_images=[picture()]) * 2,
    ],
    ids=len,
)
def test_many_frames_are_not_one_image(data):
    with pytest.raises(foveal.InvalidInput, match="a video or an animation, not one image"):
        foveal.decode_image(data)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("band", ["unassalpha", "unspecified", "assocalpha"])
def test_a_tiffs_fourth_band_does_not_darken_it(tmp_path, band, planar):
    want = np.asarray(picture()) // 5 * 5
    stored = np.dstack([want // 5 if band == "assocalpha" else want, np.full((37, 61), 51, "u1")])
    layout = {"planarconfig": "separate" if planar else "contig", "photometric": "rgb"}
    stored = stored.transpose(2, 0, 1) if planar else stored
    tifffile.imwrite(tmp_path / "a.tif", stored, extrasamples=[band], **layout)
    np.testing.assert_array_equal(foveal.read_image(tmp_path / "a.tif"), want)


@pytest.mark.parametrize(
    "marks", [{"subfiletype": 1}, {"extratags": [(50706, "B", 4, (1, 4, 0, 0), True)]}], ids=str
)
def test_a_raw_file_is_not_answered_from_its_preview(tmp_path, marks):
    with tifffile.TiffWriter(tmp_path / "a.dng") as file:
        file.write(np.asarray(picture()), subifds=1, **marks)
        file.write(np.zeros((148, 244), np.uint16))
    with pytest.raises(foveal.Unsupported, match="camera raw"):
        foveal.read_image(tmp_path / "a.dng")


def test_sizes_past_the_limit_are_refused_from_the_header():
    jpeg = bytearray(encode(picture(), "JPEG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    png = b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", struct.pack(">IIBB3x", 60000, 60000, 8, 2))
    for data in (bytes(jpeg), png, bmp(60000, 60000, 24, b"")):
        with pytest.raises(foveal.InvalidInput, match="60000x60000, past the limit of 268435456"):
            foveal.decode_image(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"<html>404</html>", "not a JPEG, PNG, WebP, BMP or TIFF image"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\0\0\0\x18ftypheic", "HEIC is damaged"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL pictures are not supported"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, data, message):
    (tmp_path / "a.jpg").write_bytes(data)
    with pytest.raises(foveal.Error, match=f"a.jpg: .*{message}"):
        foveal.read_image(tmp_path / "a.jpg")


SAMPLES = [encode(picture(9, 7), kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")]
SAMPLES.append(bmp(6, 2, 8, bytes([3, 7, 0, 3, 1, 2, 3, 0, 0, 2, 1, 1, 6, 9]), 1, NOISE[:16], 4))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255))))
def test_changed_bytes_give_pixels_or_an_error(sample, changes):
    data = bytearray(sample)
    for position, value in changes:
        data[position % len(data)] = value
    try:
        assert foveal.decode_image(bytes(data)).shape[2] == 3
    except (foveal.InvalidInput, foveal.Unsupported) as error:
        assert str(error)
