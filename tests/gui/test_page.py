"""The real command and its real page, used with mouse and keys in Chromium."""

import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import Error, expect

from gpupick.formats import read_labels
from gpupick.formats.filaments import lines_of
from tests.filaments import specimens
from tests.gui.browsing import Tab, chromium, served
from tests.support import SPECIMEN, micrograph, run

CALL = ("mics", "--model", "given.npz", "--out", "work", "--backend", "cpu")
MARKUP = "<img src=x onerror=alert(1)> & 'é'"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser, project, small_model):
    small_model.save("given.npz")
    tabs = []

    def opened(url):
        tabs.append(Tab(browser, url))
        return tabs[-1].settle()

    yield opened
    for tab in tabs:
        tab.page.close()
    assert not [fault for tab in tabs for fault in tab.faults]


def saved(path):
    return [xy for picks in read_labels(path, None).picks.values() for xy in picks.xy.tolist()]


def drawn_near(tab, xy):
    """Return the colours that the overlay has around a point."""
    x, y = tab.ask("viewer", f"m.toScreen({list(xy)})")
    script = f"[...overlay.getContext('2d').getImageData({x - 30}, {y - 30}, 60, 60).data]"
    pixels = np.reshape(tab.page.evaluate(script), (-1, 4))
    return {tuple(rgb) for rgb in pixels[pixels[:, 3] == 255, :3].tolist()}


def test_from_nothing_to_picks_of_the_whole_set(open_tab):
    with served("mics", "--out", "work") as server:
        requested = []
        tab = open_tab(server.url)
        tab.page.on("request", lambda request: requested.append(request.url))
        tab.page.reload()
        assert len(tab.settle().picks()) == pytest.approx(SPECIMEN.count, abs=5)
        assert float(tab["#diameter-value"].input_value()) == pytest.approx(150, rel=0.25)

        tab["#open-classes"].click()
        tab["#class-cards img"].first.click()
        tab["#class-cards button.mistakes"].last.click()
        tab["text=Learn from 1 kept and 1 rejected"].click()
        expect(tab["#undo"]).to_be_enabled()
        assert len(saved("work/marked_particles")) > len(saved("work/marked_mistakes")) > 0

        n_picks = len(tab.settle().picks())
        expect(tab["#status"]).to_contain_text("pick all to write")
        tab["#open-picking"].click()
        tab["#start-picking"].click()
        expect(tab["#picking .outcome"]).to_contain_text("in 3 micrographs")
        expect(tab["#status"]).to_contain_text("the files hold these picks")
        expect(tab[".row span.picks"].first).to_have_text(str(n_picks))
        assert len(saved("work/m0_autopick.star")) == n_picks
        assert "3 up to date" in run(*shlex.split(tab["#command"].inner_text())[1:]).output
        assert all(url.startswith((server.url, "data:")) for url in requested)
        server.terminate()
        assert server.wait() == 0


def test_mouse_marks_paints_and_undoes_at_any_zoom(open_tab):
    with served(*CALL) as server:
        tab = open_tab(server.url)
        first_model, before = Path("work/model.npz").read_bytes(), np.array(tab.picks())
        wrong = before[np.argmin(np.hypot(*(before - (258, 210)).T))].tolist()
        assert (0x5C, 0xC8, 0xFF) in drawn_near(tab, wrong)
        tab.page.mouse.move(*tab.on_screen(wrong))
        tab.page.mouse.wheel(0, -400)
        tab.page.wait_for_timeout(100)
        start = tab.on_screen(wrong)
        tab.drag(wrong, (wrong[0] + 20, wrong[1]))
        assert tab.on_screen(wrong)[0] - start[0] > 40  # zoomed in, and then dragged
        tab.page.mouse.dblclick(*tab.on_screen((wrong[0] + 5, wrong[1])), button="right")
        tab.settle()
        np.testing.assert_allclose(saved("work/marked_mistakes"), [wrong], atol=0.51)
        assert not Path("work/marked_particles").exists()
        assert (0xFF, 0x6B, 0x4A) in drawn_near(tab, wrong)
        assert np.hypot(*(np.array(tab.picks()) - wrong).T).min() > 15
        assert Path("work/model.npz").read_bytes() != first_model
        tab["[value=mistakes][name=layer]"].uncheck()
        assert (0xFF, 0x6B, 0x4A) not in drawn_near(tab.settle(), wrong)
        tab["#undo"].click()
        expect(tab["#count-mistakes"]).to_have_text("0")

        tab["#fit"].click()
        tab["#tools >> text=Mask"].first.click()
        tab.drag((20, 100), (490, 100))
        y = np.array(tab.settle().picks())[:, 1]
        assert (abs(before[:, 1] - 100) < 25).any() and not (abs(y - 100) < 25).any()
        expect(tab["#paint-mask"]).to_be_visible()

        tab["#threshold"].fill("1")
        expect(tab["#count-picks"]).to_have_text("0")
        tab["#reset-threshold"].click()
        expect(tab["#count-picks"]).to_have_text(str(len(y)))
        box = tab["#diameter"].bounding_box()
        x, y = box["x"] + box["width"] * 0.7, box["y"] + box["height"] / 2
        tab.page.mouse.click(x, y)
        tab.settle().page.mouse.down()
        for end in (x + 20, x):  # a slider that returns to its place must not be left saving
            tab.page.mouse.move(end, y)
        tab.page.mouse.up()
        tab.settle()["#diameter-value"].fill("165")
        tab.press("Enter")
        assert tab.settle().ask("store", "m.store.peaks.diameter") == 33


