"""The preprocessing that a model's metadata, its files or its own graph state."""

import json

import cv2
import numpy as np
import pytest
from detector_models import Builder, head_model, write_recipe
from PIL import Image
from probes import (
    IMAGENET,
    CanvasProbe,
    assert_fed,
    echo,
    echo_model,
    noise,
    normalized,
    write_json,
)

import foveal

PIXELS = noise(45, 30)
HALF = {"mean": 0.5, "std": 0.5}
CLIP = {"mean": [0.48145466, 0.4578275, 0.40821073], "std": [0.26862954, 0.26130258, 0.27577711]}
VIT = {"image_processor_type": "ViTImageProcessor", "size": 12}
TIMM = {"input_size": [3, 12, 12], "crop_pct": 0.8, "interpolation": "bicubic", **HALF}


def pillow(size, filter=Image.BILINEAR, start=None, side=12, **levels):
    whole = Image.fromarray(PIXELS).resize(size, filter)
    left, top = start or (0, 0)
    return normalized(
        whole.crop((left, top, left + side, top + side)) if start else whole, **levels
    )


AS_VIT = pillow((12, 12), **HALF)
AS_TIMM = pillow((22, 15), Image.BICUBIC, (5, 2), **HALF)
AS_BOXMOT = normalized(cv2.resize(PIXELS, (12, 12)), **IMAGENET)


@pytest.mark.parametrize(
    ("files", "want"),
    [
        ({"preprocessor_config": VIT}, AS_VIT),
        ({"processor_config": {"image_processor": VIT}}, AS_VIT),
        (
            {
                "preprocessor_config": {"size": 12, "do_resize": None},
                "config": {"model_type": "vit"},
            },
            AS_VIT,
        ),
        (
            {
                "preprocessor_config": {
                    "size": 12,
                    "image_mean": 0.5,
                    "image_std": 0.5,
                    "resample": 2,
                }
            },
            AS_VIT,
        ),
        ({"preprocessor_config": VIT | {"do_normalize": False}}, pillow((12, 12))),
        (
            {
                "preprocessor_config": {
                    "image_processor_type": "BitImageProcessorFast",
                    "size": {"shortest_edge": 15},
                    "crop_size": 12,
                }
            },
            pillow((22, 15), Image.BICUBIC, (5, 1), **CLIP),
        ),
        (
            {
                "preprocessor_config": {
                    "feature_extractor_type": "ConvNextFeatureExtractor",
                    "size": 12,
                }
            },
            pillow((19, 13), Image.BICUBIC, (3, 0), **HALF),
        ),
        ({"config": {"architecture": "net", "pretrained_cfg": TIMM}}, AS_TIMM),
        ({"config": {"architecture": "net", **TIMM}}, AS_TIMM),
        (
            {"config": {"pretrained_cfg": TIMM | {"crop_mode": "squash"}}},
            pillow((15, 15), Image.BICUBIC, (2, 2), **HALF),
        ),
        ({"config": {"port": 80}, "preprocessor_config": {}}, AS_BOXMOT),
    ],
)
@pytest.mark.parametrize("folder", [".", "onnx"])
def test_files_beside_the_model_or_above_it(tmp_path, files, want, folder):
    for name, content in files.items():
        write_json(tmp_path / f"{name}.json", content)
    assert_fed(echo(echo_model(tmp_path / folder / "model.onnx"))(PIXELS), want)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding, monkeypatch):
    text = json.dumps(VIT, indent=2).replace("\n", "\r\n")
    (tmp_path / "preprocessor_config.json").write_bytes(text.encode(encoding))
    monkeypatch.chdir(echo_model(tmp_path / "onnx/model.onnx").parent)
    assert_fed(echo("model.onnx")(PIXELS), AS_VIT)


@pytest.mark.parametrize(("name", "want"), [("images", AS_BOXMOT), ("pixel_values", AS_VIT)])
def test_files_above_any_other_folder_need_the_graph_to_confirm_them(tmp_path, name, want):
    write_json(tmp_path / "preprocessor_config.json", VIT)
    assert_fed(echo(echo_model(tmp_path / "mine/model.onnx", name=name))(PIXELS), want)


