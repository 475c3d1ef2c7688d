"""Results are values: they index, iterate, copy and pickle."""

import copy
import multiprocessing
import os
import pickle

import numpy as np
import pytest
from people import mirror_model
from streaming import colour_model, paint
from test_faces import MODELS, write_pack

import foveal

PICTURE = np.full((64, 64, 3), (250, 200, 150), np.uint8)
FIELDS = {
    foveal.Detections: ["boxes", "scores", "classes"],
    foveal.Embeddings: ["vectors", "valid"],
    foveal.Face: ["box", "score", "points", "landmarks", "quality", "vector", "attributes", "mask"],
    foveal.FrameResult: ["source", "frame", "time", "width", "height", "error", "image", "result"],
}


def assert_same(got, want):
    assert type(got) is type(want)
    if type(want) in FIELDS:
        for field in FIELDS[type(want)]:
            assert_same(getattr(got, field), getattr(want, field))
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_pickles(result):
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert_same(pickle.loads(pickle.dumps(result, protocol)), result)
    assert_same(copy.deepcopy(result), result)


def detect_in(model):
    return foveal.Detector(model, device="cpu")(PICTURE)


@pytest.fixture(scope="module", params=["detections", "embeddings"])
def three(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "m.onnx"
    if request.param == "detections":
        return detect_in(colour_model(path))
    frame = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    boxes = [[0, 0, 9, 9], [5, 5, 5, 5], [20, 20, 60, 60]]
    return foveal.Embedder(mirror_model(path), device="cpu")(frame, boxes)


@pytest.mark.parametrize(
    "key",
    [1, -1, np.int64(2), slice(1, None), slice(None, None, -2), slice(5, 9), [2, 0, 2], [],
     np.array([-3, 1]), [True, False, True], np.zeros(3, bool)],
    ids=str,
)  # fmt: skip
def test_rows_are_chosen_as_in_numpy(three, key):
    part = three[key]
    assert type(part) is type(three)
    for field in FIELDS[type(three)]:
        whole = getattr(three, field)
        assert_same(getattr(part, field), whole[[key] if np.isscalar(key) else key])
    assert_pickles(part)


@pytest.mark.parametrize("key", [3, -4, [0, 3], [True, False], 1.0, "boxes", (0, 1), [[0]], True])
def test_bad_indices(three, key):
    with pytest.raises(IndexError):
        three[key]


def test_iteration(three):
    assert len(list(three)) == len(list(reversed(three))) == 3
    for index, row in enumerate(three):
        assert_same(row, three[index : index + 1])


def test_stream_items_pickle(tmp_path):
    paint(tmp_path / "in" / os.fsdecode(b"caf\xe9.png"), "red", kind="PNG")
    (tmp_path / "in/d.png").write_text("no")
    detector = foveal.Detector(colour_model(tmp_path / "m.onnx"), device="cpu")
    good, bad = detector.stream(tmp_path / "in", keep_images=True)
    assert len(good.result) == 1 and bad.error
    assert_pickles(good)
    assert_pickles(bad)


@pytest.mark.parametrize("stages", [1, 6])
def test_faces_pickle(corpus, tmp_path, stages):
    models = [(stage, corpus / f"models/face/{name}.onnx") for stage, name in MODELS.items()]
    write_pack(tmp_path, **dict(models[:stages]))
    (face,) = foveal.FacePipeline(tmp_path, device="cpu")(corpus / "images/faces/obama_1.jpg")
    assert (face.attributes is None) == (stages == 1)
    assert_pickles(face)


def test_a_pool_returns_detections(tmp_path):
    model = colour_model(tmp_path / "m.onnx")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.apply_async(detect_in, [model]).get(60)
    assert_same(found, detect_in(model))
    assert found[found.scores > 0.7].classes.tolist() == [0, 1]
