"""Debian's Chromium and Firefox behind one small interface: open, evaluate, and real input."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

PATIENCE_S = 120  # Numba may have to compile, on a busy machine
_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync")


def _program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"the GUI's tests need {names[0]} on the PATH"
    return path


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = _program("chromium", "chromium-browser")
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield lambda width, height: ChromiumWindow(browser, width, height)


class ChromiumWindow:
    """`faults` returns its script errors, and what its policy refused."""

    def __init__(self, browser, width, height):
        self.page, faults = browser.new_page(viewport={"width": width, "height": height}), []
        self.page.set_default_timeout(1000 * PATIENCE_S)
        self.page.on("pageerror", lambda error: faults.append(str(error)))
        self.page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        self.goto, self.reload, self.close = self.page.goto, self.page.reload, self.page.close
        self.evaluate, self.move, self.faults = (
            self.page.evaluate,
            self.page.mouse.move,
            faults.copy,
        )

    def button(self, name, is_down, count=1):
        (self.page.mouse.down if is_down else self.page.mouse.up)(button=name, click_count=count)

    def key(self, name, is_down):
        (self.page.keyboard.down if is_down else self.page.keyboard.up)(name)

    def scroll(self, by_px):
        self.page.mouse.wheel(0, by_px)


@contextmanager
def firefox():
    """Playwright drives only a build of its own, so this speaks Firefox's Marionette protocol."""
    with tempfile.TemporaryDirectory() as profile:
        Path(profile, "user.js").write_text('user_pref("marionette.port", 0);\n')
        command = [_program("firefox-esr", "firefox"), "--headless", "--marionette"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "--no-remote", "--profile", profile], **quiet) as process:
            try:
                port, end_s = (
                    Path(profile, "MarionetteActivePort"),
                    time.monotonic() + PATIENCE_S,
                )
                while not (port.exists() and port.read_text()):
                    assert process.poll() is None and time.monotonic() < end_s
                    time.sleep(0.05)
                with socket.create_connection(("127.0.0.1", int(port.read_text()))) as connection:
                    session = Marionette(connection)
                    yield lambda width, height: FirefoxWindow(session, width, height)
                    session.send("Marionette:Quit")
                    process.wait(PATIENCE_S)
            finally:
                process.kill()


class Marionette:
    def __init__(self, connection):
        connection.settimeout(2 * PATIENCE_S)
        self._connection, self._replies = connection, connection.makefile("rb")
        self._read()
        self.send("WebDriver:NewSession", timeouts={"script": 1000 * PATIENCE_S})

    def send(self, command, **parameters):
        data = json.dumps([0, 0, command, parameters]).encode()
        self._connection.sendall(b"%d:%s" % (len(data), data))
        _, _, error, result = self._read()
        assert not error, error["message"]
        return result.get("value") if isinstance(result, dict) else result

    def _read(self):
        length = b"".join(iter(lambda: self._replies.read(1) or b":", b":"))
        return json.loads(self._replies.read(int(length)))


class FirefoxWindow:
    """There is only one. It notes script errors from when its document has loaded."""

    _KEYS = {  # noqa: RUF012
        "Backspace": "\ue003", "Tab": "\ue004", "Enter": "\ue006", "Shift": "\ue008",
        "Control": "\ue009", "Escape": "\ue00c", "ArrowLeft": "\ue012", "ArrowUp": "\ue013",
        "ArrowRight": "\ue014", "ArrowDown": "\ue015",
    }  # fmt: skip
    _NOTE_FAULTS = """(window.faults = [], ["error", "unhandledrejection"].forEach((type) =>
      addEventListener(type, (event) => faults.push(String(event.reason ?? event.message)))))"""

    def __init__(self, session, width, height):
        self._send, self._place = session.send, {"x": 0, "y": 0}
        self._send("WebDriver:SetWindowRect", width=width, height=height + 85)

    def goto(self, url):
        self._send("WebDriver:Navigate", url=url)
        self.evaluate(self._NOTE_FAULTS)

    def reload(self):
        assert not self.faults()
        self._send("WebDriver:Refresh")
        self.evaluate(self._NOTE_FAULTS)

    def close(self):
        self._send("WebDriver:Navigate", url="about:blank")

    def faults(self):
        return self.evaluate("window.faults")

    def evaluate(self, expression):
        return self._send("WebDriver:ExecuteScript", script=f"return ({expression})", args=[])

    def move(self, x, y):
        self._place = {"x": round(x), "y": round(y)}
        self._perform("pointer", type="pointerMove", **self._place)

    def button(self, name, is_down, count=1):
        kind = "pointerDown" if is_down else "pointerUp"
        self._perform("pointer", type=kind, button={"left": 0, "right": 2}[name])

    def key(self, name, is_down):
        kind = "keyDown" if is_down else "keyUp"
        self._perform("key", type=kind, value=self._KEYS.get(name, name))

    def scroll(self, by_px):
        self._perform("wheel", type="scroll", deltaX=0, deltaY=by_px, **self._place)

    def _perform(self, device, **action):
        source = {"type": device, "id": device, "actions": [action]}
        self._send("WebDriver:PerformActions", actions=[source])
