"""What the commands that open a model may print, replace and leave behind."""

import os
import resource
import subprocess
import sys
import unicodedata

import numpy as np
import onnx
import pytest
from test_add_nms import head_model
from toys import assert_one_line, classifier, noise, write_model

import foveal

CPU = ["--device", "cpu"]
HOSTILE = "a\x1b[31m\tb\n\x9bc"


def controls_in(text):
    return {letter for letter in text if unicodedata.category(letter) == "Cc"} - {"\n"}


def test_names_reach_the_terminal_as_text(cli, tmp_path):
    path = write_model(
        tmp_path, "(float[2] x) => (float[2] y) { y = Mul(x, k) }", k=np.float32(1e6)
    )
    model = onnx.load(path)
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = HOSTILE + "x"
    graph.output[0].name = graph.node[0].output[0] = HOSTILE + "y"
    model.metadata_props.add(key=HOSTILE, value=HOSTILE)
    path, array = tmp_path / f"{HOSTILE}.onnx", tmp_path / f"{HOSTILE}.npy"
    onnx.save(model, path)
    np.save(array, noise(2))
    for arguments in (
        ["run", path, array, *CPU],
        ["run", path, array, "-o", tmp_path / HOSTILE, *CPU],
        ["verify", path, array, *CPU],
        ["inspect", path, *CPU],
        ["inspect", path, "--json", *CPU],
        ["build", path, "-o", tmp_path / f"{HOSTILE}.foveal", *CPU],
        ["add-nms", head_model(tmp_path), "--recipe=yolov5", "-o", tmp_path / f"{HOSTILE}.nms"],
        ["inspect", tmp_path / f"{HOSTILE}.missing"],
    ):
        result = cli(*arguments)
        assert result.returncode == (2 if "missing" in str(arguments[1]) else 0), result.stderr
        columns = result.stdout.split("\t", 3) if arguments[0] == "run" else [result.stdout]
        assert controls_in("".join(columns) + result.stderr) == set(), arguments
        assert "b\n" not in result.stdout + result.stderr


def writers(folder):
    return {
        "build": ["build", classifier(folder), *CPU, "-o"],
        "bench": ["bench", classifier(folder), *CPU, "--duration=0", "--warmUp=0", "--saveEngine"],
        "add-nms": ["add-nms", head_model(folder), "--recipe=yolov5", "-o"],
    }


@pytest.mark.parametrize("command", ["build", "bench", "add-nms"])
def test_a_command_replaces_only_what_it_could_have_written(cli, tmp_path, command):
    commands = writers(tmp_path)
    (tmp_path / "notes").write_text("mine")
    another = commands["build" if command == "add-nms" else "add-nms"]
    assert cli(*another, tmp_path / "o").returncode == 0
    for file in (classifier(tmp_path, name="other.onnx"), tmp_path / "notes", tmp_path / "o"):
        before = file.read_bytes()
        assert_one_line(cli(*commands[command], file), file, "will not replace")
        assert file.read_bytes() == before
    os.mkfifo(tmp_path / "pipe")
    assert_one_line(cli(*commands[command], tmp_path / "pipe"), "will not replace")
    (tmp_path / "own").touch()
    for _ in range(2):
        assert cli(*commands[command], tmp_path / "own").returncode == 0


def test_run_replaces_its_own_arrays_and_keeps_others(cli, tmp_path):
    np.save(tmp_path / "x.npy", noise(1, 3, 8, 8))
    arguments = ["run", classifier(tmp_path), "x.npy", "-o", ".", *CPU]
    for aside in ("y.npy.earlier", "y.npy.earlier-2"):
        np.save(tmp_path / "y.npy", noise(1, 5))
        assert aside in cli(*arguments, cwd=tmp_path).stderr
        assert (np.load(tmp_path / aside) == noise(1, 5)).all()
    assert cli(*arguments, cwd=tmp_path).stderr == ""
    assert len(list(tmp_path.glob("y.*"))) == 3


def test_saving_replaces_only_an_engine_file(tmp_path):
    engine = foveal.Engine(classifier(tmp_path), device="cpu")
    with pytest.raises(foveal.InvalidInput, match="will not replace"):
        engine.save(classifier(tmp_path, name="other.onnx"))
    onnx.checker.check_model(tmp_path / "other.onnx")


@pytest.mark.parametrize("command", ["build", "add-nms"])
def test_a_file_size_limit_is_an_error_that_leaves_nothing(cli, tmp_path, command):
    arguments = writers(tmp_path)[command]
    before = set(tmp_path.iterdir())
    result = cli(
        *arguments,
        tmp_path / "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert_one_line(result, "File too large")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "flag",
    ["--precision=fp16", "--effort=thorough", "--strict", "--keep-fp32=c", "--workspace=1M"]
    + ["--memory-limit=1G", "--no-memory-pool", "--frozen", "--disable=cudnn", "--cache-dir=c"],
)
def test_an_option_for_a_gpu_says_so_on_the_cpu(cli, tmp_path, flag):
    np.save(tmp_path / "x.npy", noise(1, 3, 8, 8))
    model = classifier(tmp_path)
    result = cli("run", model, "x.npy", flag, *CPU, cwd=tmp_path)
    assert result.returncode == 0
    assert flag.partition("=")[0] in result.stderr and "no effect on the CPU" in result.stderr
    # What an engine file carries is not the user's doing.
    assert cli("build", model, "-o", "m.foveal", flag, *CPU, cwd=tmp_path).returncode == 0
    assert cli("run", "m.foveal", "x.npy", *CPU, cwd=tmp_path).stderr == ""


def test_other_options_without_effect_say_so(cli, tmp_path):
    np.save(tmp_path / "x.npy", noise(2, 3, 8, 8))
    model = classifier(tmp_path, batch=2)
    for arguments in (["x.npy", "--max-batch=8"], ["x.npy", "--seed=1"], ["--recipe=yolov8"]):
        said = cli("verify", model, *arguments, *CPU, cwd=tmp_path).stderr
        assert arguments[-1].partition("=")[0] in said and "no effect" in said


@pytest.mark.parametrize("fed", [False, True], ids=["constant", "fed"])
def test_a_tensor_past_the_limit_is_refused_before_it_is_made(tmp_path, fed):
    sizes = {"s": np.array([2**34 + 1])}
    text = f"""(float[1] x {", int64[1] s" * fed}) => (float[1] y) {{
        e = Expand(x, s) y = ReduceMax(e) }}"""
    engine = foveal.Engine(write_model(tmp_path, text, **({} if fed else sizes)), device="cpu")
    with pytest.raises(foveal.InvalidInput, match=r"Expand.*past the limit of 64 GiB"):
        engine.run({"x": noise(1)} | (sizes if fed else {}))


FORK = """
import os, signal, sys, numpy, foveal
engine = foveal.Engine(sys.argv[1], device="cpu")
feeds = {"x": numpy.ones((1, 3, 8, 8), "f")}
want = engine.run(feeds)["y"]
if os.fork() == 0:
    signal.alarm(20)
    assert (engine.run(feeds)["y"] == want).all()
    if sys.argv[2] == "drops":
        del engine
        assert (foveal.Engine(sys.argv[1], device="cpu").run(feeds)["y"] == want).all()
else:
    sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize("child", ["drops", "keeps"])
def test_a_forked_child_ends(tmp_path, child):
    subprocess.run([sys.executable, "-c", FORK, classifier(tmp_path), child], check=True)
