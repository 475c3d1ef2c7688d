"""Real exports of tiny transformers, by both of PyTorch's exporters."""

import pytest
from agreement import assert_agrees, reference
from layers import plan_of

import foveal

torch = pytest.importorskip("torch")
synthetic = pytest.importorskip("synthetic")
tiny = pytest.importorskip("tiny_transformers")

EXPORTERS = {"opset 14": {"opset": 14}, "opset 17": {"opset": 17}, "dynamo": {"dynamo": True}}
IMAGES = synthetic.random_images((3, 3, tiny.SIZE, tiny.SIZE))


@pytest.fixture(scope="module", params=[(m, e) for m in tiny.MODELS for e in EXPORTERS], ids=str)
def export(request, tmp_path_factory):
    name, exporter = request.param
    define, library, attentions = tiny.MODELS[name]
    pytest.importorskip(library)
    # The fast path is one operator, which has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    model = synthetic.randomize(define(), IMAGES)
    path = tmp_path_factory.mktemp("export") / f"{name}.onnx"
    return synthetic.export_onnx(model, IMAGES[:2], path, **EXPORTERS[exporter]), attentions


def test_each_attention_is_fused(cli, export):
    path, attentions = export
    steps = plan_of(cli, path, "--batch", "3")["steps"]
    assert len({step["name"] for step in steps if step["ops"] == "Attention"}) == attentions
    ops = {op for step in steps for op in step["ops"].split("+")}
    assert not ops & {"Softmax", "Erf", "Sqrt", "IsNaN"}


@pytest.mark.emulated
def test_the_result_stays(cuda, export):
    feeds = {"images": IMAGES.numpy()}
    engine = foveal.Engine(export[0], device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(export[0], feeds), "fp16")
