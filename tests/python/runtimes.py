"""Runs a model on the CPU with each ONNX Runtime that foveal may find."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest


@pytest.fixture(scope="session", params=["bundled", "newest"])
def run_on_cpu(request, cli, tmp_path_factory):
    """Takes a model and its feeds, and returns its outputs in order."""
    env = {"FOVEAL_LIBRARY_PATH": Path(onnxruntime.__file__).parent / "capi"}
    if request.param == "bundled":
        # foveal looks for Python environments near its library, so a copy elsewhere finds none.
        folder = tmp_path_factory.mktemp("runtime") / "lib"
        folder.mkdir()
        library = next(cli.path.parents[1].glob("lib*/libfoveal.so.0"))
        shutil.copy(library, folder)
        (folder / "foveal").symlink_to(library.parent / "foveal")
        env = dict.fromkeys(["FOVEAL_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"])
        env["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {folder / library.name}"
    version = "1.20.1" if request.param == "bundled" else onnxruntime.__version__
    assert version in cli("doctor", env=env).stdout

    def run(model, feeds):
        folder = tmp_path_factory.mktemp("run")
        for name, array in feeds.items():
            np.save(folder / f"{name}.npy", array)
        inputs = [f"{name}={name}.npy" for name in feeds]
        result = cli("run", model, *inputs, "-o", "out", "--device", "cpu", env=env, cwd=folder)
        assert result.returncode == 0, result.stderr
        return [np.load(folder / line.split("\t")[3]) for line in result.stdout.splitlines()]

    return run
