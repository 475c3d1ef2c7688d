"""Writing, drawing and resuming from Python, against what the command writes."""

import json
import pickle
import signal

import numpy as np
import pytest
from people import mirror_model
from streaming import clip, detect, files_in, labels_of, needs_ffmpeg, paint, parse, snapshot

import foveal

__all__ = ["detect"]


@pytest.fixture
def detector(detect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colour in {"a.png": "red", "b.jpg": "green", "sub/c.png": "blue"}.items():
        paint(tmp_path / "in" / name, colour, (96, 96))
    return foveal.Detector(detect.model, device="cpu", effort="quick")


@pytest.mark.parametrize("form", sorted({*foveal.output_formats()} - {"dota", "png", "npy"}))
def test_a_stream_writes_what_the_command_writes(detect, detector, tmp_path, form):
    (tmp_path / "in/bad.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "in/notes.md").write_text("no picture")
    detect("in", "-o", "theirs", "--format", form, "--draw", status=1)
    summary = detector.stream("in", output="ours", format=form, draw=True).finish()
    counts = {name: count for name, count in summary.items() if count}
    assert counts == {"images": 3, "failed": 1, "skipped": 1}
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")
    assert {"detections.jsonl", "a.png", "b.jpg", "sub/c.png"} <= set(files_in(tmp_path / "ours"))


def test_a_loop_sees_the_results_that_it_writes(detector, tmp_path):
    items = list(detector.stream("in", output="out", draw=True, keep_images=True))
    lines = (tmp_path / "out/detections.jsonl").read_text().splitlines()
    assert [item.to_json() for item in items] == lines
    assert [labels_of(json.loads(line)) for line in lines] == [["red"], ["green"], ["blue"]]
    first = items[0]
    assert pickle.loads(pickle.dumps(first)).to_json() == lines[0]
    assert json.loads(foveal.to_json(first.result))["detections"][0]["label"] == "red"
    np.testing.assert_array_equal(first.image, foveal.read_image("in/a.png"))
    np.testing.assert_array_equal(first.draw(), foveal.read_image("out/a.png"))
    assert all(item.image is None for item in detector.stream("in", output="more", draw=True))


@pytest.mark.parametrize("begins", ["python", "command"])
@pytest.mark.parametrize("ends", ["python", "command"])
def test_either_resumes_the_other(detect, detector, tmp_path, begins, ends):
    if begins == "python":
        with detector.stream("in", output="out", format="yolo") as stream:
            assert next(stream).source == "in/a.png"
    else:
        detect.stop_after(["in/a.png"], "-o", "out", "--format=yolo")
    with pytest.raises(foveal.InvalidInput, match="interrupted run"):
        detector.stream("in", output="out", format="yolo")
    if ends == "python":
        summary = detector.stream("in", output="out", format="yolo", resume=True).finish()
        assert (summary["resumed"], summary["images"]) == (1, 2)
    else:
        assert len(parse(detect("in", "-o", "out", "--format=yolo", "--resume").stdout)) == 2
    detect("in", "-o", "whole", "--format=yolo")
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")


def test_other_settings_do_not_resume(detect, detector):
    detector.stream("in", output="out").finish()
    other = foveal.Detector(detect.model, device="cpu", conf=0.6)
    with pytest.raises(foveal.InvalidInput, match=r"--conf 0\.6"):
        other.stream("in", output="out", resume=True)


def test_a_finished_stream_that_is_still_held_leaves_the_folder_alone(detector, tmp_path):
    first = detector.stream("in/a.png", output="out", format="coco")
    first.finish()
    second = detector.stream("in", output="out", format="coco")
    with pytest.raises(foveal.IoError, match="another run"):
        detector.stream("in", output="out")
    del first
    assert second.finish()["images"] == 3
    assert len(json.loads((tmp_path / "out/detections.json").read_text())) == 3


def test_a_stream_that_cannot_write_changes_nothing(detector, tmp_path):
    before = snapshot(tmp_path)
    for keywords, message in [
        ({"output": "out", "format": "xml"}, '"xml" is not jsonl, coco'),
        ({"format": "yolo"}, "needs an output folder"),
        ({"draw": True}, "needs an output folder"),
        ({"resume": True}, "needs an output folder"),
    ]:
        with pytest.raises(foveal.InvalidInput, match=message):
            detector.stream("in", **keywords)
    with pytest.raises(foveal.InvalidInput, match="no input could be read"):
        detector.stream("ni", output="out").finish()
    detector.stream("in", output="out").close()
    assert snapshot(tmp_path) == before


@needs_ffmpeg
def test_a_video_is_drawn_after_an_interruption(detector, tmp_path):
    clip(tmp_path / "v.mkv", 5)
    with detector.stream("v.mkv", output="out", draw=True) as stream:
        assert [next(stream).frame for _ in range(2)] == [0, 1]
    assert sorted(files_in(tmp_path / "out")) == ["detections.jsonl.partial"]
    detector.stream("v.mkv", output="out", draw=True, resume=True).finish()
    lines = parse((tmp_path / "out/detections.jsonl").read_text())
    assert [line["frame"] for line in lines] == list(range(5))
    assert detector.stream("out/v.mp4").finish()["frames"] == 5


def test_an_embedder_writes_the_commands_array(cli, detector, tmp_path):
    mirror_model(tmp_path / "m.onnx")
    assert cli("embed", "m.onnx", "in", "-o", "theirs.npy", "--device=cpu").returncode == 0
    embedder = foveal.Embedder("m.onnx", device="cpu")
    assert embedder.stream("in", output="ours.npy").finish()["images"] == 3
    for end in ("", ".jsonl"):
        ours, theirs = (tmp_path / f"{name}.npy{end}" for name in ("ours", "theirs"))
        assert ours.read_bytes() == theirs.read_bytes()
    assert embedder.stream("in", output="theirs.npy", resume=True).finish()["resumed"] == 3
    with pytest.raises(foveal.InvalidInput, match=r"name of a \.npy file"):
        embedder.stream("in", output="folder")
    with pytest.raises(foveal.InvalidInput, match="drawing needs scores"):
        embedder.stream("in", output="new.npy", draw=True)


def test_draw_takes_any_layout_and_leaves_the_image_alone(detector):
    rgb = np.random.default_rng(0).integers(128, 256, (90, 120, 3), np.uint8)
    found, before = detector(rgb), rgb.copy()
    drawn = foveal.draw(rgb, found)
    assert len(found) == 3
    assert 0.01 < (drawn != rgb).any(axis=2).mean() < 0.6
    np.testing.assert_array_equal(rgb, before)
    np.testing.assert_array_equal(foveal.draw(rgb, found[:0]), rgb)
    bgr = rgb[..., ::-1].copy()
    np.testing.assert_array_equal(foveal.draw(bgr, found, channel_order="bgr"), drawn[..., ::-1])
    np.testing.assert_array_equal(foveal.draw(np.dstack([rgb, rgb[..., 0]]), found), drawn)
    np.testing.assert_array_equal(foveal.draw(rgb[::-1].copy()[::-1], found), drawn)
    grey = rgb[..., 0].copy()
    want = foveal.draw(np.dstack([grey] * 3), found)
    np.testing.assert_array_equal(foveal.draw(grey, found), want)
    with pytest.raises(foveal.InvalidInput, match="expected one"):
        foveal.draw([rgb, rgb], found)


def test_faces_are_written_and_drawn_as_by_the_command(cli, corpus, tmp_path):
    pack, photo = tmp_path / "pack.toml", corpus / "images/faces/two_people.jpg"
    model = json.dumps(str(corpus / "models/face/yunet_n_dynamic.onnx"))
    pack.write_text(f"[detection]\nmodel = {model}")
    printed = cli("faces", pack, photo, "-o", tmp_path / "theirs", "--draw", "--device=cpu").stdout
    faces = foveal.FacePipeline(pack, device="cpu")
    (item,) = faces.stream(photo, output=tmp_path / "ours", draw=True, keep_images=True)
    assert len(item.result) == 2
    assert item.to_json() + "\n" == printed
    np.testing.assert_array_equal(item.draw(), foveal.draw(photo, faces.predict(photo)))
    name = photo.name
    assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()
    again = faces.stream(photo, output=tmp_path / "theirs", draw=True, resume=True)
    assert again.finish()["resumed"] == 1
    with pytest.raises(foveal.InvalidInput, match="format yolo needs classes"):
        faces.stream(photo, output=tmp_path / "yolo", format="yolo")


def test_ctrl_c_in_finish_leaves_a_run_to_resume(detector, tmp_path):
    inputs = ["in/a.png"] * 20000
    stream = detector.stream(inputs, output="out")
    next(stream)
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            stream.finish()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    assert detector.stream("in/a.png", output="out", resume=True).finish()["resumed"] == 1