def deep(graph):
    """Nine layers of width 20, which change nothing."""
    x = graph.Conv("images", np.eye(20, 3, dtype="f4")[..., None, None])
    for _ in range(8):
        x = graph.Conv(x, np.eye(20, dtype="f4")[..., None, None])
    return graph.Conv(x, np.eye(3, 20, dtype="f4")[..., None, None])


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (
            {"preprocessor_config": VIT | {"size": 224}},
            "a size of 224x224, but the model takes 12x12",
        ),
        ({"preprocessor_config": VIT, "config": {"hidden_size": 768}}, "layers of width 768"),
        (
            {"preprocessor_config": VIT, "config": {"hidden_size": 20, "num_attention_heads": 2}},
            "attention",
        ),
        ({"preprocessor_config": {"image_processor_type": "DetrImageProcessor"}}, "the task embed"),
        ({"config": {"pretrained_cfg": TIMM | {"input_size": [1, 12, 12]}}}, "1 channels"),
        ({"config": {"num_features": 512, "pretrained_cfg": TIMM}}, "layers of width 512"),
    ],
)
def test_another_models_files_are_not_used(tmp_path, capfd, files, why):
    for name, content in files.items():
        write_json(tmp_path / f"{name}.json", content)
    assert_fed(echo(echo_model(tmp_path / "model.onnx", before=deep))(PIXELS), AS_BOXMOT)
    warning = capfd.readouterr().err
    assert "is taken for another model's" in warning
    assert why in warning


def test_a_classifiers_files_do_not_feed_a_detector(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", VIT)
    probe = CanvasProbe(tmp_path, f"scale = {1 / 255}", (12, 12))
    assert_fed(probe.fed(probe.open()(PIXELS)), normalized(cv2.resize(PIXELS, (12, 12))))


def test_a_model_that_was_exported_at_another_size(tmp_path):
    write_json(tmp_path / "config.json", {"pretrained_cfg": TIMM | {"input_size": [3, 224, 224]}})
    assert_fed(echo(echo_model(tmp_path / "model.onnx", name="pixel_values"))(PIXELS), AS_TIMM)


def test_an_open_size_comes_from_the_file(tmp_path):
    write_json(tmp_path / "config.json", {"pretrained_cfg": TIMM})
    assert_fed(echo(echo_model(tmp_path / "model.onnx", ("h", "w")))(PIXELS), AS_TIMM)


def test_a_backbone_with_no_files_is_fed_as_for_imagenet(tmp_path):
    model = echo_model(tmp_path / "model.onnx", name="pixel_values")
    assert_fed(echo(model)(PIXELS), pillow((19, 13), start=(4, 0), **IMAGENET))


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"feature_extractor_type": "DetrFeatureExtractor", "size": 20, "max_size": 40}, (30, 20)),
        (
            {
                "image_processor_type": "DetrImageProcessor",
                "size": {"shortest_edge": 20, "longest_edge": 25},
            },
            (25, 17),
        ),
        (
            {
                "image_processor_type": "YolosImageProcessor",
                "size": {"shortest_edge": 40, "longest_edge": 99},
            },
            (48, 32),
        ),
        ({"image_processor_type": "DetrImageProcessor", "do_resize": False}, (45, 30)),
        (
            {
                "image_processor_type": "DPTImageProcessor",
                "size": 28,
                "keep_aspect_ratio": True,
                "ensure_multiple_of": 14,
                "resample": 2,
            }
            | {"image_mean": IMAGENET["mean"], "image_std": IMAGENET["std"]},
            (42, 28),
        ),
    ],
)
def test_a_size_that_follows_the_picture(tmp_path, device, settings, size):
    write_json(tmp_path / "preprocessor_config.json", settings)
    probe = CanvasProbe(tmp_path, name="pixel_values")
    found = probe.open(device)(PIXELS)
    assert_fed(probe.fed(found), pillow(size, **IMAGENET))
    np.testing.assert_allclose(found.boxes[0], [0, 0, 45, 30], rtol=1e-5)


