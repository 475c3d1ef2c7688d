import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from agreement import assert_agrees
from detector_models import white
from streaming import COLOURS, colour_model, paint
from task_references import predictor, raw_head, smooth_noise

import foveal

pytest.importorskip("ray.data")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
foveal_ray = pytest.importorskip("foveal.ray")

# The cluster has a network of its own, with only a loopback, and ends with its first process.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


@pytest.fixture
def offline_environment():
    if subprocess.run([*ISOLATED, "true"], check=False).returncode != 0:
        pytest.skip("network namespaces are not available")
    # A short path, since Ray puts sockets under it.
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the metadata servers which cloud it is in, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {
            **os.environ,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_raylet_start_wait_time_s": "180",
            # Takes 127.0.0.1 as the node's address, instead of looking for a route outwards.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def test_every_image_appears_once_when_a_node_dies(tmp_path, offline_environment):
    model = colour_model(tmp_path / "colours.onnx")
    paths = [paint(tmp_path / "images" / f"{i:02}.png", COLOURS[i % 3]) for i in range(64)]
    broken = tmp_path / "images" / "broken.png"
    broken.write_bytes(paths[0].read_bytes()[:50])

    script = Path(__file__).with_name("ray_cluster.py")
    command = [*ISOLATED, sys.executable, script, model, tmp_path]
    subprocess.run(command, env=offline_environment, timeout=500, check=True)

    assert json.loads((tmp_path / "report.json").read_text()) == {
        "addresses": ["127.0.0.1", "127.0.0.1"],
        "visible_at_kill": False,
        "alive": [False, True],
    }
    rows = sorted(parquet.read_table(tmp_path / "results").to_pylist(), key=lambda row: row["path"])
    assert [row["path"] for row in rows] == [str(path) for path in [*paths, broken]]
    assert "broken.png" in rows[-1]["error"] and rows[-1]["detections"] is None
    for i, row in enumerate(rows[:-1]):
        assert [found["label"] for found in row["detections"]] == [COLOURS[i % 3]]
        assert (row["width"], row["height"], row["error"]) == (64, 64, None)


def test_bytes_become_vectors_and_other_columns_are_kept(corpus):
    model = corpus / "models/reid/osnet_x0_25_msmt17.onnx"
    crop = min((corpus / "images/reid").iterdir())
    actor = foveal_ray._Actor(foveal.Embedder, str(model), "data", {"device": "cpu"})
    table = pa.table({"id": [1, 2, 3], "data": [b"junk", crop.read_bytes(), None]})
    junk, good, empty = actor(table).to_pylist()
    assert list(good) == ["id", "width", "height", "vector", "error"] and good["id"] == 2
    assert_agrees(np.array(good["vector"]), actor.task(crop).vectors[0])
    assert junk["error"] and empty["error"] and junk["vector"] is None
    assert actor(table.slice(0, 1)).schema == actor(table).schema


def test_faces_become_rows(corpus, tmp_path):
    for stage, model in (("detection", "yunet_n_dynamic"), ("recognition", "mobilefacenet")):
        (tmp_path / stage / "small").mkdir(parents=True)
        (tmp_path / stage / "small" / f"{stage}.onnx").symlink_to(
            corpus / f"models/face/{model}.onnx"
        )
    actor = foveal_ray._Actor(foveal.FacePipeline, str(tmp_path), "path", {"device": "cpu"})
    photo = str(next((corpus / "images/faces").glob("two_people*")))
    (row,) = actor(pa.table({"path": [photo]})).to_pylist()
    wanted = actor.task(photo)
    assert [face["points"] for face in row["faces"]] == [face.points.tolist() for face in wanted]
    assert [(len(face["vector"]), face["quality"]) for face in row["faces"]] == [(128, None)] * 2


@pytest.mark.parametrize(
    "recipe", ["mask_kind = 'prototypes'", "keypoint_shape = [1, 3]", "rotated = true", None]
)
def test_masks_keypoints_rotated_boxes_and_maps_become_rows(tmp_path, recipe):
    planes = smooth_noise(1, 3, 16, 16)
    outputs = {"y": raw_head([[32, 32, 40, 40, 0.9, 0.5, 0.4, 0.3]]), "planes": planes}
    text = f"base = 'yolov8'\noutput.{recipe}" if recipe else "task = 'semantic'\noutput = 'planes'"
    wanted = predictor(tmp_path, outputs, text)(white(30, 20))
    options = {"device": "cpu", "recipe": tmp_path / "mine.toml"}
    actor = foveal_ray._Actor(foveal.Predictor, str(tmp_path / "m.onnx"), "data", options)
    table = pa.table({"data": [None, cv2.imencode(".png", white(30, 20))[1].tobytes()]})
    assert actor(table.slice(0, 1)).schema == actor(table).schema
    row = actor(table).to_pylist()[1]
    if recipe is None:
        assert np.array_equal(np.reshape(row["map"]["values"], row["map"]["shape"]), wanted.map)
        return
    column = wanted.schema["columns"][-1]
    values = wanted.rles if column["kind"] == "mask" else getattr(wanted, column["name"]).tolist()
    assert [each[column["key"]] for each in row["detections"]] == values != []


def test_earlier_results_are_never_mixed_with_new_ones(tmp_path):
    (tmp_path / "old.parquet").touch()
    with pytest.raises(foveal.IoError, match="exists already"):
        foveal_ray.run(foveal.Detector, "model.onnx", ["a.jpg"], tmp_path)
