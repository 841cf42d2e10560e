"""The server answers its own GUI alone, and only about the files that it was given."""

import socket
import stat
import time
import webbrowser
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from gpupick.gui import server as serving
from gpupick.gui.server import Server, application
from gpupick.gui.wording import for_gui
from tests.gui.working import PATIENCE_S, surveyed
from tests.support import run

OWN = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}  # as through a tunnel
MARK = {"id": "a", "type": "mark", "number": 0, "add": {"particles": [[[40, 50]]]}}


@pytest.fixture
def client(open_bench):
    return application(open_bench(), "secret").test_client()


def on_first(client):
    return {
        "content": client.get("/secret/micrographs/0", headers=OWN).json["content"],
        "inView": 0,
    }


def test_every_route_wants_the_token_and_its_own_host_and_origin(client):
    rules = list(client.application.url_map.iter_rules())
    assert len(rules) > 10
    for rule in rules:
        path = rule.rule.replace("<int:number>", "0").replace("<path:filename>", "main.js")
        method = "POST" if "POST" in rule.methods else "GET"
        refused = [
            (path.replace("secret", "secreT"), OWN),
            (path.removeprefix("/secret"), OWN),
            (path, {"Host": "example.org:9000", "Origin": "http://example.org:9000"}),
            (path, {"Host": "localhost.example.org"}),
            (path, OWN | {"Origin": "http://localhost:9001"}),
            (path, OWN | {"Origin": "null"}),
            *[(path, {"Host": OWN["Host"]})] * (method == "POST"),
        ]
        for target, headers in refused:
            response = client.open(target, method=method, headers=headers, json=MARK)
            assert response.status_code == 403 and "secret" not in response.text, (target, headers)
    assert not Path("work/marked_particles").exists()
    answer = client.post("/secret/acts", headers=OWN, json=MARK | on_first(client)).json
    assert answer["saved"]["marks"] == MARK["add"]


@pytest.mark.parametrize(
    "path", ["static/../server.py", "static/%2e%2e/server.py", "mics/m0.mrc", "micrographs/-1"]
)
def test_other_files_are_not_served(client, path):
    assert client.get(f"/secret/{path}", headers=OWN).status_code == 404


def test_malformed_requests_get_a_reason_and_change_nothing(client):
    before = client.get("/secret/state", headers=OWN).json
    for wrong in (
        {"id": 1},
        {"type": "another"},
        {"type": "undo"},
        {"number": 3},
        {"content": "another"},
        {"add": {"paint": []}},
        {"add": {"species/../x": [[[1, 2]]]}},
        {"add": {"particles": [[[1, float("nan")]]]}},
        {"add": {"particles": [[]]}},
        {"add": {"particles": [[[1, 2], [3, 4]]]}},
        {"type": "paint", "points": [[1, 2]], "radius": -1},
        {"type": "threshold", "value": "high"},
        {"type": "threshold", "value": 1.5},
        {"type": "pixelSize", "value": 0},
        {"type": "diameter", "value": {"px": 0}},
        {"type": "diameter", "value": {"px": 30, "angstrom": 150}},
        {"type": "classes", "choices": {"unknown": "kept"}},
        {"type": "classes", "choices": [1]},
        {"type": "curate", "numbers": [7]},
    ):
        response = client.post("/secret/acts", headers=OWN, json=MARK | on_first(client) | wrong)
        assert (response.status_code, response.mimetype) == (400, "text/plain"), wrong
    assert client.post("/secret/acts", headers=OWN, json=[]).status_code == 400
    after = client.get("/secret/state", headers=OWN).json
    assert all(after[key] == before[key] for key in ("marks", "threshold", "diameter"))


def test_polls_whose_tabs_have_gone_hold_no_thread(open_bench, monkeypatch):
    monkeypatch.setattr(serving, "_WAIT_S", 3600)
    bench = open_bench()
    surveyed(bench)
    monkeypatch.setattr(bench.revision, "advance", lambda: None)
    server = Server(bench)
    poll = f"{urlsplit(server.url).path}state?after={bench.revision.number}"
    for _ in range(30):
        with closing(HTTPConnection("127.0.0.1", server.port)) as tab:
            tab.request("GET", poll)
            time.sleep(0.02)
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_S)) as tab:
        tab.request("GET", poll.partition("?")[0])
        assert tab.getresponse().status == 200


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "give `pixel_size_angstrom`, or `diameter_px`",
            "fill in the Pixel size box, or the Diameter box",
        ),
        ("else give `diameter_angstrom=82.5`.", "else give 82.5 Å in the Diameter box."),
        ("check `filament_width_px` and `contrast`", "check the Width box and --contrast"),
    ],
)
def test_messages_point_to_the_boxes(message, shown):
    assert for_gui(message) == shown


def test_browser_is_opened_through_a_private_file(open_bench, monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    server = Server(open_bench())
    assert server.url.startswith("http://127.0.0.1:")
    with server.opened_in_browser(tmp_path):
        file = Path(opened[0].removeprefix("file://"))
        assert server.url in file.read_text() and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not file.exists()


def test_port_that_is_taken_is_named(open_bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("gui", "mics", "--model", "given.npz", "--out", "work", "--port", port)
    assert result.exit_code == 2 and f"port {port} cannot be used" in result.stderr
