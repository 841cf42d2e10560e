"""The server answers its own page alone, and only about the files that it was given."""

import socket
import stat
import webbrowser
from pathlib import Path

import pytest

from gpupick.gui.server import Server, application
from tests.support import run

OWN = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}  # as through a tunnel
MARK = {"add": {"particles": [[[40, 50]]]}}


@pytest.fixture
def client(open_bench):
    return application(open_bench(), "secret").test_client()


def test_every_route_wants_the_token_and_its_own_host_and_origin(client):
    rules = list(client.application.url_map.iter_rules())
    assert len(rules) > 15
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
    assert client.post("/secret/micrographs/0/marks", headers=OWN, json=MARK).json["particles"]


@pytest.mark.parametrize(
    "path", ["static/../server.py", "static/%2e%2e/server.py", "mics/m0.mrc", "micrographs/-1"]
)
def test_other_files_are_not_served(client, path):
    assert client.get(f"/secret/{path}", headers=OWN).status_code == 404


def test_malformed_requests_get_a_reason_and_change_nothing(client):
    before = client.get("/secret/state", headers=OWN).json
    for path, body in (
        ("micrographs/0/marks", []),
        ("micrographs/0/marks", {"add": {"paint": []}}),
        ("micrographs/0/marks", {"add": {"particles": [[[1, float("nan")]]]}}),
        ("micrographs/0/marks", {"add": {"particles": [[]]}}),
        ("micrographs/0/marks", {"add": {"particles": [[[1, 2], [3, 4]]]}}),
        ("micrographs/3/marks", MARK),
        ("micrographs/0/paint", {"points": [[1, 2]], "radius": -1}),
        ("threshold", {"threshold": "high"}),
        ("threshold", {"threshold": 1.5}),
        ("diameter", {"px": 0}),
        ("diameter", {"px": 30, "angstrom": 150}),
        ("classes/choice", {"kept": [1], "rejected": []}),
    ):
        response = client.post(f"/secret/{path}", headers=OWN, json=body)
        assert (response.status_code, response.mimetype) == (400, "text/plain"), body
    after = client.get("/secret/state", headers=OWN).json
    assert all(after[key] == before[key] for key in ("marks", "threshold", "diameter"))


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
