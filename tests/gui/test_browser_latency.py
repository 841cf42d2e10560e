"""The GUI when replies or frames come late, as through a tunnel or on a busy machine."""

import time

import numpy as np

from tests.filaments import specimens
from tests.gui.browsing import GIVEN, central, empty_place, saved


def test_quick_corrections_meet_their_objects_though_replies_come_late(gui):
    tab = gui("mics", *GIVEN)
    x, y = empty_place(picks := tab.picks())
    tab.tunnel.delay_s = 0.7
    tab.click((x, y))
    tab.press("Control+z")
    tab.click((x + 6, y))
    tab.click(crossed := central(picks), "right", count=2)
    tab.click(beside := (crossed[0] + 11, crossed[1]), "right")  # as on an overlapping pick
    tab.settle()
    np.testing.assert_allclose(saved("work/marked_particles"), [(x + 6, y)], atol=1)
    np.testing.assert_allclose(saved("work/marked_mistakes"), [crossed, beside], atol=1)

    tab.press("ArrowRight")
    tab.enter("#threshold-value", "1")
    tab.settle().box("#cards .card", index=2)
    tab.press("n")
    ((asked,),) = tab.marks()["mistakes"]
    time.sleep(0.1)  # the cards move up
    tab.press("Control+z", "y")
    assert tab.settle().marks() == {"particles": [[asked]]}
    tab.click_on("#cards .mistakes", count=2)
    assert len(tab.settle().marks()["mistakes"]) == 1 == len(saved("work/marked_mistakes/m1.star"))


def test_what_is_left_and_shown_again_within_one_frame_is_loaded(gui):
    tab = gui("mics", *GIVEN)
    picks = tab.picks()
    with tab.within_one_frame():
        tab.press("ArrowRight", "ArrowLeft")
    assert tab.settle().picks() == picks

    tab.open_classes()
    first, second = (tab.middle_of("#class-cards .average", index=index) for index in (0, 1))
    tab.tunnel.is_open.clear()
    tab.click_at(second)
    with tab.within_one_frame():
        tab.click_at(first)
        tab.tunnel.is_open.set()
        time.sleep(1)  # the second class's members arrive, and are no longer wanted
        tab.click_at(second)
    tab.says("#members-title", "members of class 2")


def test_broken_connections_lose_nothing_and_a_dead_server_is_told_apart(gui):
    tab = gui("mics", *GIVEN)
    tab.tunnel.delay_s = 0.7
    for key in ("ArrowRight", "c"):
        tab.press(key)
        time.sleep(0.2)
        tab.tunnel.cut()  # whatever has been asked for fails
        tab.settle()
    tab.box("#members button")
    tab.press("Escape")
    picks = tab.settle().picks()
    tab.click(picks[0], "right")
    tab.until(lambda: saved("work/marked_mistakes"))
    tab.tunnel.cut()  # it has been done, and the answer is lost
    tab.tunnel.delay_s = 0
    tab.settle().press("Control+z")
    tab.shows("#count-mistakes", 0)

    tab.settle().tunnel.is_open.clear()
    for xy in picks[:4]:
        tab.click(xy, "right")
    tab.shows("#status", "Saving 4 marks")
    tab.server.kill()
    tab.server.wait()
    tab.tunnel.is_open.set()
    tab.tunnel.cut()
    tab.says("#offline", "4 marks were not saved")
    assert not saved("work/marked_mistakes")


def test_late_replies_undo_no_key_press_and_no_typing(gui):
    tab = gui("mics", *GIVEN)
    tab.enter("#threshold-value", "0.5")
    tab.settle().tunnel.delay_s = 0.7
    tab.press("]", "]", "[")
    tab.until(lambda: tab.ask("store.state.threshold") > 0.5 and len(tab.ask("store.unsaved")) < 3)
    tab.press("[")
    assert tab.settle().texts("#threshold-value") == ["0.5"]

    tab.enter("#diameter-value", "160")
    tab.type("#diameter-value", "15")
    assert tab.settle().texts("#diameter-value") == ["15"]
    tab.press("5", "Enter")

    tab.settle().press("x", "x")
    tab.says("#notice", "Accepted 1 micrograph")
    tab.shows("#reject-this span", "Reject micrograph")


def test_filaments_follow_a_threshold_that_returns_and_stay_on_their_micrograph(gui, project):
    def set_threshold(value):
        tab.enter("#threshold-value", str(value))
        tab.until(lambda: tab.ask("store.state.threshold") == value)

    for name in "mn":
        specimens.save(project / "f", name, specimens.drawn([(80, 440), (550, 350)]))
    tab, held = gui("f/mics", "--filament-width", "80A", "--out", "work"), []
    tab.window.page.route("**/peaks", lambda request: held.append(request), times=1)
    set_threshold(0.4)
    tab.until(lambda: tab.evaluate("true") and held)
    set_threshold(0.6)
    answer_for_other = held[0].fetch()
    tab.press("Control+z")
    tab.until(lambda: tab.ask("store.state.threshold") == 0.4)
    held[0].fulfill(response=answer_for_other)
    assert tab.settle().ask("store.peaksKey").endswith(" 0.4")

    for point in ((100, 200), (500, 210), (500, 210)):
        tab.click(point)
    x, y = tab.settle().on_screen((500, 210))
    tab.window.move(x, y)
    tab.window.button("left", True)
    tab.window.move(x + 20, y)
    tab.press("ArrowRight")
    tab.settle().window.move(x + 30, y)
    tab.window.button("left", False)
    assert not tab.settle().marks() and not saved("work/marked_particles/n.star")
