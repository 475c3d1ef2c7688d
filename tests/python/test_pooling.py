"""Embedders whose model gives tokens, a feature map or several outputs."""

import numpy as np
import pytest
from detector_models import Builder, write_recipe
from probes import noise, write_json

import foveal

PIXELS = noise(8, 6)
MAP = PIXELS.transpose(2, 0, 1) / 255
PATCHES = MAP.reshape(3, -1).T
LEADING = np.float32([[[3, 0, 4], [9, 9, 0]]])


def outputs_of(graph):
    patches = graph.Transpose(graph.Reshape("images", np.int64([0, 3, -1])), perm=[0, 2, 1])
    batch = graph.Gather(graph.Shape("images"), np.int64([0]))
    leading = graph.Expand(LEADING, graph.Concat(batch, np.int64([2, 3]), axis=0))
    return {
        "map": graph.Relu("images"),
        "nhwc": graph.Transpose(graph.Relu("images"), perm=[0, 2, 3, 1]),
        "patches": patches,
        "tokens": graph.Relu(graph.Concat(leading, patches, axis=1)),
        "peak": graph.GlobalMaxPool("images"),
        "least": graph.ReduceMin("images", axes=[2, 3], keepdims=0),
        "scores": graph.Sigmoid(patches),
    }


def embed(folder, outputs, line="", device="cpu"):
    graph = Builder(("n", 3, 6, 8))
    made = outputs_of(graph)
    model = graph.save(folder / "m.onnx", {name: made[what] for name, what in outputs.items()})
    recipe = write_recipe(folder, f"{line}\n[input]\nfit = 'stretch'\nmean = 0\nstd = 1")
    embedder = foveal.Embedder(
        model, recipe=recipe, device=device, precision="fp32", effort="quick"
    )
    return embedder([PIXELS // 2, PIXELS]).vectors[1]


def assert_along(got, want):
    __tracebackhide__ = True
    np.testing.assert_allclose(got, want / np.linalg.norm(want), atol=1e-6)


@pytest.mark.parametrize(
    ("output", "line", "want"),
    [
        pytest.param("tokens", "", LEADING[0, 0], marks=pytest.mark.emulated),
        pytest.param("tokens", "pooling = 'mean'", PATCHES.mean(0), marks=pytest.mark.emulated),
        ("tokens", "pooling = 'max'", PATCHES.max(0)),
        ("patches", "", PATCHES.mean(0)),
        ("map", "", PATCHES.mean(0)),
        ("nhwc", "", PATCHES.mean(0)),
    ],
)
def test_features_become_one_vector(tmp_path, device, output, line, want):
    assert_along(embed(tmp_path, {"y": output}, line, device), want)


@pytest.mark.parametrize(
    ("outputs", "want"),
    [
        ({"last_hidden_state": "map", "pooler_output": "peak"}, PATCHES.max(0)),
        ({"pooler_output": "peak", "image_embeds": "least"}, PATCHES.min(0)),
        ({"logits": "least", "features": "peak"}, PATCHES.max(0)),
        ({"logits": "least", "hidden": "patches", "last_hidden_state": "tokens"}, LEADING[0, 0]),
    ],
)
def test_which_output_holds_the_features(tmp_path, outputs, want):
    assert_along(embed(tmp_path, outputs), want)


def test_the_config_says_how_the_library_pools(tmp_path):
    write_json(tmp_path / "config.json", {"global_pool": "avg"})
    assert_along(embed(tmp_path, {"y": "tokens"}), PATCHES.mean(0))
    write_json(tmp_path / "config.json", {"global_pool": "map"})
    with pytest.raises(foveal.Unsupported, match="pools with layers that this graph lacks"):
        embed(tmp_path, {"y": "tokens"})


@pytest.mark.parametrize(
    ("outputs", "line", "message"),
    [
        ({"y": "scores"}, "", "expected a vector for each crop; if it holds features, set pooling"),
        ({"y": "map"}, "pooling = 'class_token'", "is a feature map"),
        ({"a": "peak", "b": "peak"}, "", 'set "output"'),
    ],
)
def test_what_is_not_pooled(tmp_path, outputs, line, message):
    with pytest.raises(foveal.InvalidInput, match=message):
        embed(tmp_path, outputs, line)
