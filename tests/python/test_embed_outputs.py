"""What `foveal embed` does to an earlier OUT.npy, and how it resumes."""

import signal

import numpy as np
import pytest
from people import mirror_model
from streaming import paint, parse, snapshot, stop_after

NAMES = ["in/a.png", "in/b.png", "in/c.png"]


@pytest.fixture
def embed(cli, tmp_path):
    mirror_model(tmp_path / "m.onnx")
    for i, name in enumerate(NAMES):
        paint(tmp_path / name, (80 * i, 50, 200))

    def run(*args, output="v.npy", status=0, **options):
        result = cli(
            "embed", "m.onnx", *args, "-o", output, "--device=cpu", cwd=tmp_path, **options
        )
        assert result.returncode == status, result.stderr
        return result

    def stop(names, *args):
        command = [cli.path, "embed", "m.onnx", "-", "-o", "v.npy", "--device=cpu", *args]
        stop_after(command, tmp_path, names, signal.SIGKILL)

    run.stop_after = stop
    return run


def pair(folder, name="v.npy", suffix=""):
    return [(folder / f"{name}{end}{suffix}").read_bytes() for end in ("", ".jsonl")]


def test_a_second_run_replaces_its_own_results_and_a_typo_nothing(embed, tmp_path):
    (tmp_path / "v.npy").touch()
    embed("in")
    embed(NAMES[0])
    assert len(np.load(tmp_path / "v.npy")) == 1
    assert sorted(file.name for file in tmp_path.glob("v.*")) == ["v.npy", "v.npy.jsonl"]
    before = snapshot(tmp_path)
    embed("ni", status=2)
    embed("ni", output="new/w.npy", status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["v.npy", "v.npy.jsonl"])
@pytest.mark.parametrize("edited", [False, True], ids=["own", "edited"])
def test_a_users_file_is_refused(embed, tmp_path, name, edited):
    content = b"mine"
    if edited:
        embed("in")
        content = (tmp_path / name).read_bytes()[:-1] + b"!"
    (tmp_path / name).write_bytes(content)
    before = snapshot(tmp_path)
    for flags in ([], ["--resume"]):
        assert f"{name}: foveal did not write" in embed("in", *flags, status=2).stderr
    assert snapshot(tmp_path) == before


def test_vectors_that_cannot_be_made_again_are_moved_aside(embed, tmp_path):
    embed("-", stdin=(tmp_path / NAMES[0]).read_bytes().decode(errors="surrogateescape"))
    piped = pair(tmp_path)
    embed(*NAMES)
    whole = pair(tmp_path)
    (tmp_path / NAMES[1]).unlink()
    embed(*NAMES, status=1)
    assert pair(tmp_path, suffix=".earlier") == piped
    assert pair(tmp_path, suffix=".earlier-2") == whole


def test_resume_after_a_finished_run_does_only_what_is_new(embed, tmp_path):
    embed("in")
    before = snapshot(tmp_path)
    assert embed("in", "--resume").stdout == ""
    assert snapshot(tmp_path) == before
    paint(tmp_path / "in/d.png", "green")
    assert [line["rows"] for line in parse(embed("in", "--resume").stdout)] == [[3, 4]]
    embed("in", output="whole.npy")
    assert pair(tmp_path) == pair(tmp_path, "whole.npy")


def test_rows_follow_their_lines_when_an_input_changes(embed, tmp_path):
    (tmp_path / "boxes.csv").write_text(
        "source,x1,y1,x2,y2\n" + "".join(f"{n},1,1,30,30\n{n},90,90,99,99\n" for n in NAMES)
    )
    boxes = ["--boxes", "boxes.csv"]
    embed.stop_after(NAMES[:2], *boxes)
    assert "resume it (--resume)" in embed("in", *boxes, status=2).stderr
    paint(tmp_path / NAMES[0], "green")
    printed = embed("in", *boxes, "--resume").stdout.splitlines()
    whole = embed("in", *boxes, output="whole.npy").stdout.splitlines()
    assert pair(tmp_path) == pair(tmp_path, "whole.npy")
    assert printed == [whole[0], whole[2]]
    assert not (tmp_path / "v.npy.partial").exists()


def test_boxes_from_a_pipe_go_by_content(embed):
    flags = [NAMES[0], "--boxes", "-", "--resume"]
    embed(*flags, stdin="1 1 30 30\n")
    assert embed(*flags, stdin="1 1 30 30\n").stdout == ""
    assert "--boxes" in embed(*flags, stdin="1 1 40 40\n", status=2).stderr


def test_an_abandoned_run_does_not_vouch_for_the_finished_one(embed, tmp_path):
    embed("in")
    mirror_model(tmp_path / "m.onnx", width=4)
    embed.stop_after(NAMES)
    (tmp_path / "v.npy.partial/embeddings.jsonl.partial").unlink()
    embed("in", "--resume")
    assert np.load(tmp_path / "v.npy").shape == (3, 192)
