import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pooch
import pytest

from equimix.datasets._downloads import catalogue


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content, fault = self.server.files[self.path], self.server.fault
        if fault == "gone":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:10], "changed": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder of downloads, and an empty cache."""
    monkeypatch.setenv("EQUIMIX_DATA", str(tmp_path / "downloads"))
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "downloads"


@pytest.fixture
def publisher(folder, monkeypatch):
    """A server on loopback. `publish` serves a file and enters it in the catalogue."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:

        def publish(key, name, content):
            server.files[f"/{name}"] = content
            entry = {"url": f"http://127.0.0.1:{server.server_port}/{name}", "bytes": len(content)}
            entry |= {"sha256": hashlib.sha256(content).hexdigest(), "licence": "CC0", "citation": "Doe <b>2020</b>"}
            monkeypatch.setitem(catalogue()["files"], key, entry)

        server.files, server.requests, server.fault, server.publish = {}, [], None, publish
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
