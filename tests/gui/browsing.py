"""Runs `gpupick gui` and uses it with mouse and keys, for the tests and the benchmark."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpupick.formats import read_labels
from tests.gui.browsers import PATIENCE_S
from tests.gui.working import distance_px

ROOT = Path(__file__).parents[2]
GIVEN = ("--model", "given.npz", "--out", "work", "--backend", "cpu")
_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def saved(path):
    if not any(Path(path).glob("*.star")) and not Path(path).is_file():
        return []
    read = read_labels(path, None, negatives=True)
    return [xy for picks in read.picks.values() for xy in picks.xy.tolist()]


def central(picks):
    return min(picks, key=lambda xy: distance_px([xy], [(258, 210)]))


def empty_place(picks):
    places = np.mgrid[60:360:10, 60:360:10].reshape(2, -1).T
    return max(places, key=lambda xy: distance_px(picks, [xy])).tolist()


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


def _shown(selector):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return f"{found}.filter((one) => one.checkVisibility())"


class Tab:
    """Every method that looks for something waits until it is there."""

    def __init__(self, browser, url, width=1366, height=768):
        self.window = browser(width, height)
        self.evaluate = self.window.evaluate
        self.window.goto(url)

    # Looking

    def ask(self, expression):
        """Evaluate a member of what `main.js` exposes."""
        return self.evaluate(f"window.gpupick.{expression}")

    def until(self, look, holds=bool):
        end_s = time.monotonic() + PATIENCE_S
        while not holds(seen := look()):
            assert time.monotonic() < end_s, (
                seen,
                self.texts("#status, #notice"),
                self.window.faults(),
            )
            time.sleep(0.02)
        return seen

    def texts(self, selector):
        """Return the text or the value of each visible element."""
        text = "one.matches('input') ? one.value : one.textContent.trim()"
        return self.evaluate(f"{_shown(selector)}.map((one) => {text})")

    def shows(self, selector, *texts):
        self.until(lambda: self.texts(selector), lambda seen: seen == list(map(str, texts)))

    def says(self, selector, part):
        return self.until(lambda: " ".join(self.texts(selector)), lambda seen: part in seen)

    def settle(self):
        """Wait until every change is saved and learned, and its picks are drawn."""
        status = "document.querySelector('#status').dataset.status"
        is_drawing = "document.querySelector('#cards').ariaBusy === 'true'"
        look = f"{_FRAMES}.then(() => !({is_drawing}) && {status} || 'busy')"
        status = self.until(lambda: self.evaluate(look), lambda status: status != "busy")
        assert status == "settled", self.texts("#notice")
        return self

    def picks(self):
        return self.ask("picks().map((pick) => pick.points[0])")

    def marks(self):
        return {kind: own for kind, own in self.ask("marks()").items() if own}

    def colours_near(self, xy):
        """Return those that the overlay has around a point of the micrograph."""
        self.evaluate(_FRAMES)
        x, y = self.ask(f"toScreen({list(xy)})")
        context = "document.querySelector('#overlay').getContext('2d')"
        data = self.evaluate(f"[...{context}.getImageData({x - 30}, {y - 30}, 60, 60).data]")
        pixels = np.reshape(data, (-1, 4))
        return {"#" + bytes(rgb).hex() for rgb in pixels[pixels[:, 3] == 255, :3].tolist()}

    def box(self, selector, text="", index=0):
        """Return the left, top, width and height of an element that can be clicked."""
        fits = f"!one.disabled && one.textContent.includes({json.dumps(text)})"
        measure = "one.scrollIntoView({ block: 'nearest' }), one.getBoundingClientRect().toJSON()"
        found = f"[{_shown(selector)}.filter((one) => {fits}).at({index})].filter(Boolean)"
        look = f"{_FRAMES}.then(() => {found}.map((one) => ({measure})))"
        (box,) = self.until(lambda: self.evaluate(look))
        return np.array([box[side] for side in ("left", "top", "width", "height")])

    def middle_of(self, selector, text="", index=0):
        box = self.box(selector, text, index)
        return box[:2] + box[2:] / 2

    def on_screen(self, xy):
        return self.box("#viewer")[:2] + self.ask(f"toScreen([{xy[0]}, {xy[1]}])")

    # Using

    def click_at(self, place, button="left", count=1):
        self.window.move(*place)
        for n in range(1, count + 1):
            self.window.button(button, True, n)
            self.window.button(button, False, n)

    def click_on(self, selector, text="", index=0, count=1):
        self.click_at(self.middle_of(selector, text, index), count=count)

    def click(self, xy, button="left", count=1):
        """Click a point of the micrograph."""
        self.click_at(self.on_screen(xy), button, count)

    def drag_over(self, first, *rest):
        self.window.move(*first)
        self.window.button("left", True)
        for start, end in zip((first, *rest), rest, strict=False):
            for place in np.linspace(start, end, 4)[1:]:
                self.window.move(*place)
        self.window.button("left", False)

    def drag(self, *points):
        self.drag_over(*map(self.on_screen, points))

    @contextmanager
    def holding(self, *keys):
        for key in keys:
            self.window.key(key, True)
        yield
        for key in reversed(keys):
            self.window.key(key, False)

    @contextmanager
    def within_one_frame(self):
        """Hold back the next frame, as a busy machine does."""
        self.evaluate(
            f"""{_FRAMES}.then(() => {{
              const [usual, held] = [requestAnimationFrame, []];
              window.requestAnimationFrame = (draw) => held.push(draw);
              window.letFramesGo = () => {{
                window.requestAnimationFrame = usual;
                held.forEach((draw) => requestAnimationFrame(draw));
              }};
            }})"""
        )
        yield
        self.evaluate("letFramesGo()")

    def press(self, *chords):
        for chord in chords:
            with self.holding(*(chord.split("+") if len(chord) > 1 else chord)):
                pass

    def type(self, selector, text):
        """Replace what a box holds, key by key."""
        self.click_on(selector)
        self.press("Control+a", "Backspace", *text)

    def enter(self, selector, text):
        self.type(selector, text)
        self.press("Enter")

    def open_classes(self):
        """Wait until the progress bar has gone, since that moves the cards."""
        self.press("c")
        self.box("#members button")
        self.shows("#classes progress")

    def pick_all(self):
        """Return what the dialog then says."""
        self.settle().click_on("#open-picking")
        self.click_on("#start-picking")
        self.settle()
        outcome = self.says("#picking .outcome", "Done")
        self.press("Escape")
        self.shows("dialog")
        return outcome
