"""`--format mot`: a file of detections for each video."""

import numpy as np
import pytest
from people import mirror_model
from streaming import BOXES, clip, detect, files_in, needs_ffmpeg, paint

import foveal

__all__ = ["detect"]
pytestmark = needs_ffmpeg


def rows(*colours):
    return "".join(
        f"{frame},-1,{x1}.00,{y1}.00,{x2 - x1}.00,{y2 - y1}.00,1.00000,-1,-1,-1\n"
        for frame, (x1, y1, x2, y2) in enumerate((BOXES[colour] for colour in colours), 1)
    ).encode()


def test_each_video_gets_a_file_that_embed_reads(cli, detect, tmp_path):
    clip(tmp_path / "in/a.mkv", 4)
    clip(tmp_path / "in/sub/b.mkv", 2, start=2)
    paint(tmp_path / "in/c.png", "green")
    lines = detect("in", "-o", "out", "--format=mot", "--draw").stdout
    want = {"a.txt": rows(0, 1, 2, 0), "c.txt": rows(1), "sub/b.txt": rows(2, 0)}
    assert files_in(tmp_path / "out/mot") == want
    assert (tmp_path / "out/a.mp4").is_file()

    (tmp_path / "lines.jsonl").write_text(lines)
    mirror_model(tmp_path / "m.onnx")
    for name, boxes in {"mot.npy": "out/mot/a.txt", "lines.npy": "lines.jsonl"}.items():
        flags = ["--boxes", boxes, "-o", name, "--device=cpu"]
        assert cli("embed", "m.onnx", "in/a.mkv", *flags, cwd=tmp_path).returncode == 0
    assert len(np.load(tmp_path / "mot.npy")) == 4
    assert (tmp_path / "mot.npy").read_bytes() == (tmp_path / "lines.npy").read_bytes()


def test_a_resumed_video_has_all_its_frames_once(detect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip(tmp_path / "a.mkv", 5)
    detector = foveal.Detector(detect.model, device="cpu")
    with detector.stream("a.mkv", output="out", format="mot") as stream:
        assert [next(stream).frame for _ in range(2)] == [0, 1]
    assert list(files_in(tmp_path / "out")) == ["detections.jsonl.partial"]
    assert detect("a.mkv", "-o", "out", "--format=mot", "--resume").stdout.count("\n") == 3
    assert files_in(tmp_path / "out/mot") == {"a.txt": rows(0, 1, 2, 0, 1)}


@pytest.mark.parametrize(("first", "second"), [("mot", "yolo"), ("yolo", "mot")])
def test_another_formats_text_files_stay(detect, tmp_path, first, second):
    clip(tmp_path / "a.mkv", 2)
    detect("a.mkv", "-o", "out", "--format", first)
    before = set(files_in(tmp_path / "out"))
    (tmp_path / "a.mkv").rename(tmp_path / "b.mkv")
    detect("b.mkv", "-o", "out", "--format", second)
    assert before < set(files_in(tmp_path / "out"))
