"""Video of every kind, as a file, in a folder and on the standard input."""

import io
import json
import os
import shlex
import subprocess
import threading

import cv2
import numpy as np
import pytest
from PIL import Image
from streaming import (
    COLOURS,
    FFMPEG,
    colour_model,
    detect,
    files_in,
    found,
    labels_of,
    needs_ffmpeg,
    paint,
    parse,
)
from test_images import encode, picture

import foveal

__all__ = ["detect"]
pytestmark = needs_ffmpeg

# The labels of film()'s frames.
FILM = [[colour] for colour in COLOURS] * 4
H264 = ["-c:v", "libx264", "-pix_fmt", "yuv420p"]


def film(path, *options, frames=12, rate=4):
    """Red, green and blue frames in turn, at `rate` a second."""
    pixels = np.zeros((frames, 64, 64, 3), np.uint8)
    for i in range(frames):
        pixels[i, ..., i % 3] = 255
    source = ["-v", "error", "-f", "rawvideo", "-pixel_format", "rgb24", "-video_size", "64x64"]
    source += ["-framerate", str(rate), "-i", "-"]
    subprocess.run([FFMPEG, *source, *options, f"file:{path}"], input=pixels.tobytes(), check=True)
    return path


def test_a_video_gives_numbered_timed_frames_and_an_annotated_copy(detect, tmp_path, device):
    name = "http:$(a) 'b.mov"
    film(tmp_path / name)
    paint(tmp_path / "z.png", "red")
    flags = ["-o", "out", "--draw", "--format", "tsv", "--max-batch", 5]
    *frames, photo = parse(detect(name, "z.png", *flags, device=device).stdout)
    want = [(name, i, i / 4, [COLOURS[i % 3]]) for i in range(12)]
    assert [(f["source"], f["frame"], f["time"], labels_of(f)) for f in frames] == want
    assert "frame" not in photo
    tables = {f"{name[:-4]}_{i}.tsv" for i in range(12)}
    others = {f"{name[:-4]}.mp4", "z.png", "z.tsv", "detections.jsonl"}
    assert set(files_in(tmp_path / "out")) == tables | others

    copy = cv2.VideoCapture(str(tmp_path / "out" / f"{name[:-4]}.mp4"))
    assert (copy.get(cv2.CAP_PROP_FRAME_COUNT), copy.get(cv2.CAP_PROP_FPS)) == (12, 4)
    blue = copy.read()[1][..., 0]
    assert blue[40, 3:5].min() > 100 > blue[40, 14:18].max()


def test_a_variable_frame_rate_keeps_each_frame_once(detect, tmp_path):
    film(tmp_path / "a.mkv", "-vf", "setpts=N*N/TB", "-c:v", "ffv1", frames=5)
    assert [line["time"] for line in parse(detect("a.mkv").stdout)] == [0, 1, 4, 9, 16]


def test_stdin_takes_a_video(detect, tmp_path):
    data = film(
        tmp_path / "a.mkv", "-c:v", "rawvideo", "-pix_fmt", "yuv420p", frames=90
    ).read_bytes()
    lines = parse(detect("-", stdin=data.decode(errors="surrogateescape")).stdout)
    assert [labels_of(line) for line in lines] == [[colour] for colour in COLOURS] * 30


