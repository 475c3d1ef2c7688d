"""`foveal predict` runs a model as its recipe's task says."""

import numpy as np
import pytest
from people import mirror_model
from streaming import COLOURS, detect, files_in, paint, parse
from toys import assert_one_line, write_model

import foveal

__all__ = ["detect"]

CLASSIFY = 'task = "classify"\nlabels = ["red", "green", "blue"]\n'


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


def test_a_classifier_has_classes_and_no_boxes(predict, tmp_path):
    text = """(float[N,3,8,8] x) => (float[N,3] y) {
        p = GlobalAveragePool(x)
        f = Flatten(p)
        y = Softmax(f)
    }"""
    (tmp_path / "r.toml").write_text(CLASSIFY)
    model = [write_model(tmp_path, text), "a.png", "--recipe=r.toml"]
    result = predict(*model, "-o", "out", "--draw")
    assert result.returncode == 0, result.stderr
    classes = parse(result.stdout)[0]["classes"]
    assert [list(entry) for entry in classes] == [["class", "label", "score"]] * 3
    assert (classes[0]["class"], classes[0]["label"]) == (1, "green")
    assert {entry["label"] for entry in classes} == set(COLOURS)
    assert sum(entry["score"] for entry in classes) == pytest.approx(1, abs=1e-4)
    assert (tmp_path / "out/classes.jsonl").read_text() == result.stdout
    drawn = (foveal.read_image(tmp_path / "out/a.png") != (0, 255, 0)).any(axis=2)
    assert drawn[[8, 26, 44], 4].all()
    assert not drawn[60:].any()
    for form in ("coco", "tsv"):
        refused = predict(*model, "-o", "none", "--format", form)
        assert_one_line(refused, f"format {form} needs boxes")
    assert not (tmp_path / "none").exists()


def test_an_embedder_gives_its_vector(predict, tmp_path):
    mirror_model(tmp_path / "m.onnx")
    (row,) = parse(predict("m.onnx", "a.png", "--recipe=boxmot").stdout)[0]["embeddings"]
    want = foveal.Embedder(tmp_path / "m.onnx", device="cpu")(tmp_path / "a.png")
    assert row["valid"] is True
    np.testing.assert_allclose(row["vector"], want.vectors[0], atol=1e-6)
