"""One Predictor serves every task, and its Result describes itself."""

import pickle

import numpy as np
import pytest
from detector_models import Builder, head_model, white, write_recipe, yolov8_head
from people import mirror_model
from PIL import Image
from test_faces import MODELS, fixed_detector, write_pack

import foveal

HEAD = yolov8_head([[16, 32, 8, 8, 0, 0.9, 0], [48, 32, 8, 8, 0.5, 0, 0]])


def predictor(model, **options):
    return foveal.Predictor(model, **{"device": "cpu", **options})


def names(result):
    return [column["name"] for column in result.schema["columns"]]


@pytest.fixture
def model(tmp_path):
    return head_model(tmp_path / "m.onnx", HEAD, names=["ant", "bee", "cat"])


def test_a_detector_needs_no_recipe(model):
    predict = predictor(model)
    assert (predict.task, predict.recipe) == ("detect", "yolov8")
    found, nothing = predict([white(), white() * 0])
    assert found.boxes.tolist() == [[12, 28, 20, 36], [44, 28, 52, 36]]
    assert [found.labels[index] for index in found.classes] == ["bee", "ant"]
    assert found.schema == nothing.schema == predict.schema
    assert (len(nothing), nothing.boxes.shape, predict([])) == (0, (0, 4), [])
    assert len(predictor(model, conf=0.7)(white())) == 1
    with pytest.raises(AttributeError, match="no column 'points'"):
        _ = found.points


def test_a_result_indexes_and_pickles_with_its_schema(model):
    found = predictor(model)(white())
    for part in (found[found.scores < 0.7], pickle.loads(pickle.dumps(found[1]))):
        assert type(part) is foveal.Result
        assert (part.schema, part.classes.tolist()) == (found.schema, [0])


def test_a_pickle_with_no_schema_is_detections():
    found = foveal.Detections.__new__(foveal.Detections)
    found.__setstate__((np.float32([[1, 2, 3, 4]]), np.float32([0.5]), np.int32([7])))
    assert (found.boxes.tolist(), found.classes.tolist(), found.labels) == ([[1, 2, 3, 4]], [7], [])


def test_columns_must_agree():
    found = foveal.Detections.__new__(foveal.Detections)
    with pytest.raises(foveal.InvalidInput, match=r'"scores" is float32 \[2\]'):
        found.__setstate__((np.float32([[1, 2, 3, 4]]), np.float32([0.5, 0.1]), np.int32([7])))


def test_the_recipe_chooses_the_task(tmp_path, capfd):
    model = mirror_model(tmp_path / "e.onnx")
    pictures = list(np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), np.uint8))
    want = foveal.Embedder(model, recipe="boxmot-clip", device="cpu")(pictures)
    predictor(model, recipe="boxmot-clip").engine.save(tmp_path / "e.foveal")
    for predict in (
        predictor(model, recipe=write_recipe(tmp_path, "base = 'boxmot-clip'")),
        predictor(tmp_path / "e.foveal", conf=0.5),
    ):
        assert predict.task == "embed"
        np.testing.assert_array_equal([one.vectors[0] for one in predict(pictures)], want.vectors)
    assert predict.recipe == "boxmot-clip"
    assert "conf has no effect: the task embed gives no boxes" in capfd.readouterr().err
    with pytest.raises(foveal.InvalidInput, match="to embed, give a recipe such as boxmot"):
        predictor(model)


def test_a_stream_gives_results(model, tmp_path):
    Image.fromarray(white()).save(tmp_path / "a.png")
    (item,) = predictor(model).stream(tmp_path / "a.png")
    assert type(item.result) is foveal.Result
    assert item.result.classes.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "recipe"), [("yunet_n_dynamic", "yunet"), ("scrfd_500m_kps", "scrfd")]
)
def test_face_detectors_are_recognized_and_give_points(corpus, tmp_path, name, recipe):
    model, photo = corpus / f"models/face/{name}.onnx", corpus / "images/faces/two_people.jpg"
    faces = foveal.FacePipeline(write_pack(tmp_path, detection=model), device="cpu")(photo)
    detector = foveal.Detector(model, device="cpu")
    assert (detector.recipe, len(faces)) == (recipe, 2)
    np.testing.assert_array_equal(detector(photo).points, [face.points for face in faces])


def test_levels_of_logits_are_not_taken_for_scrfd(tmp_path):
    def save(activation):
        graph, outputs = Builder(), {}
        for rows in (128, 32, 8):
            outputs[f"s{rows}"] = activation(graph)(graph.gated(np.ones((1, rows, 1), "f")))
            outputs[f"b{rows}"] = np.ones((1, rows, 4), "f")
        return graph.save(tmp_path / "m.onnx", outputs)

    assert predictor(save(lambda graph: graph.Sigmoid)).recipe == "scrfd"
    with pytest.raises(foveal.InvalidInput, match="boxes of each level apart"):
        predictor(save(lambda graph: graph.Neg))


@pytest.mark.emulated
def test_points_and_boxes_on_the_device(tmp_path, device):
    model = fixed_detector(tmp_path / "d.onnx")
    want = predictor(model, recipe="scrfd")(white(96, 96) // 2)
    detector = foveal.Detector(model, recipe="scrfd", device=device, effort="quick")
    found, _, boxes = detector.detect_on_device(white(96, 96) // 2)
    assert found.points.shape == (1, 5, 2)
    np.testing.assert_allclose(found.points, want.points, atol=1e-3)
    np.testing.assert_array_equal(np.asarray(boxes), found.boxes)


def test_a_face_result_has_the_columns_of_its_stages(corpus, tmp_path):
    stages = {stage: corpus / f"models/face/{MODELS[stage]}.onnx" for stage in MODELS}
    del stages["landmarks"], stages["quality"]
    pipeline = foveal.FacePipeline(write_pack(tmp_path, **stages), device="cpu")
    photo = corpus / "images/faces/two_people.jpg"
    nobody, found = pipeline.predict([white(), photo])
    assert names(found) == ["boxes", "scores", "points", "vectors", "attributes", "mask"]
    assert names(nobody) == names(pipeline.predict(white())) == names(found)
    assert len(nobody) == 0
    np.testing.assert_array_equal(found.vectors, [face.vector for face in pipeline(photo)])