def test_a_video_that_is_cut_short_ends_with_an_error(detect, tmp_path):
    data = film(tmp_path / "a.mkv", "-c:v", "rawvideo", "-pix_fmt", "yuv420p").read_bytes()
    (tmp_path / "a.mkv").write_bytes(data[: len(data) // 2])
    paint(tmp_path / "z.png", "red")
    *frames, error, photo = parse(detect("a.mkv", "z.png", status=1).stdout)
    assert 0 < len(frames) < 12
    assert error["error"].startswith(f"video is damaged ({len(frames)} frames were read): ")
    assert labels_of(photo) == ["red"]


def test_a_video_without_ffmpeg_says_so(detect, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypisom")
    paint(tmp_path / "z.png", "red")
    (_, error), _ = found(detect(".", env={"FOVEAL_FFMPEG": tmp_path / "none"}, status=1))
    assert error.startswith("video needs ffmpeg")


@pytest.mark.parametrize("flags", [[], ["--draw"]])
def test_a_video_is_resumed_at_the_next_frame(detect, tmp_path, flags):
    film(tmp_path / "a.mp4")
    film(tmp_path / "b.mp4")
    whole = detect("a.mp4", "b.mp4", "-o", "out", *flags).stdout.splitlines(keepends=True)
    want = files_in(tmp_path / "out")
    (tmp_path / "out/detections.jsonl").unlink()
    (tmp_path / "out/b.mp4").unlink(missing_ok=True)
    (tmp_path / "out/detections.jsonl.partial").write_text("".join(whole[:17]))
    assert detect("a.mp4", "b.mp4", "-o", "out", "--resume", *flags).stdout == "".join(whole[17:])
    assert files_in(tmp_path / "out") == want


def by_source(result):
    outcomes = {}
    for source, outcome in found(result):
        outcomes.setdefault(source, []).append(outcome)
    return outcomes


def piped(detect, data, *args, **options):
    return detect("-", *args, stdin=data.decode(errors="surrogateescape"), **options)


def wrap_ffmpeg(tmp_path, script):
    """The environment for an ffmpeg that has no ffprobe beside it, and runs `script` first."""
    path = tmp_path / "lone-ffmpeg"
    path.write_text(f'#!/bin/sh\n{script}\nexec {shlex.quote(FFMPEG)} "$@"\n')
    path.chmod(0o755)
    return {"FOVEAL_FFMPEG": path}


KINDS = {
    "a.h264": [*H264, "-bsf:v", "h264_metadata=aud=insert"],
    "a.ivf": ["-c:v", "libvpx"],
    "a.mxf": ["-c:v", "mpeg2video"],
    "a.mjpeg": [],
    "100%20d.gif": [],
    "apng.png": ["-f", "apng"],
    "frames.jpg": ["-f", "mjpeg"],
    "frames.png": ["-c:v", "png", "-f", "image2pipe"],
    "frames.bmp": ["-c:v", "bmp", "-f", "image2pipe"],
    "frames.ppm": ["-c:v", "ppm", "-f", "image2pipe"],
    "camera": ["-c:v", "mjpeg", "-f", "mpjpeg"],
    "frames.jp2": ["-c:v", "jpeg2000", "-f", "image2pipe"],
    "a.nut": ["-c:v", "ffv1"],
    "a.ogv": ["-c:v", "libvpx"],
    "a.y4m": ["-pix_fmt", "yuv444p"],
    # Too large for FFmpeg's buffer, with its index at the end.
    "a.mov": ["-c:v", "rawvideo", "-pix_fmt", "rgb24"],
}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    outputs = [word for name, options in KINDS.items() for word in (*options, folder / name)]
    film(folder / "a.ts", *outputs, *H264, rate=25)
    (folder / "mid-packet.ts").write_bytes((folder / "a.ts").read_bytes()[100:])
    movie = (folder / "a.mov").read_bytes()
    (folder / "free.mov").write_bytes(movie[:4] + b"free" + movie[8:])
    return folder


def test_every_kind_of_video_is_found_in_a_folder(detect, kinds):
    assert by_source(detect(kinds)) == {str(file): FILM for file in kinds.iterdir()}


@pytest.mark.parametrize(
    "name", ["a.h264", "a.mjpeg", "100%20d.gif", "frames.png", "camera", "a.mov", "mid-packet.ts"]
)
def test_every_kind_of_video_is_read_from_stdin(detect, kinds, name):
    assert by_source(piped(detect, (kinds / name).read_bytes())) == {"-": FILM}


def test_a_named_pipe_holds_a_video(detect, kinds, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    data = (kinds / "a.mjpeg").read_bytes()
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data], daemon=True).start()
    assert by_source(detect("pipe")) == {"pipe": FILM}


def test_an_animated_avif_gives_its_frames(detect, tmp_path):
    first, *others = (Image.new("RGB", (64, 64), colour) for colour in ("red", "lime", "blue"))
    first.save(tmp_path / "a.avif", save_all=True, append_images=others, duration=100)
    assert by_source(detect("a.avif")) == {"a.avif": FILM[:3]}


def test_a_jpeg_with_attachments_is_one_picture(detect, kinds, tmp_path):
    red, blue = Image.new("RGB", (64, 64), "red"), Image.new("RGB", (64, 64), "blue")
    red.save(tmp_path / "stereo.jpg", "MPO", save_all=True, append_images=[blue])
    photo = paint(tmp_path / "motion.jpg", "red").read_bytes()
    (tmp_path / "motion.jpg").write_bytes(photo + (kinds / "a.mov").read_bytes())
    preview = paint(tmp_path / "preview.jpg", "blue", (16, 16)).read_bytes()
    (tmp_path / "preview.jpg").write_bytes(photo + preview)
    listed = io.BytesIO()
    red.save(listed, "JPEG", xmp=b"<Container:Directory/>")
    (tmp_path / "depth.jpg").write_bytes(listed.getvalue() + photo * 2)
    lines = parse(detect("*.jpg").stdout)
    assert [(labels_of(line), "frame" in line) for line in lines] == [(["red"], False)] * 4


def test_a_small_second_frame_of_an_mjpeg_file_is_no_preview(detect, tmp_path):
    frames = paint(tmp_path / "a.jpg", "red"), paint(tmp_path / "b.jpg", "blue", (32, 16))
    (tmp_path / "a.MJPG").write_bytes(b"".join(frame.read_bytes() for frame in frames))
    first, second = parse(detect("a.MJPG").stdout)
    assert (labels_of(first), second["frame"], second["width"]) == (["red"], 1, 32)
    with pytest.raises(foveal.InvalidInput, match="a video or an animation"):
        foveal.read_image(tmp_path / "a.MJPG")


def test_a_still_gif_or_jpeg_2000_is_a_picture(detect, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.gif", "b.jp2"):
        Image.new("RGB", (64, 64), "red").save(tmp_path / "in" / name)
    lines = parse(detect("in", "-o", "out", "--draw", "--format", "tsv").stdout)
    assert [(labels_of(line), "frame" in line) for line in lines] == [(["red"], False)] * 2
    names = {"a.jpg", "a.tsv", "b.jpg", "b.tsv", "detections.jsonl"}
    assert set(files_in(tmp_path / "out")) == names


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("GIF", "P", {"transparency": 3, "comment": b"!\xf9\x04,"}),
        ("GIF", "L", {"interlace": False}),
        *[("JPEG2000", mode, {}) for mode in ("L", "RGB", "RGBA")],
    ],
)
def test_pictures_that_ffmpeg_decodes_equal_pillow(kind, mode, options):
    data = encode(picture().convert(mode), kind, **options)
    want = Image.open(io.BytesIO(data)).convert("RGB")
    np.testing.assert_array_equal(foveal.decode_image(data), want)
    with pytest.raises(foveal.InvalidInput, match="cut short"):
        foveal.decode_image(data[:-100])


def test_a_cmyk_jpeg_2000_is_not_taken_for_rgb():
    with pytest.raises(foveal.Unsupported, match="only in RGB, grey and YCbCr"):
        foveal.decode_image(encode(picture().convert("CMYK"), "JPEG2000"))


def test_a_cameras_first_pictures_are_answered_while_it_runs(kinds, tmp_path):
    os.mkfifo(tmp_path / "camera")
    detector = foveal.Detector(colour_model(tmp_path / "a.onnx"), device="cpu")
    camera = open(tmp_path / "camera", "r+b", buffering=0)  # noqa: SIM115
    give_up = threading.Timer(60, camera.close)
    with camera, detector.stream(tmp_path / "camera") as frames:
        give_up.start()
        camera.write((kinds / "a.mjpeg").read_bytes() * 4)
        assert next(frames).frame == 0
        give_up.cancel()
        assert not camera.closed


def test_frames_keep_their_own_size(detect, tmp_path):
    wide = film(tmp_path / "wide.ts", "-s", "96x48", *H264)
    tall = film(tmp_path / "tall.ts", "-s", "48x96", *H264, "-pix_fmt", "yuv444p")
    (tmp_path / "a.ts").write_bytes(wide.read_bytes() + tall.read_bytes())
    lines = parse(detect("a.ts", "-o", "out", "--draw").stdout)
    assert [(line["width"], line["height"]) for line in lines] == [(96, 48)] * 12 + [(48, 96)] * 12
    assert [labels_of(line) for line in lines] == FILM * 2

    copy = cv2.VideoCapture(str(tmp_path / "out/a.mp4"))
    frames = [copy.read()[1] for _ in range(25)]
    assert frames.pop() is None and {frame.shape for frame in frames} == {(48, 96, 3)}
    # The tall blue frame stands between black bars.
    assert frames[-1][2, 48, 0] > 200 > 30 > frames[-1][:, :30].max()


def test_the_annotated_copy_keeps_uneven_times_and_the_aspect_ratio(detect, tmp_path):
    filters = "settb=1/1000,setpts=N*N*37+N,setsar=2"
    options = ["-vf", filters, "-enc_time_base", "1:1000", "-c:v", "libvpx", "-live", "1"]
    data = film(tmp_path / "a.webm", *options, frames=8).read_bytes()
    # A Void element takes the place of DefaultDuration, so that the file states no frame rate.
    if (at := data.find(b"\x23\xe3\x83\x84")) >= 0:
        data = data[:at] + b"\xec\x86" + bytes(6) + data[at + 8 :]
    want = [(i * i * 37 + i) / 1000 for i in range(8)]
    lines = parse(piped(detect, data, "-o", "out", "--draw").stdout)
    assert [line["time"] for line in lines] == want
    assert [line["time"] for line in parse(detect("out/stdin.mp4").stdout)] == want
    copy = cv2.VideoCapture(str(tmp_path / "out/stdin.mp4"))
    assert (copy.get(cv2.CAP_PROP_SAR_NUM), copy.get(cv2.CAP_PROP_SAR_DEN)) == (2, 1)


def test_damage_is_told_without_ffmpegs_messages(detect, tmp_path):
    (tmp_path / "in").mkdir()
    noisy = ["-vf", "noise=alls=40:allf=t", "-g", "3", *H264]
    outputs = [*noisy, "-movflags", "faststart", tmp_path / "a.mp4", *noisy, tmp_path / "a.avi"]
    film(
        tmp_path / "a.mkv",
        tmp_path / "a.gif",
        *noisy,
        tmp_path / "a.ts",
        *outputs,
        *noisy,
        "-cluster_size_limit",
        "1",
    )
    for kind in ("gif", "mp4", "avi", "mkv"):
        data = (tmp_path / f"a.{kind}").read_bytes()
        (tmp_path / f"in/cut.{kind}").write_bytes(data[: len(data) * 3 // 4])
    at = data.rindex(b"\x1f\x43\xb6\x75", 0, len(data) // 2)
    (tmp_path / "in/hole.mkv").write_bytes(data[:at] + bytes(64) + data[at + 64 :])
    data = (tmp_path / "a.mp4").read_bytes()
    at = data.index(b"\x65\x88", data.index(b"mdat")) + 300
    (tmp_path / "in/changed.mp4").write_bytes(data[:at] + bytes(600) + data[at + 600 :])

    data = (tmp_path / "a.ts").read_bytes()
    # All the packets of the last frame but one, which FFmpeg does not miss.
    starts = [at for at in range(0, len(data), 188) if data[at : at + 3] == b"G\x41\0"]
    (tmp_path / "in/gap.ts").write_bytes(data[: starts[-2]] + data[starts[-1] :])

    silent = wrap_ffmpeg(tmp_path, "exec 2>/dev/null")
    stdin = (tmp_path / "in/hole.mkv").read_bytes()
    outcomes = by_source(piped(detect, stdin, "in", env=silent, status=1))
    assert len(outcomes) == 8
    for source, (*frames, error) in outcomes.items():
        assert str(error).startswith(f"video is damaged ({len(frames)} frames were read)"), source
    assert len(outcomes["in/changed.mp4"]) == 13


def test_a_stream_that_states_no_length_is_found_cut_short(detect, kinds, tmp_path):
    dv = film(tmp_path / "a.dv", "-target", "pal-dv", frames=3, rate=25)
    for whole in (dv, kinds / "a.y4m", kinds / "a.ogv"):
        (tmp_path / f"cut{whole.suffix}").write_bytes(whole.read_bytes()[:-20])
    # The cut falls in a table between two frames, so that every frame before it decodes.
    data = (kinds / "a.ts").read_bytes()
    (tmp_path / "cut.ts").write_bytes(data[: data.rindex(b"G\x40\0") + 100])
    whole, *cut = by_source(detect("a.dv", "cut.*", status=1)).values()
    assert whole == FILM[:3] and len(cut) == 4
    assert all("it is cut short" in outcomes[-1] for outcomes in cut)


def test_a_talkative_ffmpeg_and_a_late_start_are_no_damage(detect, tmp_path):
    data = film(tmp_path / "a.m2v", "-g", "6", rate=25).read_bytes()
    second_picture = data.index(b"\0\0\1\0", data.index(b"\0\0\1\0") + 4)
    (tmp_path / "late.m2v").write_bytes(data[second_picture:])
    talkative = wrap_ffmpeg(tmp_path, "echo 'error while decoding' >&2")
    outcomes = by_source(detect("a.m2v", "late.m2v", "-o", "out", "--draw", env=talkative))
    assert outcomes["a.m2v"] == FILM and outcomes["late.m2v"][-6:] == FILM[6:]


def test_a_killed_ffmpeg_is_not_the_videos_fault(detect, kinds, tmp_path):
    killed = wrap_ffmpeg(tmp_path, 'case "$*" in *filter_complex*) kill -9 $$;; esac')
    result = detect(kinds / "a.ts", paint(tmp_path / "z.png", "red"), env=killed, status=1)
    assert found(result)[0][1] == "ffmpeg was ended by a signal"


def test_text_playlists_and_sound_are_not_videos(detect, tmp_path):
    film(tmp_path / "a.ts", *H264)
    playlists = {
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.ts\n#EXT-X-ENDLIST\n",
        "a.ffconcat": "ffconcat version 1.0\nfile a.ts\n",
        "a.nfo": "text, which FFmpeg would draw\n" * 20,
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        (tmp_path / f"binary-{name}").write_text(text + "#\1\2\3\n")
    sound = ["-v", "error", "-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "sound.mp4"]
    subprocess.run([FFMPEG, *sound], check=True)
    binary = [*(f"binary-{name}" for name in playlists), "sound.mp4"]
    *refused, _ = by_source(detect(*playlists, *binary, "a.ts", status=1)).values()
    assert all(error.startswith("this is text") for [error] in refused[:3])
    assert refused[3:] == [["holds no image or video that can be decoded"]] * 4


def test_ffmpeg_is_not_asked_about_every_sidecar(detect, kinds, tmp_path):
    paint(tmp_path / "in/a.png", "red")
    (tmp_path / "in/z.bin").write_bytes((kinds / "a.ts").read_bytes())
    (tmp_path / "in/y.bin").write_bytes((kinds / "a.nut").read_bytes())
    (tmp_path / "in/z.ogg").write_bytes((kinds / "a.ogv").read_bytes())
    subprocess.run([FFMPEG, "-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "in/a.ogg"], check=True)
    random = np.random.default_rng(0)
    for i in range(200):
        (tmp_path / f"in/{i}.json").write_text(json.dumps({"boxes": [i] * 500}))
        np.save(tmp_path / f"in/{i}.npy", random.random(100))
        random.random(500, np.float32).tofile(tmp_path / f"in/{i}.bin")
        Image.new("L", (8, 8), i).save(tmp_path / f"in/{i}.pgm")
    counting = wrap_ffmpeg(tmp_path, 'case "$*" in *filter_complex*) echo >> asked;; esac')
    result = detect("in", env=counting)
    videos = dict.fromkeys(["in/y.bin", "in/z.bin", "in/z.ogg"], FILM)
    assert by_source(result) == {"in/a.png": [["red"]], **videos}
    assert "801 other files skipped" in result.stderr
    # Once for .npy, .pgm and the sound, three times for .bin, and once for each video.
    assert (tmp_path / "asked").read_text().count("\n") == 9
