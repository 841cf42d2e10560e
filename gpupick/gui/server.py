"""Serves the workbench over HTTP to one user of a shared machine.

The token is the first part of every path. A cookie would also go to any other server on localhost.
"""

import hmac
import os
import secrets
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import flask
import waitress
from flask import request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from gpupick.drawing.pages import render
from gpupick.errors import GpupickError, UsageError
from gpupick.gui import requests
from gpupick.gui.opening import given_masks
from gpupick.gui.wording import for_gui
from gpupick.gui.workbench import Workbench

LOOPBACK = "127.0.0.1"
_HOST_NAMES = (LOOPBACK, "localhost", "[::1]")  # at any port, as a tunnel may change it
_WAIT_S, _HANG_UP_S = 20.0, 0.1
_THREADS = 12  # each visible tab holds one for its long poll
_MAX_BODY_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server:
    """Serves from construction until the process ends. Port 0 means any free port."""

    def __init__(self, bench: Workbench, port: int = 0) -> None:
        token = secrets.token_urlsafe(24)
        try:
            server = waitress.create_server(
                application(bench, token),
                host=LOOPBACK,
                port=port,
                threads=_THREADS,
                channel_request_lookahead=1,  # lets a request detect a closed connection
                max_request_body_size=_MAX_BODY_BYTES,
            )
        except OSError as error:
            raise UsageError(
                f"port {port} cannot be used ({error.strerror}); give another --port"
            ) from None
        self.port = int(server.effective_port)
        self.url = f"http://{LOOPBACK}:{self.port}/{token}/"
        threading.Thread(target=server.run, daemon=True).start()

    @contextmanager
    def opened_in_browser(self, folder: Path) -> Iterator[None]:
        """Redirect through a private file, as other users can read a browser's command line."""
        with tempfile.NamedTemporaryFile("w", suffix=".html", dir=folder) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={self.url}">')
            file.flush()
            webbrowser.open(Path(file.name).absolute().as_uri())
            yield


def has_screen() -> bool:
    """Without a display, a text browser would take over the terminal."""
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def application(bench: Workbench, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_blueprint(_routes(bench), url_prefix=f"/{token}")

    @app.before_request
    def admit() -> None:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in _HOST_NAMES:
            flask.abort(403, "this server answers only as localhost")
        if origin != f"http://{host}" and (origin or request.method not in ("GET", "HEAD")):
            flask.abort(403, "this server answers only its own GUI")
        given = request.path.split("/")[1].encode(errors="replace")
        if not hmac.compare_digest(given, token.encode()):
            flask.abort(403, "open the whole address that gpupick gui printed when it last started")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(GpupickError)
    def explain(error: GpupickError) -> ResponseReturnValue:
        status = 400 if isinstance(error, UsageError) else 422
        return _text(for_gui(error), status)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> ResponseReturnValue:
        return _text(error.description or error.name, error.code or 500)

    return app


def _text(message: str, status: int) -> flask.Response:
    return flask.Response(message.encode(errors="replace"), status, mimetype="text/plain")


def _body() -> dict[str, Any]:
    if not isinstance(body := request.get_json(), dict):
        raise UsageError("the request must be a JSON object")
    return body


def _routes(bench: Workbench) -> flask.Blueprint:
    routes, session, viewer = flask.Blueprint("gui", __name__), bench.session, bench.viewer
    paused = bench.follower.paused

    @routes.get("/")
    def page() -> str:
        return render(
            "gui/templates/page.html",
            out=os.fsencode(session.setup.out).decode(errors="replace"),
            of_filaments=session.traces_filaments,
            has_masks=bool(given_masks(session.current()[0].settings, session.setup.out)),
        )

    @routes.get("/state")
    def state() -> ResponseReturnValue:
        after, end_s = request.args.get("after", -1, int), time.monotonic() + _WAIT_S
        has_gone = request.environ.get("waitress.client_disconnected", bool)
        while not (bench.revision.wait_past(after, _HANG_UP_S) or has_gone()):
            if time.monotonic() > end_s:
                break
        return bench.state()

    @routes.get("/micrographs")
    def rows() -> ResponseReturnValue:
        return bench.survey.rows(request.args.get("after", 0, int))

    @routes.get("/micrographs/<int:number>")
    def header(number: int) -> ResponseReturnValue:
        return viewer.header(number)

    @routes.get("/micrographs/<int:number>/picture")
    @paused()
    def picture(number: int) -> ResponseReturnValue:
        low_pass_px = requests.number(request.args.get("lowPass", type=float), 0.1, 1e5)
        jpeg, step_px = viewer.picture(number, low_pass_px)
        return flask.Response(jpeg, mimetype="image/jpeg", headers={"X-Step": repr(step_px)})

    @routes.get("/micrographs/<int:number>/thumbnail")
    def thumbnail(number: int) -> ResponseReturnValue:
        return flask.Response(viewer.thumbnail(number), mimetype="image/jpeg")

    @routes.get("/micrographs/<int:number>/peaks")
    @paused()
    def peaks(number: int) -> ResponseReturnValue:
        return viewer.peaks(number)

    @routes.get("/micrographs/<int:number>/marks")
    def marks(number: int) -> ResponseReturnValue:
        return viewer.marks(number)

    @routes.post("/acts")
    @paused()
    def act() -> ResponseReturnValue:
        """The response includes the marks of the micrograph "inView", to save a round trip."""
        body = _body()
        name, in_view = requests.text(body.get("id")), body.get("inView")
        if body.get("type") in ("undo", "redo"):
            bench.set_undone(name, body["type"] == "undo")
        elif body.get("type") == "classes":
            bench.choose_classes(name, requests.class_choices(body.get("choices")))
        else:
            bench.do(name, lambda: requests.edits(bench.acts, body))
        shown = None
        with suppress(GpupickError):  # the act is saved, even if its result cannot be shown
            shown = None if in_view is None else viewer.marks(requests.whole(in_view))
        return {"state": bench.state(), "saved": shown}

    @routes.get("/classes")
    def classes() -> ResponseReturnValue:
        return bench.classes.described()

    @routes.get("/classes/<key>")
    def members(key: str) -> ResponseReturnValue:
        return bench.classes.gallery(key, session.listing)

    @routes.post("/classes")
    def classify() -> ResponseReturnValue:
        bench.classify()
        return {"state": bench.state()}

    @routes.post("/picking")
    def pick_all() -> ResponseReturnValue:
        bench.pick_all()
        return {"state": bench.state()}

    @routes.post("/picking/stop")
    def stop_picking() -> ResponseReturnValue:
        bench.stop_picking()
        return {"state": bench.state()}

    return routes
