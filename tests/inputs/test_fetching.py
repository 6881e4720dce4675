import gzip
import hashlib
import http.server
import os
import threading
from types import SimpleNamespace

import pytest

import wattbook as wb
from wattbook.inputs import fetching

BODY = gzip.compress(bytes(range(256)) * 400, compresslevel=0)
PART = "/google-2011/task_events/part-00000-of-00500.csv.gz"
LIST = "/google-2011/SHA256SUM"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server in the publishers' place. It cuts part 1 short, and first gives any `answers` set."""
    site = SimpleNamespace(requests=[], answers={})

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            usual = 404 if "missing" in self.path or self.path == LIST else 200, BODY
            status, body = (site.answers.get(self.path) or [usual]).pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:999] if "part-00001" in self.path else body)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WATTBOOK_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WATTBOOK_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield site
        server.shutdown()


def files(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_whole_file_is_fetched_once(mirror, command):
    for _ in range(2):
        done = command("fetch", "google-2011", "--parts", 1)
        assert done.returncode == 0
        assert hashlib.sha256(BODY).hexdigest() in done.stderr
    assert mirror.requests == [LIST, PART]


def test_one_name_needs_no_list(mirror):
    (path,) = wb.fetch("google-2011", 1)
    assert path.read_bytes() == BODY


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


@pytest.mark.parametrize(
    ("body", "message"), [(b"\n<!DOCTYPE html><title>Log in</title>", "web page"), (b"Please log in", "gzip")]
)
def test_what_is_not_the_data_is_not_kept(mirror, tmp_path, body, message):
    mirror.answers[PART] = [(200, body)]
    with pytest.raises(wb.InputError, match=message):
        wb.fetch(["google-2011"], 1)
    assert files(tmp_path) == []


def test_a_page_that_was_kept_earlier_is_replaced_but_a_users_file_is_not(mirror, write):
    page = write("<html>Log in</html>", f"data{PART}")
    wb.fetch(["google-2011"], 1)
    assert page.read_bytes() == BODY
    mine = write("my own cut", "data/alibaba-2018/batch_task.tar.gz")
    with pytest.raises(wb.InputError, match="move it away"):
        wb.fetch(["alibaba-2018"])
    assert mine.read_text() == "my own cut"


def test_a_busy_server_is_tried_again_and_the_file_gets_the_usual_permissions(mirror, write):
    mirror.answers[PART] = [(503, b"busy")]
    (path,) = wb.fetch(["google-2011"], 1)
    assert (path.read_bytes(), path.stat().st_mode) == (BODY, write("any file").stat().st_mode)


@pytest.mark.parametrize("address", ["127.0.0.1:9/data", "/some/folder", "http://"])
def test_a_bad_mirror_is_named(mirror, monkeypatch, address):
    monkeypatch.setenv("WATTBOOK_MIRROR", address)
    with pytest.raises(wb.InputError, match="WATTBOOK_MIRROR must be"):
        wb.fetch(["alibaba-2018"])


@pytest.mark.parametrize("prefix", [" ", "*", " ./"])
def test_googles_list_of_checksums_is_enforced(mirror, prefix):
    lines = [
        f"{hashlib.sha256(body).hexdigest()} {prefix}task_events/part-00000-of-00500.csv.gz\n"
        for body in (b"x", BODY)
    ]
    mirror.answers[LIST] = [(200, line.encode()) for line in lines]
    with pytest.raises(wb.InputError, match="publisher's checksum"):
        wb.fetch(["google-2011"], 1)
    assert wb.fetch(["google-2011"], 1)[0].read_bytes() == BODY


def test_the_gpu_trace_is_fetched_with_its_nodes(mirror):
    with pytest.raises(wb.InputError, match="wattbook fetch gpu"):
        wb.datasets.gpu_pods_file()
    assert wb.fetch(["gpu"]) == [wb.datasets.gpu_pods_file(), wb.datasets.gpu_nodes_file()]


def test_a_data_set_of_named_files_is_fetched_whole_and_then_read(mirror):
    for code, grams in {"ger": 300, "fr": 50}.items():
        text = f"Time,Carbon Intensity\n2020-01-01 00:00:00,{grams}\n2020-01-01 00:30:00,{grams + 2}\n"
        mirror.answers[f"/wait-awhile/{code}_ci.csv"] = [(200, text.encode())]
    with pytest.raises(wb.InputError, match="wattbook fetch wait-awhile"):
        wb.datasets.wait_awhile_carbon("france")
    with pytest.raises(wb.InputError, match="--parts"):
        wb.fetch(["wait-awhile"], 1)
    wb.fetch(["wait-awhile"])
    assert wb.datasets.wait_awhile_carbon("germany").tolist() == [300, 302]
    assert wb.datasets.wait_awhile_carbon("france").tolist() == [50, 52]
    with pytest.raises(wb.InputError, match="region"):
        wb.datasets.wait_awhile_carbon("spain")
