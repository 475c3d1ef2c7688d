import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from agreement import assert_same_detections

import foveal

pytest.importorskip("ray.data")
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
            # Takes 127.0.0.1 as the node's address, instead of looking for a route outwards.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def test_every_image_appears_once_when_a_node_dies(corpus, tmp_path, offline_environment):
    model = corpus / "models/detect/yolox_nano.onnx"
    photos = sorted((corpus / "images/coco").glob("*.jpg"))[:3]
    (tmp_path / "images").mkdir()
    paths = [tmp_path / "images" / f"{i:03}.jpg" for i in range(160)]
    for i, path in enumerate(paths):
        path.symlink_to(photos[i % 3])
    broken = tmp_path / "images" / "broken.jpg"
    broken.write_bytes(photos[0].read_bytes()[:100])

    script = Path(__file__).with_name("ray_cluster.py")
    command = [*ISOLATED, sys.executable, script, model, tmp_path]
    subprocess.run(command, env=offline_environment, timeout=400, check=True)

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["addresses"] == ["127.0.0.1", "127.0.0.1"]
    assert 0 < report["files_at_kill"] < len(list((tmp_path / "results").iterdir())) - 4
    rows = sorted(parquet.read_table(tmp_path / "results").to_pylist(), key=lambda row: row["path"])
    assert [row["path"] for row in rows] == [str(path) for path in [*paths, broken]]
    assert "broken.jpg" in rows[-1]["error"] and rows[-1]["detections"] is None

    wanted = foveal.Detector(model, device="cpu")(photos)
    assert all(len(found) > 0 for found in wanted)
    for i, row in enumerate(rows[:-1]):
        assert row["error"] is None
        assert_same_detections(row["detections"], wanted[i % 3], 0.25)
    (row,) = report["from_bytes"]
    assert set(row) == {"id", "width", "height", "detections", "error"}
    assert_same_detections(row["detections"], wanted[0], 0.25)


def test_earlier_results_are_never_mixed_with_new_ones(tmp_path):
    (tmp_path / "old.parquet").touch()
    with pytest.raises(foveal.IoError, match="exists already"):
        foveal_ray.run(foveal.Detector, "model.onnx", ["a.jpg"], tmp_path)