def test_keys_alone_do_the_work_and_a_reload_a_tab_or_a_kill_loses_none(open_tab):
    with served(*CALL) as server:
        tab, other = open_tab(server.url), open_tab(server.url + "#2")
        held = []
        tab.page.route("**/2/picture*", lambda route: held.append(route))
        tab.press("ArrowRight")
        tab.settle().press("ArrowRight")
        expect(tab["#loading"]).to_be_visible()
        expect(tab["#status"]).to_have_text("Loading")
        tab.page.unroute_all()
        for route in held:
            with suppress(Error):
                route.continue_()
        expect(tab["#loading"]).to_be_hidden()
        tab.press("ArrowLeft")
        tab.settle().press("2", "d", "d", "s", "Enter")
        expect(other["#count-mistakes"]).to_have_text("1")
        np.testing.assert_allclose(saved("work/marked_mistakes/m1.star"), [(288, 225)], atol=15)
        tab.settle().press("Control+z")
        expect(other["#count-mistakes"]).to_have_text("0")
        tab.press("Control+Shift+z")
        expect(tab["#count-mistakes"]).to_have_text("1")

        tab["#threshold"].fill("1")  # then even sure picks are in doubt
        expect(tab["#cards .card"].first).to_be_visible()
        tab.settle().press("y")
        expect(other["#count-particles"]).to_have_text("1")
        (xy,) = saved("work/marked_particles")
        assert np.hypot(*(micrograph(1).particles.xy - xy).T).min() < 5
        tab.page.reload()
        expect(tab["#position"]).to_have_text("2 of 3")
        expect(tab["#count-particles"]).to_have_text("1")
        server.kill()
        expect(tab["#offline"]).to_be_visible()
    with served(*CALL) as server:
        tab = open_tab(server.url + "#2")
        expect(tab["#count-particles"]).to_have_text("1")
        expect(tab["#count-mistakes"]).to_have_text("1")
        expect(tab["#threshold-value"]).to_have_text("1.00")


def test_long_list_with_a_bad_file_whose_name_is_markup(open_tab):
    Path(f"mics/{MARKUP}.mrc").write_bytes(b"no image")
    for i in range(2000):
        Path(f"mics/z{i:04}.mrc").hardlink_to("mics/m0.mrc")
    with served("mics", "--model", "given.npz", "--out", "<b>work") as server:
        tab = open_tab(server.url)
        expect(tab["#bad"]).to_contain_text(f"mics/{MARKUP}.mrc: ")
        expect(tab[".row"].first).to_have_attribute("title", MARKUP)
        expect(tab[".row .bad"].first).to_be_visible()
        expect(tab["header"]).to_contain_text("<b>work")
        assert tab["img[src=x]"].count() == 0 and tab[".row"].count() < 40
        tab["#search"].fill("Z1999")
        expect(tab[".row"]).to_have_count(1)
        tab.press("Enter")
        expect(tab["#position"]).to_have_text("2,004 of 2,004")
        assert len(tab.settle().picks()) > 30

        tab["#open-picking"].click()
        tab["#start-picking"].click()
        expect(tab["#picking .outcome"]).to_contain_text("Picking: ")
        tab["#stop-picking"].click()
        expect(tab["#picking .outcome"]).to_contain_text("Stopped")
        assert 0 < len(list(Path("<b>work").glob("*_autopick.star"))) < 2003


def test_list_that_cannot_be_fetched_is_asked_for_again(open_tab):
    with served(*CALL) as server:
        tab = open_tab(server.url)
        tab.page.route("**/micrographs", lambda route: route.abort(), times=1)
        tab.page.reload()
        expect(tab[".row"]).to_have_count(3)


def test_filaments_are_shown_drawn_deleted_and_picked(open_tab, project):
    line = [(60, 90), (300, 170), (560, 220)]
    specimens.save(project / "f", "m", specimens.drawn(line, [(80, 440), (550, 350)]))
    with served("f/mics", "--filament-width", "80A", "--out", "work") as server:
        tab = open_tab(server.url)
        expect(tab["#count-picks"]).to_have_text("2")
        for point in (*line, line[-1]):
            tab.click(point)
        tab.settle()
        (drawn,) = read_labels("work/marked_particles", None).picks.values()
        np.testing.assert_allclose(lines_of(drawn), [line], atol=1)
        tab.click((315, 395), "right")
        expect(tab["#count-mistakes"]).to_have_text("1")
        expect(tab["#count-picks"]).to_have_text("1")
        tab.click((200, 417), "right")
        expect(tab["#count-mistakes"]).to_have_text("0")
        tab["#open-picking"].click()
        tab["#start-picking"].click()
        expect(tab["#picking .outcome"]).to_contain_text("segments in 1 micrograph")
        (segments,) = read_labels("work", None).picks.values()
        assert len(lines_of(segments)) == 2
        assert "1 up to date" in run(*shlex.split(tab["#command"].inner_text())[1:]).output
