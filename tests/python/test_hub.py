"""hf: models, and the cache and the settings that foveal shares with huggingface_hub."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from agreement import assert_agrees
from mock_hub import Hub
from probes import assert_fed, echo, echo_model, write_json
from toys import classifier, each_alone, noise, open_engine

import foveal

MODEL = "hf:acme/toy/onnx/my model.onnx"
X = noise(1, 3, 8, 8)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path) as server:
        server.model = classifier(tmp_path, name="my model.onnx")
        server.cache = tmp_path / "home" / "hub" / "models--acme--toy"
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE_HOME")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", server.endpoint)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(hub):
    """Downloads a file with the real client, and returns its path."""
    library = pytest.importorskip("huggingface_hub")
    options = {"cache_dir": hub.cache.parent, "endpoint": hub.endpoint, "token": False}
    return lambda file, **more: Path(library.hf_hub_download("acme/toy", file, **options | more))


def split_off_weights(hub):
    model = onnx.load(hub.model)
    # What a search of the file's bytes would take for another data file.
    model.doc_string = "\n\x08location\x12\x05decoy"
    onnx.save(model, hub.model, save_as_external_data=True, location="w.data", size_threshold=100)


def check(hub, name=MODEL):
    """Runs the model, and returns how many downloads that took."""
    hub.requests.clear()
    assert_agrees(open_engine(name, "cpu").run({"x": X})["y"], each_alone(hub.model, X))
    return hub.downloads()


def test_a_task_reads_the_repositorys_files_once(hub, tmp_path):
    echo_model(tmp_path / "my model.onnx")
    settings = {"image_processor_type": "ViTImageProcessor", "size": 12, "image_std": 0.25}
    write_json(tmp_path / "preprocessor_config.json", settings)
    name = MODEL.replace("toy/", f"toy@{hub.commit}/")
    grey = np.full((5, 5, 3), 51, "u1")
    foveal.Engine(name, device="cpu")
    hub.refusals = [(403, {})]
    with pytest.raises(foveal.IoError, match="config.json may say how to feed the model"):
        echo(name)
    assert_fed(echo(name)(grey), np.full(432, -1.2))
    hub.requests.clear()
    assert_fed(echo(name)(grey), np.full(432, -1.2))
    assert hub.requests == []


def test_a_model_is_downloaded_once(hub):
    assert (check(hub), check(hub)) == (1, 0)
    assert (hub.cache / "refs/main").read_text() == hub.commit
    assert (hub.cache / "snapshots" / hub.commit / "onnx/my model.onnx").is_file()
    hub.commit = "b" * 40
    assert check(hub) == 0
    hub.commit = "c" * 40
    classifier(hub.folder, name="my model.onnx", scale=3)
    assert check(hub) == 1


def test_a_pinned_commit_needs_no_server(hub):
    pinned = MODEL.replace("toy", f"toy@{hub.commit}")
    assert (check(hub, pinned), check(hub, pinned), hub.requests) == (1, 0, [])


def test_the_client_finds_what_foveal_downloaded(hub, client):
    split_off_weights(hub)
    assert check(hub) == 2
    hub.commit = "b" * 40
    hub.requests.clear()
    for name in ("my model.onnx", "w.data"):
        assert client(f"onnx/{name}").read_bytes() == (hub.folder / name).read_bytes()
    assert hub.downloads() == 0


def test_foveal_finds_what_the_client_downloaded(hub, client, monkeypatch):
    split_off_weights(hub)
    path = client("onnx/my model.onnx")
    assert client("onnx/w.data").is_symlink()
    assert (check(hub, path), hub.requests) == (0, [])
    assert check(hub) == 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (check(hub), hub.requests) == (0, [])


@pytest.mark.parametrize("revision", ["main", "a" * 40])
def test_data_that_the_cache_lacks_is_fetched(hub, client, revision):
    split_off_weights(hub)
    path = client("onnx/my model.onnx")
    name = MODEL.replace("toy", f"toy@{revision}")
    assert check(hub, name) == 1
    (path.parent / "w.data").resolve().unlink()
    assert check(hub, name) == 1


def test_a_cache_of_plain_files_serves(hub, monkeypatch):
    """foveal 0.3.0 wrote such a cache, and so does a client that makes no links."""
    split_off_weights(hub)
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    assert check(hub) == 2
    assert not any(path.is_symlink() for path in hub.cache.rglob("*"))
    monkeypatch.delenv("HF_HUB_DISABLE_SYMLINKS")
    assert check(hub) == 0


def test_a_link_may_lead_to_the_shared_store_but_not_to_another_repository(hub):
    split_off_weights(hub)
    check(hub)
    link = hub.cache / "snapshots" / hub.commit / "onnx/w.data"
    blob, store, other = link.resolve(), hub.cache.parent / "blobs", hub.cache.parent / "models--b"
    for folder in (store / "ab", other / "blobs"):
        folder.mkdir(parents=True)
        shutil.copy(blob, folder / "abcd")
    (store / ".huggingface-shared-blobs").write_text("1\n")
    blob.unlink()
    blob.symlink_to("../../blobs/ab/abcd")
    assert check(hub) == 0
    for name in (blob, link):
        name.unlink()
        name.symlink_to(other / "blobs/abcd")
        with pytest.raises(foveal.InvalidInput, match="leads outside"):
            check(hub)


@pytest.mark.parametrize("location", ["../w.data", "/w.data"])
def test_data_outside_the_models_folder_is_not_fetched(hub, location):
    split_off_weights(hub)
    model = onnx.load(hub.model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    hub.model.write_bytes(model.SerializeToString())
    with pytest.raises(foveal.InvalidInput, match="not inside the model's folder"):
        open_engine(MODEL, "cpu")
    assert {path.parent.name for path in hub.cache.rglob("w.data")} <= {"onnx"}


def test_the_cache_serves_when_the_server_fails_but_not_once_the_file_is_gone(hub):
    check(hub)
    hub.status = 503
    assert (check(hub), len(hub.requests)) == (0, 1)
    hub.status = None
    hub.model.unlink()
    with pytest.raises(foveal.IoError, match="404"):
        check(hub)


SETTINGS = [
    {"HF_HOME": "~/hf"},
    {"HF_HOME": "$PLACE/a${PLACE_2}b/$UNSET", "PLACE_2": "x"},
    {"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg"},
    {"HF_HOME": None},
    {"HUGGINGFACE_HUB_CACHE": "~/old"},
    {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "${PLACE}/new"},
    {"HF_TOKEN": " made-up\r\n", "HUGGING_FACE_HUB_TOKEN": "older"},
    {"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "older"},
    {"HF_TOKEN_PATH": "~/elsewhere"},
    {"HF_TOKEN": "made-up", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0", "HF_HUB_ETAG_TIMEOUT": "0"},
    {"TRANSFORMERS_OFFLINE": "1"},
    {"HF_HUB_OFFLINE": "On"},
    {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"},
]
ASK_CLIENT = """
import importlib, json, os, sys
from huggingface_hub import constants, utils
for variables in json.load(sys.stdin):
    os.environ.clear()
    os.environ.update(variables)
    importlib.reload(constants)
    token = utils.get_token_to_send(None)
    print(json.dumps([constants.HF_HUB_CACHE, token, constants.HF_HUB_OFFLINE]))
