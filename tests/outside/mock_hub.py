"""A hub on loopback. Like the real one, it sends large files to a second server, and names them by their SHA-256."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

MODEL = "owner/small"
COMMIT = "c0" * 20
LARGE = (".safetensors", ".gguf")
HOSTS = {"hub": "127.0.0.1", "storage": "127.0.0.2"}


def etag_of(name, contents):
    if name.endswith(LARGE):
        return hashlib.sha256(contents).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


@dataclass
class Request:
    server: str
    method: str
    path: str
    range: str | None
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server.hub
        request = Request(
            self.server.role, self.command, unquote(self.path), self.headers["Range"], self.headers["Authorization"]
        )
        hub.requests.append(request)
        status, headers, body = hub.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers, **hub.forced_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(hub.deliver(request, body))

    do_HEAD = do_GET


class MockHub:
    def __init__(self, files):
        self.commits = {COMMIT: files}
        self.main = COMMIT
        self.requests = []
        self.redirects = True  # off, it answers as a caching mirror does
        self.serves_ranges = True
        self.token = None
        self.failure = None  # (status, headers) for every request
        self.override = lambda request: None  # may give (status, headers) in place of one answer
        self.forced_headers = {}
        self.deliver = lambda request, body: body  # may cut or change what is sent
        self.servers = {role: ThreadingHTTPServer((host, 0), Handler) for role, host in HOSTS.items()}
        for role, server in self.servers.items():
            server.hub, server.role = self, role
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def url(self, role="hub"):
        return f"http://{HOSTS[role]}:{self.servers[role].server_port}"

    def downloads(self, name):
        return [
            r for r in self.requests if r.method == "GET" and r.path.startswith("/bytes/") and r.path.endswith(name)
        ]

    def answer(self, request):
        if failure := self.failure or self.override(request):
            return *failure, b"A page about the failure"
        if request.server == "hub" and self.token and request.authorization != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if request.path.startswith(f"/api/models/{MODEL}/revision/"):
            return 200, {}, json.dumps({"siblings": [{"rfilename": name} for name in self.commits[self.main]]}).encode()
        if not (parts := re.fullmatch(f"(/{MODEL}/resolve|/bytes)/([^/]+)/(.+)", request.path)):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        place, revision, name = parts.groups()
        commit = self.main if revision == "main" else revision
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if name not in self.commits[commit]:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit} if self.redirects else {}, b""

        contents = self.commits[commit][name]
        etag = f'"{etag_of(name, contents)}"'
        if self.redirects and place != "/bytes":
            location, headers = f"/bytes/{commit}/{quote(name)}", {"X-Repo-Commit": commit, "X-Linked-Etag": etag}
            if not name.endswith(LARGE):
                return 307, {**headers, "Location": location}, b"Moved"
            return (
                302,
                {**headers, "Location": self.url("storage") + location, "X-Linked-Size": len(contents)},
                b"Moved",
            )
        headers = {"ETag": etag, "X-Repo-Commit": commit} if request.server == "hub" else {"ETag": '"opaque"'}
        if not (request.range and self.serves_ranges):
            return 200, headers, contents
        first = int(request.range.removeprefix("bytes=").removesuffix("-"))
        return 206, {**headers, "Content-Range": f"bytes {first}-{len(contents) - 1}/{len(contents)}"}, contents[first:]
