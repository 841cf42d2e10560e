"""Runs `gpupick gui` and drives its page in Chromium, for the tests and the benchmark."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PATIENCE_MS = 120_000  # Numba may have to compile, on a busy machine
_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync")
_UNTIL_IDLE = """async (patience) => {
  const status = () => document.querySelector("#status").dataset.status ?? "busy";
  const end = performance.now() + patience;
  await new Promise(requestAnimationFrame);
  while (status() === "busy" && performance.now() < end) {
    await new Promise((done) => setTimeout(done, 20));
  }
  return status();
}"""

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "the page's tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


@contextmanager
def served(*arguments, **options):
    """Yield the process of `gpupick gui`, with its `url`."""
    command = [sys.executable, "-m", "gpupick", "gui", *map(str, arguments), "--no-browser"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, **options) as server:
        try:
            server.url = next(m[0] for line in server.stdout if (m := re.search(r"http\S+", line)))
            yield server
        finally:
            server.kill()


class Tab:
    """One tab of the page. `faults` gathers its script errors, and what its policy refused."""

    def __init__(self, browser, url, width=1280, height=800):
        self.page = browser.new_page(viewport={"width": width, "height": height})
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on(
            "console", lambda line: "Policy" in line.text and self.faults.append(line.text)
        )
        self.page.goto(url)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def ask(self, module, expression):
        """Evaluate an expression on `m`, which is one of the page's modules."""
        return self.page.evaluate(f"import('./static/{module}.js').then(m => {expression})")

    def settle(self):
        """Wait until every change is saved and learned, and its picks are drawn."""
        status = self.page.evaluate(_UNTIL_IDLE, PATIENCE_MS)
        assert status == "settled", self["#notice"].text_content()
        return self

    def picks(self):
        return self.ask("micrograph", "m.picks().map(pick => pick.points[0])")

    def on_screen(self, xy):
        box = self["#viewer"].bounding_box()
        x, y = self.ask("viewer", f"m.toScreen([{xy[0]}, {xy[1]}])")
        return box["x"] + x, box["y"] + y

    def click(self, xy, button="left"):
        self.page.mouse.click(*self.on_screen(xy), button=button)

    def drag(self, *points):
        first, *rest = map(self.on_screen, points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for place in rest:
            self.page.mouse.move(*place, steps=4)
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
