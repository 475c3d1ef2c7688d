"""Deformable attention and shifted windows as their libraries export them, by both exporters."""

import pytest
from agreement import assert_agrees, reference
from layers import plan_of

import foveal

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
synthetic = pytest.importorskip("synthetic")
tiny = pytest.importorskip("tiny_transformers")

IMAGES = synthetic.random_images((3, 3, 40, 24))
WIDTH, HEADS, QUERIES = 32, 2, 5
LEVELS = [(10, 6), (5, 3)]


class Decoder(torch.nn.Module):
    """One deformable attention, with all its inputs made from the image."""

    def __init__(self, attention, call, box_size):
        super().__init__()
        self.levels = torch.nn.ModuleList(torch.nn.Conv2d(3, WIDTH, size, size) for size in (4, 8))
        self.boxes = torch.nn.Linear(WIDTH, box_size)
        self.attention, self.call = attention, call

    def forward(self, images):
        memory = torch.cat([level(images).flatten(2).transpose(1, 2) for level in self.levels], 1)
        queries = memory[:, :QUERIES].tanh()
        return self.call(self.attention, queries, self.boxes(queries).sigmoid()[:, :, None], memory)


def as_transformers(attention, queries, boxes, memory):
    sizes = {"spatial_shapes": torch.tensor(LEVELS), "spatial_shapes_list": LEVELS}
    return attention(queries, encoder_hidden_states=memory, reference_points=boxes, **sizes)[0]


def deformable_detr():
    from transformers.models.deformable_detr import modeling_deformable_detr as library

    config = transformers.DeformableDetrConfig(d_model=WIDTH, num_feature_levels=2)
    attention = library.DeformableDetrMultiscaleDeformableAttention(config, HEADS, 4)
    return Decoder(attention, as_transformers, 2)


def rt_detr_v2():
    from transformers.models.rt_detr_v2 import modeling_rt_detr_v2 as library

    sizes = {"d_model": WIDTH, "decoder_attention_heads": HEADS, "decoder_n_levels": 2}
    attention = library.RTDetrV2MultiscaleDeformableAttention(transformers.RTDetrV2Config(**sizes))
    return Decoder(attention, as_transformers, 4)


def d_fine():
    from transformers.models.d_fine import modeling_d_fine as library

    sizes = {"d_model": WIDTH, "decoder_attention_heads": HEADS, "num_feature_levels": 2}
    config = transformers.DFineConfig(decoder_n_points=[3, 6], **sizes)
    return Decoder(library.DFineMultiscaleDeformableAttention(config), as_transformers, 4)


def ultralytics_rt_detr():
    modules = pytest.importorskip("ultralytics.nn.modules")
    return Decoder(modules.MSDeformAttn(WIDTH, 2, HEADS), lambda f, *args: f(*args, LEVELS), 4)


def padded_swin():
    sizes = {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 3}
    return tiny.transformers_model("SwinModel", ("last_hidden_state",), "eager", **sizes)


DEFORMABLE = [deformable_detr, rt_detr_v2, d_fine, ultralytics_rt_detr]


@pytest.fixture(
    scope="module",
    params=[(define, dynamo) for define in [*DEFORMABLE, padded_swin] for dynamo in (False, True)],
    ids=lambda case: f"{case[0].__name__}{'-dynamo' * case[1]}",
)
def export(request, tmp_path_factory):
    define, dynamo = request.param
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    model = synthetic.randomize(define(), IMAGES)
    with pytest.MonkeyPatch.context() as patch:
        # The library's check of its sizes has no ONNX form.
        patch.setenv("TRANSFORMERS_DISABLE_TORCH_CHECK", "1")
        return define, synthetic.export_onnx(model, IMAGES[:2], path, dynamo=dynamo)


def test_no_copy_is_left(cli, export):
    define, path = export
    steps = [step["ops"] for step in plan_of(cli, path, "--batch", "3")["steps"]]
    assert not {"Reshape", "Concat", "Pad", "Gather", "Softmax", "GridSample"} & set(steps), steps
    assert sum(ops.endswith("+DeformableAttention") for ops in steps) == (define in DEFORMABLE)


@pytest.mark.emulated
def test_the_result_stays(cuda, export):
    feeds = {"images": IMAGES.numpy()}
    engine = foveal.Engine(export[1], device=cuda, effort="quick", strict=True)
    assert_agrees(engine.run(feeds), reference(export[1], feeds), "fp16")
