"""The real command and its real GUI, used with mouse and keys."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from gpupick.formats import read_labels
from gpupick.formats.filaments import lines_of
from gpupick.formats.images.mrc import write_mrc
from gpupick.formats.store import Store
from tests.filaments import specimens
from tests.gui.browsing import GIVEN, central, empty_place, saved
from tests.gui.working import distance_px, labels_in, write_list
from tests.support import SPECIMEN, micrograph, run, save_micrograph

MARKUP = "<img src=x onerror=alert(1)> & 'é'"
PICK, CROSS, FIRST_SPECIES = "#5cc8ff", "#ff6b4a", "#5dff8f"
in_firefox_too = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])


@in_firefox_too
def test_from_nothing_to_picks_of_the_whole_set(gui):
    tab = gui("mics", "--out", "work")
    assert len(tab.picks()) == pytest.approx(SPECIMEN.count, abs=5)
    assert float(tab.texts("#diameter-value")[0]) == pytest.approx(150, rel=0.25)

    tab.open_classes()
    tab.click_on("#class-cards .average", index=-1)
    tab.says("#members-title", f"members of class {len(tab.texts('#class-cards .card'))}")
    tab.click_on("#reject-rest")
    tab.says("#classes .outcome", "With every class rejected")
    for index in range(len(tab.texts("#class-cards .card")) - 1):
        tab.click_on("#class-cards .kept", index=index)
    n_members = len(tab.until(lambda: tab.texts("#members button")))
    tab.click_on("#apply-classes")
    news = tab.says("#notice", "Rejected 1 class. The picks on the 3 classified micrographs went")
    before, after = map(int, news.rstrip(".").split()[-3::2])
    assert before - after == pytest.approx(n_members, abs=3)
    assert len(saved("work/rejected_classes")) == n_members and not saved("work/marked_particles")

    tab.says("#status", "pick all to write")
    assert f"Done: {after} picks in 3 micrographs" in tab.pick_all()
    tab.says("#status", "the files hold these picks")
    np.testing.assert_allclose(saved("work/m0_autopick.star"), tab.picks(), atol=0.6)
    tab.shows(".row[aria-current=true] [data-column=picks]", len(tab.picks()))
    tab.click_on("#open-picking")
    assert "3 up to date" in run(*shlex.split(tab.texts("#command")[0])[1:]).output
    fetched = tab.evaluate("performance.getEntriesByType('resource').map(({ name }) => name)")
    assert all(url.startswith((tab.tunnel.url, "data:", "blob:")) for url in fetched)
    tab.server.terminate()
    assert tab.server.wait() == 0


@in_firefox_too
def test_mouse_marks_paints_clears_and_undoes_at_any_zoom(gui):
    tab = gui("mics", *GIVEN)
    first_model, before = Path("work/model.npz").read_bytes(), np.array(tab.picks())
    wrong = central(before.tolist())
    assert PICK in tab.colours_near(wrong)
    zoom = tab.ask("store.view.zoom")
    tab.window.move(*tab.on_screen(wrong))
    tab.window.scroll(-400)
    tab.until(lambda: tab.ask("store.view.zoom") > 1.1 * zoom)
    start = tab.on_screen(wrong)
    tab.drag(wrong, (wrong[0] + 20, wrong[1]))
    assert tab.on_screen(wrong)[0] - start[0] > 20
    tab.click((wrong[0] + 5, wrong[1]), "right")
    tab.settle()
    np.testing.assert_allclose(saved("work/marked_mistakes"), [wrong], atol=0.56)
    assert CROSS in tab.colours_near(wrong) and distance_px(tab.picks(), [wrong]) > 15
    assert Path("work/model.npz").read_bytes() != first_model
    tab.click_on(".layer", "Marked mistakes")
    assert CROSS not in tab.colours_near(wrong)

    tab.press("0", "5")
    tab.drag((wrong[0] - 40, wrong[1]), (wrong[0] + 40, wrong[1]))
    tab.shows("#count-mistakes", 0)
    tab.click_on("#undo")
    tab.shows("#count-mistakes", 1)
    tab.press("Enter", "Control+z")  # the first must not press Undo again
    tab.shows("#count-mistakes", 0)
    assert tab.settle().picks() == before.tolist()

    tab.click_on("#tools label", "Mask")
    tab.drag((20, 100), (490, 100))
    y = np.array(tab.settle().picks())[:, 1]
    assert (abs(before[:, 1] - 100) < 25).any() and not (abs(y - 100) < 25).any()
    tab.shows("#paint-mask", "")

    tab.enter("#threshold-value", "1")
    tab.shows("#count-picks", 0)
    tab.click_on("#reset-threshold")
    tab.shows("#count-picks", len(y))
    left, top, width, height = tab.settle().box("#diameter")
    knob = left + 0.7 * width, top + height / 2
    tab.click_at(knob)
    tab.settle().drag_over(knob, (knob[0] + 20, knob[1]), knob)  # it must not be left saving
    tab.settle().enter("#diameter-value", "27")
    tab.says("#notice", "27 Å is under 6 pixels here")
    tab.enter("#diameter-value", "165")
    assert tab.settle().ask("store.peaks.diameter") == 33
    tab.press("ArrowDown")  # it goes to the list, and not to the box
    tab.shows("#position", "2 of 3")
    tab.settle().shows("#diameter-value", 165)


def test_keys_alone_do_the_work_and_a_reload_a_tab_or_a_kill_loses_none(gui):
    tab = gui("mics", *GIVEN, at="#2")
    other = tab.open_another()
    tab.press("2", "d", "d", "s", "Enter")
    other.shows("#count-mistakes", 1)
    np.testing.assert_allclose(saved("work/marked_mistakes/m1.star"), [(288, 225)], atol=15)
    other.settle().click(empty_place(other.picks()))
    tab.shows("#count-particles", 1)
    tab.settle().press("Control+z")  # its own last act
    other.shows("#count-mistakes, #count-particles", 1, 0)
    tab.settle().window.reload()
    tab.settle().press("Control+Shift+z")
    other.settle().press("Control+z")
    tab.shows("#count-mistakes, #count-particles", 0, 1)

    tab.enter("#threshold-value", "1")  # then even sure picks are in doubt
    tab.settle().box("#cards .card")
    tab.press("y")
    other.shows("#count-particles", 1)
    assert distance_px(micrograph(1).particles.xy, saved("work/marked_particles")) < 5
    tab.settle().server.kill()
    tab.says("#offline", "All your changes are saved")
    tab.server.wait()
    tab = gui("mics", *GIVEN, at="#2")
    tab.shows("#count-mistakes, #count-particles, #threshold-value", 1, 1, 1)


@in_firefox_too
def test_data_set_is_sorted_plotted_and_curated_as_it_grows(gui):
    def names():
        return [name.removesuffix(".mrc") for name in tab.texts(".row .base")]

    write_list(["m2", "m0", "m1"])
    tab = gui("ctf.star", *GIVEN)
    tab.click_on("#views label", "Data set")
    tab.shows(".row [data-column=defocus]", "1.80", "2.70", "0.90")
    tab.shows(".row [data-column=verdict]", *["good"] * 3)
    for order in (["m2", "m0", "m1"], ["m1", "m0", "m2"]):
        tab.click_on("#heads button", "CTF fit")
        tab.until(names, order.__eq__)
    save_micrograph("mics/m3.mrc", micrograph(3, count=20).image)
    write_list(["m2", "m0", "m1", "m3"])
    tab.shows(".row [data-column=fit]", "7.0", "6.0", "5.0", "4.0")
    tab.until(
        lambda: tab.texts("#total")[0], lambda total: total.endswith("picks in 4 micrographs")
    )

    tab.type("#range-to", "30")
    tab.until(names, ["m3"].__eq__)
    tab.click_on("#select-all")
    tab.click_on("#reject")
    tab.type("#range-to", "")
    tab.shows(".row [data-column=dropped]", "rejected", "yes", "yes", "yes")
    tab.click_on(".row", "m1")
    with tab.holding("Shift"):
        tab.click_on(".row", "m0")
    tab.press("x")
    tab.shows(".row [data-column=dropped]", *["rejected"] * 3, "yes")
    corner, (x, y) = tab.box("#plot")[:2], tab.ask("placeOfRow(1)")
    tab.drag_over(*np.add(corner, [(x - 12, y + 12), (x + 12, y - 4)]))
    tab.shows("#n-selected", "1 selected")
    tab.press("a")
    tab.shows(".row [data-column=dropped]", "rejected", "rejected", "yes", "yes")
    assert "in 2 micrographs" in tab.pick_all()
    assert sorted(labels_in("work", "ctf.star")) == ["mics/m0", "mics/m2"]

    tab.click_on("#layouts label", "Grid")
    widths = "[...document.querySelectorAll('.row img')].map((one) => one.naturalWidth)"
    tab.until(lambda: tab.evaluate(widths), ([259] * 4).__eq__)
    tab.click_at(corner + tab.ask("placeOfRow(3)"))
    tab.shows("#file-name, #verdict", "m3.mrc", "rejected")
    grey = "document.querySelector('#picture').toDataURL()"
    n_picks, picture = len(tab.settle().picks()), tab.evaluate(grey)
    save_micrograph("mics/m3.mrc", micrograph(4).image)
    tab.until(lambda: len(tab.picks()) > n_picks + 15 and tab.evaluate(grey) != picture)


@in_firefox_too
def test_long_list_is_searched_by_keys_and_its_names_stay_text(gui):
    Path(f"mics/{MARKUP}.mrc").write_bytes(b"no image")
    long = "FoilHole_1234567_Data_7654321_7654322_20270102_0304_fractions"
    for grid in ("first", "second"):
        save_micrograph(f"mics/{grid}_{long}/{long}.mrc", micrograph(0).image)
    for i in range(2000):
        Path(f"mics/z{i:04}.mrc").hardlink_to("mics/m0.mrc")
    tab = gui("mics", "--model", "given.npz", "--out", "<b>work")
    tab.says("#bad", f"mics/{MARKUP}.mrc: ")
    tab.says(".row .base", f"{MARKUP}.mrc")
    tab.says("header", "<b>work")
    assert not tab.evaluate("document.querySelector('img[src=x]')") and len(tab.texts(".row")) < 40
    tab.type("#search", "fractions")
    tab.shows(".row .folder", "first_…/", "second_…/")
    tab.press("Tab")
    assert tab.evaluate("document.activeElement.name") == "filter"
    tab.enter("#search", "z1999.mrc")
    tab.shows("#file-name", "z1999.mrc")
    assert len(tab.settle().picks()) > 30

    tab.click_on("#open-picking")
    with Store(Path("<b>work")).locked("picks z1000"):  # so it cannot finish before the click
        tab.click_on("#start-picking")
        tab.until(lambda: any(Path("<b>work").glob("*_autopick.star")))
        tab.click_on("#stop-picking")
        tab.until(lambda: tab.ask("store.state.picking.wasStopped"))
    outcome = tab.until(
        lambda: tab.texts("#picking .outcome")[0],
        lambda text: "files hold" in text and "Stopped" in text,
    )
    assert outcome.startswith(
        f"Stopped. {len(list(Path('<b>work').rglob('*_autopick.star'))):,} of 2,00"
    )


def test_look_of_the_picture_changes_no_pick_and_survives_a_reload(gui):
    def grey():
        picture = "document.querySelector('#picture')"
        context = f"{picture}.getContext('2d')"
        data = tab.settle().evaluate(f"[...{context}.getImageData(100, 100, 80, 80).data]")
        return np.array(data[::4], float)

    write_mrc("mics/m2.mrc", micrograph(2).image, 0)
    tab = gui("mics", *GIVEN)
    usual, picks, model = grey(), tab.picks(), Path("work/model.npz").read_bytes()
    length_angstrom = int(tab.texts("#scale")[0].removesuffix(" Å").replace(",", ""))
    bar_px = tab.on_screen((length_angstrom / 5, 0))[0] - tab.on_screen((0, 0))[0]
    assert tab.box("#scale")[2] == pytest.approx(bar_px, abs=1)
    tab.click_on("#invert")
    np.testing.assert_allclose(grey(), 255 - usual, atol=3)
    tab.enter("#low-pass", "200")
    tab.until(lambda: np.diff(grey()).std() < 0.7 * np.diff(usual).std())
    mean = grey().mean()
    for slider in ("#brightness", "#circle"):
        left, top, width, height = tab.box(slider)
        tab.click_at((left + 0.9 * width, top + height / 2))
    tab.click_on("#by-score")
    changed, colours = grey(), tab.colours_near(central(picks))
    assert changed.mean() > mean + 20 and colours and PICK not in colours
    tab.window.reload()
    np.testing.assert_array_equal(grey(), changed)
    assert tab.colours_near(central(picks)) == colours and tab.picks() == picks
    assert Path("work/model.npz").read_bytes() == model

    tab.click_on("#open-species")
    tab.enter("#species-name", "ring")
    tab.says("#tools label:has(:checked)", "ring")
    tab.settle().click(place := central(picks))
    tab.shows("#species-counts output", 1)
    assert FIRST_SPECIES in tab.settle().colours_near(place)
    assert len(saved("work/marked_species/ring")) == 1 and distance_px(tab.picks(), [place]) > 15

    tab.click_on(".row", "m2")
    tab.says("#notice", "m2.mrc: its pixel size is unknown")
    tab.enter("#pixel-size", "5")
    tab.until(lambda: len(tab.picks()) > 30)


def test_filaments_are_drawn_moved_deleted_and_picked(gui, project):
    def drawn():
        tab.settle()
        return lines_of(*read_labels("work/marked_particles", None).picks.values())

    line = [(60, 90), (300, 170), (560, 220)]
    for name in "mn":
        specimens.save(project / "f", name, specimens.drawn(line, [(80, 440), (550, 350)]))
    tab = gui("f/mics", "--filament-width", "80A", "--out", "work")
    tab.shows("#count-picks", 2)
    for point in (*line[:2], (400, 60)):
        tab.click(point)
    tab.press("Control+z")  # only the last point goes
    tab.click((560, 260))
    tab.press("ArrowRight", "ArrowLeft")  # and this ends the line
    np.testing.assert_allclose(drawn(), [[*line[:2], (560, 260)]], atol=1)
    tab.drag((560, 260), line[2])
    np.testing.assert_allclose(drawn(), [line], atol=1.5)
    tab.click((315, 395), "right")
    tab.shows("#count-picks, #count-mistakes", 1, 1)
    tab.click((200, 417), "right")
    tab.shows("#count-picks, #count-mistakes", 2, 0)
    tab.click((100, 280))
    tab.click((140, 280), count=2)
    tab.says("#notice", "A drawn filament is 2.5 widths long")

    plain = tab.settle().colours_near((315, 395))
    tab.click_on(".layer", "Segments")
    assert tab.colours_near((315, 395)) > plain
    assert "segments in 2 micrographs" in tab.pick_all()
    (segments,) = read_labels("work/m_autopick.star", None).picks.values()
    shown = np.array(tab.ask("store.peaks.segments"))[:, :2]
    np.testing.assert_allclose(shown, segments.xy, atol=0.6)
    assert len(lines_of(segments)) == 2


def test_screen_disk_and_coordinate_files_agree_after_each_random_act(gui):
    def place():
        return rng.integers(30, 390, 2).tolist()

    def stroke(key):
        tab.press(key)
        tab.drag(place(), place())
        tab.press("1")

    def choose_a_class():
        tab.open_classes()
        tab.click_on(
            f"#class-cards .{rng.choice(['kept', 'rejected'])}", index=int(rng.integers(4))
        )
        tab.click_on("#apply-classes")

    def on_disk():
        kinds = ("marked_*", "*_classes", "painted_masks", "unmasked_areas")
        return {
            file: file.read_bytes() for kind in kinds for file in Path("work").glob(f"{kind}/*")
        }

    rng, tab = np.random.default_rng(0), gui("mics", *GIVEN)
    changes = [
        lambda: tab.click(place()),
        lambda: tab.click(rng.choice(tab.picks()), "right"),
        *(lambda key=key: stroke(key) for key in "345"),
        lambda: tab.enter("#threshold-value", f"{rng.uniform(0.2, 0.95):.3f}"),
        lambda: tab.enter("#diameter-value", f"{rng.uniform(140, 165):.1f}"),
        choose_a_class,
    ]
    others = ["Control+z", "Control+z", "Control+Shift+z", "ArrowRight", "ArrowLeft", "reload"]
    done, undone = [on_disk()], []
    for step in rng.permutation(2 * (len(changes) + len(others))) // 2:
        if step < len(changes):
            changes[step]()
            tab.settle()
            done, undone = [*done, on_disk()], []
        elif (key := others[step - len(changes)]) == "reload":
            tab.window.reload()
        else:
            tab.press(key)
            if key == "Control+z" and len(done) > 1:
                undone.append(done.pop())
            elif key == "Control+Shift+z" and undone:
                done.append(undone.pop())
        name = tab.settle().texts("#file-name")[0].removesuffix(".mrc")
        assert on_disk() == done[-1]
        for kind, folder in (
            ("particles", "marked_particles"),
            ("mistakes", "marked_mistakes"),
            ("rejected", "rejected_classes"),
        ):
            assert [xy for (xy,) in tab.marks().get(kind, [])] == saved(
                f"work/{folder}/{name}.star"
            )
        if "the files hold" not in tab.says("#status", "; "):
            tab.pick_all()
        written = labels_in("work")
        np.testing.assert_allclose(tab.settle().picks(), written[name], atol=0.6)
        tab.shows(".row [data-column=picks]", *map(len, written.values()))
        tab.shows("#total", f"{sum(map(len, written.values()))} picks in 3 micrographs")
