"""Tuning checks each candidate against a plain kernel, and gives a time only to those that agree.
Its log therefore vouches for all of them."""

import re

import numpy as np


def try_candidates(cli, path, feeds, device, *flags):
    """Tunes and runs a model. Returns its output `y`, and the names of foveal's own candidates that
    were timed, each of which was right."""
    folder = path.parent
    for name, values in feeds.items():
        np.save(folder / f"{name}.npy", values)
    inputs = [f"{name}={folder / name}.npy" for name in feeds]
    places = ["--cache-dir", folder / "cache", "-o", folder]
    result = cli(
        "run", path, *inputs, "--device", device, "--strict", *places, *flags,
        env={"FOVEAL_LOG": "debug"},
    )  # fmt: skip
    assert result.returncode == 0 and "foveal: warning" not in result.stderr, result.stderr

    timed = re.findall(r": ([^:]+): [\d.]+ us$", result.stderr, re.MULTILINE)
    offered = re.findall(r"trying (\d+) kernels", result.stderr)
    assert len(timed) == sum(map(int, offered)), result.stderr
    return np.load(folder / "y.npy"), [name for name in timed if "cudnn" not in name]
