"""A stand-in for the Hugging Face hub and its storage, on the loopback interface."""

import hashlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

# A larger file lies in storage, and the hub itself serves a smaller one.
LARGEST_IN_GIT = 1000


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body if sent is None else sent)

    def serve(self, body, **headers):
        hub = self.server
        status = 200
        if self.headers["Range"] and hub.honours_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content_Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        sent = hub.mishaps.pop(0)(body) if hub.mishaps and self.command == "GET" else None
        self.answer(status, body, sent, **headers)

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Authorization"]))
        name = unquote(self.path.rpartition("/")[2])
        file = hub.folder / name
        refusal = hub.refusals.pop(0) if hub.refusals else None
        if hub.status or refusal:
            status, headers = refusal or (hub.status, {"Retry_After": 0})
            return self.answer(status, **headers)
        if not file.exists():
            return self.answer(404, X_Error_Code="EntryNotFound")
        body = file.read_bytes()
        if self.path.startswith("/storage/"):
            return self.answer(403) if self.command == "HEAD" else self.serve(body, ETag='"other"')
        headers = {"X_Repo_Commit": hub.commit}
        if len(body) > LARGEST_IN_GIT:
            headers["X_Linked_Etag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            headers["X_Linked_Size"] = len(body)
            return self.answer(302, Location=f"{hub.storage}/storage/{quote(name)}", **headers)
        git_id = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        if "/resolve/" in self.path:
            headers["X_Linked_Etag"] = f'"{git_id}"'
            return self.answer(307, Location=f"/api/resolve-cache/{quote(name)}", **headers)
        self.serve(body, ETag=f'W/"{git_id}"', **headers)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Every repository holds the files of `folder`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.commit, self.requests = folder, "a" * 40, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        # Another name for this server, which a client must take for another host.
        self.storage = f"http://localhost:{self.server_port}"
        # The status of every answer; the (status, headers) of the next ones, or None to serve one.
        self.status, self.refusals = None, []
        # What becomes of the next bodies.
        self.mishaps, self.honours_ranges = [], True

    def downloads(self):
        return sum(method == "GET" for method, _, _ in self.requests)
