import hashlib
import http.server
import os
import threading

import pytest

import wattbook as wb
from wattbook.traces import fetching

BODY = b"x" * 100_000


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server in the publishers' place. It cuts part 1 short."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if "missing" in self.path else 200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write(BODY[:999] if "part-00001" in self.path else BODY)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WATTBOOK_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WATTBOOK_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        server.shutdown()


def files(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_whole_file_is_fetched_once(mirror, command):
    for _ in range(2):
        done = command("fetch", "google-2011", "--parts", 1)
        assert done.returncode == 0
        assert hashlib.sha256(BODY).hexdigest() in done.stderr
    assert mirror == ["/google-2011/task_events/part-00000-of-00500.csv.gz"]


def test_a_broken_download_leaves_no_partial_file(mirror, command, tmp_path):
    done = command("fetch", "google-2011")
    assert (done.returncode, files(tmp_path)) == (1, ["part-00000-of-00500.csv.gz"])
    assert "could not fetch" in done.stderr


def test_a_missing_file_is_an_error(mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("WATTBOOK_MIRROR", os.environ["WATTBOOK_MIRROR"] + "/missing")
    with pytest.raises(wb.InputError, match="404"):
        wb.fetch(["google-2011"])
    assert files(tmp_path) == []


def test_the_publishers_checksum_is_enforced(mirror, monkeypatch, tmp_path):
    with pytest.raises(wb.InputError, match="checksum"):
        wb.fetch(["alibaba-2018"])
    assert files(tmp_path) == []
    entry = fetching.catalogue()["alibaba-2018"] | {"sha256": hashlib.sha256(BODY).hexdigest()}
    monkeypatch.setattr(fetching, "catalogue", lambda: {"alibaba-2018": entry})
    assert wb.fetch()[0].read_bytes() == BODY
