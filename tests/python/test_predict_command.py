"""`foveal predict` runs a model as its recipe's task says."""

import numpy as np
import pytest
from people import mirror_model
from streaming import detect, files_in, paint, parse

import foveal

__all__ = ["detect"]


@pytest.fixture
def predict(cli, tmp_path):
    paint(tmp_path / "a.png", "green", (200, 200))
    return lambda *args: cli("predict", *args, "--device=cpu", cwd=tmp_path)


def test_a_detector_gives_what_detect_gives_and_resumes_it(predict, detect, tmp_path):
    want = detect("a.png", "-o", "want", "--format=tsv", "--draw").stdout
    flags = ["--format=tsv", "--draw"]
    assert predict(detect.model, "a.png", "-o", "out", *flags).stdout == want
    assert files_in(tmp_path / "out") == files_in(tmp_path / "want")
    again = predict(detect.model, "a.png", "-o", "want", *flags, "--resume")
    assert (again.returncode, again.stdout) == (0, "")


def test_an_embedder_gives_its_vector(predict, tmp_path):
    mirror_model(tmp_path / "m.onnx")
    (row,) = parse(predict("m.onnx", "a.png", "--recipe=boxmot").stdout)[0]["embeddings"]
    want = foveal.Embedder(tmp_path / "m.onnx", device="cpu")(tmp_path / "a.png")
    assert row["valid"] is True
    np.testing.assert_allclose(row["vector"], want.vectors[0], atol=1e-6)
