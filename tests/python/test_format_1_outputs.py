"""Outputs of foveal 0.3.0. The constants are the bytes that it wrote for these models and photos,
in a project that has moved since."""

import os

import numpy as np
import pytest
from people import mirror_model
from streaming import detect, files_in, found, paint, parse

__all__ = ["detect"]

SETTINGS = """model cbf0cb514e1ac548ebf53a613077cfa1
--precision unset
--recipe \n--conf unset
--iou unset
--max-det unset
--labels 6a072f009fcbbc9c22bf809dba20a801
--format yolo
--draw off
working folder /tmp/foveal-0.3/p
"""
RECORD = [
    "764167698425641345 23 labels/a.txt\0",
    "45115261033239775 36 labels/b.txt\0",
    "6948937355588015391 27 labels/c.txt\0",
]
LABELS = {
    "labels/a.txt": "0 0.25 0.625 0.375 0.5\n",
    "labels/b.txt": "1 0.734375 0.578125 0.40625 0.21875\n",
    "labels/c.txt": "2 0.75 0.84375 0.25 0.1875\n",
}
HEADS = [f'{{"source":"in/{stem}.png","width":64,"height":64,' for stem in "abc"]
DETECTIONS = [
    '"detections":[{"box":[4.00,24.00,28.00,56.00],"score":0.78431,"class":0,"label":"red"}]}\n',
    '"detections":[{"box":[34.00,30.00,60.00,44.00],"score":0.78431,"class":1,"label":"green"}]}\n',
    '"detections":[{"box":[40.00,48.00,56.00,60.00],"score":0.78431,"class":2,"label":"blue"}]}\n',
]
LINES = [head + rest for head, rest in zip(HEADS, DETECTIONS, strict=True)]
WHOLE = {
    name: text.encode() for name, text in {**LABELS, "detections.jsonl": "".join(LINES)}.items()
}

EMBED_SETTINGS = """model 30819b26ecaf80a31d41c94bc33a6719
--precision unset
--recipe \n--boxes \n--draw off
"""
EMBED_LINES = [f'{head}"rows":[{i},{i + 1}],"bad":[]}}\n' for i, head in enumerate(HEADS)]
GROWING = (
    b"\x93NUMPY\x01\x00v\x00"
    + b"{'descr': '<f4', 'fortran_order': False, 'shape': (0, 6), }".ljust(117)
    + b"\n"
    + bytes.fromhex("95ca9c3e" * 2 + "8333f4be" * 2 + "5b75d8be" * 2)
    + bytes.fromhex("bdd1f3be" * 2 + "eebba83e" * 2 + "a1bbcfbe" * 2)
)
FLAGS = ["in", "-o", "out", "--format", "yolo"]


@pytest.fixture(autouse=True)
def photos(tmp_path):
    for name, colour in {"a": (200, 0, 0), "b": (0, 200, 0), "c": (0, 0, 200)}.items():
        paint(tmp_path / f"in/{name}.png", colour)


def old_folder(tmp_path, count=3):
    out = tmp_path / "out"
    (out / "labels").mkdir(parents=True)
    (out / ".foveal-detections").write_text(SETTINGS)
    (out / ".foveal-files").write_text("".join(RECORD[:count]))
    for name in list(LABELS)[:count]:
        (out / name).write_text(LABELS[name])
    lines = out / ("detections.jsonl" if count == 3 else "detections.jsonl.partial")
    lines.write_text("".join(LINES[:count]))
    return out


def test_the_same_run_again_changes_no_result_and_then_owns_them(detect, tmp_path):
    out = old_folder(tmp_path)
    assert detect(*FLAGS, "--resume").stdout == ""
    detect("in", "-o", "out")
    assert files_in(out) == WHOLE
    detect(*FLAGS)
    assert files_in(out) == WHOLE
    detect(*FLAGS, "--conf", 0.9)
    assert set(files_in(out)) == set(WHOLE)


def test_a_file_that_differs_is_moved_aside(detect, tmp_path):
    out = old_folder(tmp_path)
    corrected = b"2" + WHOLE["labels/a.txt"][1:]
    (out / "labels/a.txt").write_bytes(corrected)
    (out / "detections.json").write_text("[1]")
    assert "moved aside" in detect(*FLAGS, "-q").stderr
    aside = {"labels/a.txt.earlier": corrected, "detections.json.earlier": b"[1]"}
    assert files_in(out) == WHOLE | aside


def test_a_run_with_other_settings_loses_nothing_and_leaves_nothing_stale(detect, tmp_path):
    out = old_folder(tmp_path)
    (tmp_path / "in/b.png").unlink()
    lines = detect("in", "-o", "out", "--conf", 0.9).stdout.encode()
    aside = {f"{name}.earlier": content for name, content in WHOLE.items()}
    assert files_in(out) == aside | {"detections.jsonl": lines}


def test_an_interrupted_run_resumes(detect, tmp_path):
    out = old_folder(tmp_path, 2)
    assert "resume it (--resume)" in detect(*FLAGS, status=2).stderr
    assert '"--conf unset"' in detect(*FLAGS, "--resume", "--conf", 0.9, status=2).stderr
    for added in (("--classes", 1), ("--imgsz", 64), ("--stride", 2)):
        assert f'has "{added[0]} ' in detect(*FLAGS, "--resume", *added, status=2).stderr
    assert detect(*FLAGS, "--resume").stdout == LINES[2]
    assert files_in(out) == WHOLE


def test_an_input_that_is_newer_than_its_line_is_done_again(detect, tmp_path):
    out = old_folder(tmp_path, 2)
    os.utime(out / "detections.jsonl.partial", (1, 1))
    paint(tmp_path / "in/a.png", "blue")
    assert found(detect(*FLAGS, "--resume"))[0] == ("in/a.png", ["blue"])
    assert len(parse((out / "detections.jsonl").read_text())) == 3
    assert (out / "detections.jsonl.partial.earlier").read_text().startswith("".join(LINES[:2]))


def test_an_option_that_it_did_not_note_starts_again(detect, tmp_path):
    out = old_folder(tmp_path, 2)
    assert detect(*FLAGS, "--resume", "--disable", "all").stdout == "".join(LINES)
    aside = {"detections.jsonl.partial.earlier": "".join(LINES[:2]).encode()}
    assert files_in(out) == WHOLE | aside


def test_vectors(cli, tmp_path):
    def embed(output, *flags):
        result = cli("embed", "e.onnx", "in", "-o", output, "--device=cpu", *flags, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    mirror_model(tmp_path / "e.onnx", 2, 1)
    partial = tmp_path / "w.npy.partial"
    partial.mkdir()
    (partial / ".foveal-embeddings").write_text(f"{EMBED_SETTINGS}working folder {tmp_path}\n")
    (partial / ".foveal-vectors").write_bytes(GROWING)
    (partial / "embeddings.jsonl.partial").write_text("".join(EMBED_LINES[:2]))
    assert embed("w.npy", "--resume") == EMBED_LINES[2]
    assert not partial.exists()

    finished = GROWING.replace(b"(0, 6)", b"(2, 6)")
    (tmp_path / "v.npy").write_bytes(finished)
    (tmp_path / "v.npy.jsonl").write_text("".join(EMBED_LINES[:2]))
    embed("v.npy")
    assert (tmp_path / "v.npy.earlier").read_bytes() == finished
    assert (tmp_path / "v.npy.jsonl.earlier").read_text() == "".join(EMBED_LINES[:2])
    np.testing.assert_allclose(np.load(tmp_path / "w.npy"), np.load(tmp_path / "v.npy"), atol=1e-6)