"""


def test_the_variables_mean_what_they_mean_to_the_client(hub, client, cli, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("logged-in\n")
    (tmp_path / "elsewhere").write_text("from-elsewhere\n")
    base = {**os.environ, "HOME": str(tmp_path), "PLACE": str(tmp_path / "place")}
    environments = [base | each for each in SETTINGS]
    given = json.dumps([{k: v for k, v in each.items() if v is not None} for each in environments])
    lines = subprocess.check_output([sys.executable, "-c", ASK_CLIENT], input=given, text=True)
    for settings, env, line in zip(SETTINGS, environments, lines.splitlines(), strict=True):
        cache, token, offline = json.loads(line)
        hub.requests.clear()
        result = cli("build", MODEL, "--device", "cpu", env=env, cwd=tmp_path)
        if offline:
            assert (result.returncode, hub.requests) == (2, []), settings
            assert f"{next(iter(settings))} is set" in result.stderr
            continue
        assert result.returncode == 0, result.stderr
        sent = {("/storage/" in path, token) for _, path, token in hub.requests}
        assert sent == {(False, token and f"Bearer {token}"), (True, None)}, settings
        shutil.rmtree(Path(cache) / "models--acme--toy")


def test_a_busy_server_is_asked_again(hub):
    hub.refusals = [(429, {"RateLimit": '"resolvers";r=0;t=0'}), (503, {"Retry_After": 0})]
    hub.refusals += [None, (429, {"Retry_After": 0})]
    assert (check(hub), len(hub.requests)) == (2, 5)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_goes_on(hub, honours_ranges):
    hub.mishaps, hub.honours_ranges = [lambda body: body[:100]], honours_ranges
    assert check(hub) == 2


@pytest.mark.parametrize("before", [0, 1], ids=["in_git", "in_storage"])
def test_a_changed_byte_is_refused_and_not_kept(hub, before):
    split_off_weights(hub)
    hub.mishaps = [bytes] * before + [lambda body: body[:-1] + bytes([body[-1] ^ 1])]
    with pytest.raises(foveal.IoError, match="the download is damaged"):
        check(hub)
    assert sum(path.is_file() for path in (hub.cache / "blobs").iterdir()) == before
    assert check(hub) == 2 - before


@pytest.mark.parametrize(
    ("status", "advice"), [(404, "no such repository"), (401, "HF_TOKEN"), (429, "try again later")]
)
def test_a_refusal_says_what_to_do(hub, status, advice):
    hub.status = status
    with pytest.raises(foveal.IoError, match=f"{MODEL}: .*{status}.*{advice}"):
        check(hub)


@pytest.mark.parametrize("name", ["hf:", "hf:acme/toy", "hf:acme/toy/../../x", "hf:acme/toy@../x"])
def test_a_malformed_name_is_refused(hub, name):
    with pytest.raises(foveal.InvalidInput, match="expected hf:owner/repo/file.onnx"):
        open_engine(name, "cpu")
    assert hub.requests == []