def test_boxes_of_a_padded_detector_span_the_padding(tmp_path):
    sizes = {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}}
    write_json(
        tmp_path / "preprocessor_config.json",
        {"image_processor_type": "RTDetrImageProcessor", "do_pad": True, **sizes},
    )
    head = {
        "logits": np.float32([[[9, -9], [-9, -9]]]),
        "pred_boxes": np.float32([[[0.5, 0.25, 0.5, 0.25]] * 2]),
    }
    detector = foveal.Detector(
        head_model(tmp_path / "m.onnx", head), device="cpu", recipe="rt-detr-logits"
    )
    np.testing.assert_allclose(detector(np.full((64, 128, 3), 255, "u1")).boxes, [[32, 16, 96, 48]])


@pytest.mark.parametrize(
    ("file", "content", "message", "line"),
    [
        (
            "preprocessor_config",
            VIT | {"resample": 1},
            "resample 1.*sets input.filter",
            "filter = 'pillow'",
        ),
        (
            "preprocessor_config",
            VIT
            | {
                "image_processor_type": "OddImageProcessor",
                "resample": 2,
                "image_mean": 0.5,
                "image_std": 0.5,
            },
            "OddImageProcessor.*sets input.fit",
            "fit = 'stretch'",
        ),
        (
            "preprocessor_config",
            VIT | {"do_resize": False, "do_center_crop": True},
            "not resized",
            "fit = 'stretch'",
        ),
        (
            "preprocessor_config",
            VIT | {"do_pad": True, "pad_size": 16},
            "pad_size",
            "fit = 'stretch'",
        ),
        (
            "config",
            {
                "pretrained_cfg": TIMM
                | {"interpolation": "lanczos", "crop_pct": 1, "crop_mode": "squash"}
            },
            "lanczos",
            "filter = 'pillow'",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_until_a_recipe_replaces_it(
    tmp_path, file, content, message, line
):
    write_json(tmp_path / f"{file}.json", content)
    model = echo_model(tmp_path / "model.onnx")
    with pytest.raises(foveal.Unsupported, match=f"{file}.json asks for.*{message}"):
        echo(model)
    assert_fed(echo(model, recipe=write_recipe(tmp_path, f"[input]\n{line}"))(PIXELS), AS_VIT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"size": 12,', "not valid JSON"),
        ("[]", "expected a JSON object"),
        (json.dumps(VIT | {"size": -3}), "size holds -3"),
        (json.dumps(VIT | {"size": {"height": 12}}), "not both"),
        (json.dumps(VIT | {"size": 1e300}), "size holds"),
        (json.dumps(VIT | {"image_std": 0}), "std is"),
        (json.dumps(VIT | {"image_mean": [1, 2]}), "mean has 2 numbers"),
        (json.dumps(VIT | {"image_mean": "grey"}), 'image_mean is "grey"'),
        (json.dumps(VIT | {"do_resize": "no"}), "expected true or false"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, text, message):
    (tmp_path / "preprocessor_config.json").write_text(text)
    with pytest.raises(foveal.InvalidInput, match=f"preprocessor_config.json: .*{message}"):
        echo(echo_model(tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("recipe", "want"),
    [
        ("[input]\nstd = 0.25", pillow((12, 12), mean=0.5, std=0.25)),
        ("[input]\nscale = 1\nmean = 51\nstd = 255", pillow((12, 12), mean=0.2)),
        ("base = 'boxmot'", AS_BOXMOT),
        (None, AS_BOXMOT),
    ],
)
def test_the_users_recipe_comes_first(tmp_path, recipe, want):
    write_json(tmp_path / "preprocessor_config.json", VIT)
    recipe = write_recipe(tmp_path, recipe) if recipe else "boxmot"
    assert_fed(echo(echo_model(tmp_path / "model.onnx"), recipe=recipe)(PIXELS), want)


def test_an_engine_file_takes_the_files_along_and_nothing_else_of_them(tmp_path):
    write_json(tmp_path / "a/config.json", {"pretrained_cfg": TIMM, "token": "hunter2"})
    foveal.Engine(echo_model(tmp_path / "a/model.onnx"), device="cpu").save(tmp_path / "m.foveal")
    write_json(tmp_path / "preprocessor_config.json", VIT)
    assert_fed(echo(tmp_path / "m.foveal")(PIXELS), AS_TIMM)
    assert b"hunter2" not in (tmp_path / "m.foveal").read_bytes()


def test_ultralytics_classifier(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", VIT)
    model = echo_model(
        tmp_path / "m.onnx", ("h", "w"), author="Ultralytics", task="classify", imgsz=[12, 12]
    )
    assert_fed(echo(model)(PIXELS), pillow((18, 12), start=(3, 0)))


def test_rf_detr_metadata(tmp_path):
    contract = {
        "input_shape": [1, 3, 12, 12],
        "means": [0.5] * 3,
        "stds": [0.25] * 3,
        "class_id_to_name": {"1": "cat"},
    }
    metadata = {"rfdetr_inference": json.dumps(contract)}
    want = normalized(cv2.resize(PIXELS, (12, 12)), 0.5, 0.25)
    assert_fed(echo(echo_model(tmp_path / "m.onnx", **metadata))(PIXELS), want)
    model = head_model(tmp_path / "m.onnx", np.float32([[0, 1, 0]]), **metadata)
    assert foveal.Predictor(model, recipe="imagenet", device="cpu").labels == ["0", "cat", "2"]


def test_timms_class_names(tmp_path):
    names = {"label_names": ["n1", "n2"], "label_descriptions": {"n2": "goldfish"}}
    write_json(tmp_path / "config.json", {"num_classes": 2, "pretrained_cfg": TIMM, **names})
    model = Builder((1, 3, 12, 12)).save(tmp_path / "m.onnx", {"y": np.float32([[0, 1]])})
    assert foveal.Predictor(model, recipe="imagenet", device="cpu").labels == ["n1", "goldfish"]


MEAN, STD = (np.float32(IMAGENET[key]).reshape(3, 1, 1) for key in ("mean", "std"))
ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("before", "levels"),
    [
        (lambda g: g.Div("images", np.float32(255)), {}),
        (lambda g: g.Mul(g.cast(np.float64(1 / 255), np.float32), "images"), {}),
        (lambda g: g.Div(g.Sub("images", MEAN), STD), IMAGENET),
        (lambda g: g.Div(g.Sub("images", MEAN * 255), STD * 255), IMAGENET),
        (lambda g: g.Div(g.Sub(g.Div("images", np.float32(255)), MEAN), STD), IMAGENET),
        (lambda g: g.Add(g.Mul("images", np.float32(2 / 255)), np.float32(-1)), HALF),
        (lambda g: g.Sub(g.Mul(g.Identity("images"), np.float32(2)), np.float32(1)), HALF),
        (
            lambda g: g.BatchNormalization("images", ONES, ONES * 0, ONES * 127.5, ONES * 127.5**2),
            HALF,
        ),
        # GoogLeNet turns ImageNet's levels into its own, and so still needs those.
        (lambda g: g.Add(g.Mul("images", STD * 2), (MEAN - 0.5) * 2), HALF),
    ],
)
def test_a_graph_that_normalizes_for_itself(tmp_path, before, levels):
    want = normalized(cv2.resize(PIXELS, (12, 12)), **levels)
    assert_fed(echo(echo_model(tmp_path / "m.onnx", before=before))(PIXELS), want)


def test_a_graph_that_adds_a_mean_back_wants_centred_input(tmp_path):
    def recentred(g):
        pixels = g.Add("images", np.float32([103, 116, 123]).reshape(3, 1, 1))
        return g.Div(g.Sub(g.Div(pixels, np.float32(255)), np.float32(0.5)), np.float32(0.25))

    plain = echo(echo_model(tmp_path / "plain.onnx"))(PIXELS)
    found = echo(echo_model(tmp_path / "m.onnx", before=recentred))(PIXELS)
    # It gets its recipe's levels, as a graph with no arithmetic does, and not raw pixels.
    assert_fed(found, ((plain + np.repeat([103, 116, 123], 144)) / 255 - 0.5) / 0.25)


def test_a_file_states_what_the_graph_leaves_undone(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", VIT)
    model = echo_model(tmp_path / "m.onnx", before=lambda g: g.Div("images", np.float32(255)))
    assert_fed(echo(model)(PIXELS), AS_VIT)
