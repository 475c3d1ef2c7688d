"""The task "classify"."""

import numpy as np
import onnx
import onnxruntime
import pytest
from detector_models import Builder, head_model, white, write_recipe
from PIL import Image
from probes import IMAGENET, normalized

import foveal

LOGITS = np.float32([[0, 3, -1, 5, 2, 1, 4]])
SOFTMAX = np.exp(LOGITS[0]) / np.exp(LOGITS[0]).sum()
BEST = [3, 6, 1, 4, 5]


def classifier(model, device="cpu", recipe="imagenet", **options):
    return foveal.Predictor(model, recipe=recipe, device=device, effort="quick", **options)


@pytest.mark.emulated
@pytest.mark.parametrize("form", ["logits", "softmax", "map"])
def test_the_best_five_have_had_one_softmax(tmp_path, device, form):
    graph = Builder(("n", 3, 8, 8))
    scores = graph.gated(LOGITS[..., None, None] if form == "map" else LOGITS)
    model = graph.save(
        tmp_path / "m.onnx", {"y": graph.Softmax(scores) if form == "softmax" else scores}
    )
    recipe = write_recipe(tmp_path, "task = 'classify'")
    bright, dark = classifier(model, device, recipe, max_batch=2)([white(), white() * 0])
    assert (bright.classes.dtype, bright.classes.tolist()) == (np.int32, BEST)
    np.testing.assert_allclose(bright.scores, SOFTMAX[BEST], rtol=1e-5)
    np.testing.assert_allclose(dark.scores, 1 / 7, rtol=1e-5)


def test_an_opset_before_10(tmp_path):
    model = onnx.load(head_model(tmp_path / "m.onnx", LOGITS))
    model.opset_import[0].version = 9
    for node in model.graph.node:
        node.op_type = node.op_type.replace("ReduceMax", "ReduceMean")
    onnx.save(model, tmp_path / "m.onnx")
    assert classifier(tmp_path / "m.onnx")(white()).classes.tolist() == BEST


@pytest.mark.parametrize(
    ("logits", "scores"), [([0], [0.5]), ([0, np.log(3)], [0.75, 0.25])], ids=["one", "two"]
)
def test_fewer_than_five_classes(tmp_path, logits, scores):
    found = classifier(head_model(tmp_path / "m.onnx", np.float32([logits])))(white())
    np.testing.assert_allclose(found.scores, scores, rtol=1e-6)


def test_an_engine_file_carries_the_task_and_the_labels(tmp_path, cli):
    model = head_model(tmp_path / "m.onnx", LOGITS)
    recipe = write_recipe(tmp_path, "task = 'classify'\noutput.activation = 'sigmoid'")
    (tmp_path / "names.txt").write_text("\n".join("abcdefg"))
    flags = "--recipe", recipe, "--labels", tmp_path / "names.txt", "--device", "cpu"
    done = cli("build", model, "-o", tmp_path / "m.foveal", *flags)
    assert done.returncode == 0, done.stderr
    found = classifier(tmp_path / "m.foveal", recipe=None)(white())
    assert found.labels[found.classes[0]] == "d"
    np.testing.assert_allclose(found.scores, 1 / (1 + np.exp(-LOGITS[0, BEST])), rtol=1e-6)
    with pytest.raises(foveal.InvalidInput, match="task is classify; expected detect"):
        foveal.Detector(tmp_path / "m.foveal", device="cpu")
    with pytest.raises(foveal.InvalidInput, match="2 names, but the model has 7 classes"):
        classifier(model, labels=["a", "b"])


@pytest.mark.parametrize(
    ("head", "lines", "message"),
    [
        (np.ones((1, 7, 84), "f"), "", "a score for each class"),
        (np.int64([[3]]), "", "expected floats"),
        (LOGITS, "output.activation = 'none'", "5, which is no probability"),
    ],
)
def test_what_is_no_classifier_is_refused(tmp_path, head, lines, message):
    recipe = write_recipe(tmp_path, f"task = 'classify'\n{lines}")
    with pytest.raises(foveal.InvalidInput, match=message):
        classifier(head_model(tmp_path / "m.onnx", head), recipe=recipe)(white())


@pytest.mark.parametrize("activation", ["none", "sigmoid", "softmax"])
def test_a_nan_in_any_class_is_an_error(tmp_path, device, activation):
    recipe = write_recipe(tmp_path, f"task = 'classify'\noutput.activation = '{activation}'")
    for place in (0, 7, 19):
        head = np.linspace(0, 1, 20, dtype=np.float32)[None]
        head[0, place] = np.nan
        with pytest.raises(foveal.NumericError):
            classifier(head_model(tmp_path / "m.onnx", head), device, recipe)(white())


def test_a_trained_model_agrees_with_pillow_and_onnx_runtime(corpus, tmp_path):
    model = corpus / "models/classify/mobilenet_v2_qdq.onnx"
    photo = foveal.read_image(corpus / "images/coco/000000000285.jpg")
    pixels = np.asarray(Image.fromarray(photo).resize((224, 224), Image.BILINEAR)) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    feed = {session.get_inputs()[0].name: np.float32(pixels.transpose(2, 0, 1)[None])}
    logits = session.run(None, feed)[0][0]
    stretch = write_recipe(tmp_path, "task = 'classify'\ninput.fit = 'stretch'")
    found = classifier(model, recipe=stretch)(photo)
    assert found.classes[0] == logits.argmax() == 294  # ImageNet's brown bear.
    assert found.scores[0] == pytest.approx(np.exp(logits).max() / np.exp(logits).sum(), abs=0.02)


def test_the_usual_input_is_imagenets_centre_crop(corpus):
    model = corpus / "models/classify/mobilenet_v2_qdq.onnx"
    photo = foveal.read_image(corpus / "images/coco/000000000285.jpg")
    cut = Image.fromarray(photo).resize((256, 279), Image.BILINEAR).crop((16, 28, 240, 252))
    feed = {"input": np.ascontiguousarray(normalized(cut, **IMAGENET)[None], np.float32)}
    odds = np.exp(foveal.Engine(model, device="cpu").run(feed)["output"][0])
    assert classifier(model)(photo).scores[0] == pytest.approx(odds.max() / odds.sum(), rel=1e-4)
