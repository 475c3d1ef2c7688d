"""hf: models, from a stand-in hub on the loopback interface."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest
from agreement import assert_agrees
from toys import classifier, each_alone, noise, open_engine

import foveal

MODEL = "hf:acme/toy/onnx/my model.onnx"
X = noise(1, 3, 8, 8)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Authorization"]))
        name = self.path.rpartition("/")[2].replace("%20", " ")
        file = hub.folder / name
        if hub.status or not file.exists():
            self.send_error(hub.status or 404)
        elif "/resolve/" in self.path:
            self.send_response(302)
            self.send_header("X-Repo-Commit", hub.commit)
            self.send_header("Location", f"{hub.storage}/blobs/{self.path.rpartition('/')[2]}")
            self.end_headers()
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(file.stat().st_size))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(file.read_bytes()[: hub.cut])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.commit, server.requests = tmp_path, "a" * 40, []
        server.status = server.cut = None
        # Another name for this server, which a client must take for another host.
        server.storage = f"http://localhost:{server.server_port}"
        server.model = classifier(tmp_path, name="my model.onnx")
        server.cache = tmp_path / "home" / "hub" / "models--acme--toy"
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def check(hub, name=MODEL):
    """Runs the model, and returns how many downloads that took."""
    hub.requests.clear()
    assert_agrees(open_engine(name, "cpu").run({"x": X})["y"], each_alone(hub.model, X))
    return sum(method == "GET" and "/blobs/" in path for method, path, _ in hub.requests)


def test_a_model_is_downloaded_once_for_each_commit(hub):
    assert (check(hub), check(hub)) == (1, 0)
    assert (hub.cache / "refs/main").read_text() == hub.commit
    assert (hub.cache / "snapshots" / hub.commit / "onnx/my model.onnx").is_file()
    hub.commit = "b" * 40
    classifier(hub.folder, name="my model.onnx", scale=3)
    assert check(hub) == 1


def test_a_pinned_commit_needs_no_server(hub):
    pinned = MODEL.replace("toy", f"toy@{hub.commit}")
    assert (check(hub, pinned), check(hub, pinned), hub.requests) == (1, 0, [])


def test_external_data_comes_along(hub):
    model = onnx.load(hub.model)
    onnx.save(model, hub.model, save_as_external_data=True, location="w.data", size_threshold=100)
    assert check(hub) == 2


def test_the_cache_serves_offline_and_when_the_server_fails(hub, monkeypatch):
    check(hub)
    hub.status = 503
    assert check(hub) == 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (check(hub), hub.requests) == (0, [])
    with pytest.raises(foveal.IoError, match="HF_HUB_OFFLINE"):
        open_engine("hf:acme/toy/other.onnx", "cpu")


def test_the_token_goes_to_the_hub_alone(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    check(hub)
    sent = {("/resolve/" in path, token) for _, path, token in hub.requests}
    assert sent == {(True, "Bearer made-up"), (False, None)}


def test_a_broken_download_leaves_nothing(hub):
    hub.cut = 100
    with pytest.raises(foveal.IoError, match="cannot download"):
        check(hub)
    assert not any(path.is_file() for path in hub.cache.rglob("*"))
    hub.cut = None
    assert check(hub) == 1


@pytest.mark.parametrize(("status", "advice"), [(404, "no such repository"), (401, "HF_TOKEN")])
def test_a_refusal_says_what_to_do(hub, status, advice):
    hub.status = status
    with pytest.raises(foveal.IoError, match=f"{MODEL}: .*{status}.*{advice}"):
        check(hub)


@pytest.mark.parametrize("name", ["hf:", "hf:acme/toy", "hf:acme/toy/../../x", "hf:acme/toy@../x"])
def test_a_malformed_name_is_refused(hub, name):
    with pytest.raises(foveal.InvalidInput, match="expected hf:owner/repo/file.onnx"):
        open_engine(name, "cpu")
    assert hub.requests == []
