import base64
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpupick.drawing.tiles import TILE_PX, cut_tiles
from gpupick.facility.findings import Findings, outliers
from tests import support
from tests.facility import helpers

pytestmark = pytest.mark.usefixtures("project")


class Page(HTMLParser):
    def __init__(self, path="out/report.html"):
        super().__init__()
        self.tags, self.pictures, self.text = set(), {}, ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, data = dict(attributes)["src"].split(";base64,")
            assert kind.startswith("data:image/")
            picture = Image.open(io.BytesIO(base64.b64decode(data)))
            self.pictures[dict(attributes)["alt"]] = np.asarray(picture)

    def handle_data(self, data):
        self.text += data + "\n"


def test_page_holds_its_pictures_and_names_stay_text():
    for seed in range(3):
        support.save_micrograph(f"mics/m{seed}.mrc", support.micrograph(2 + seed).image)
    empty, bad = 'mics/<b>&amp;"ice".mrc', "mics/<script>alert(1)<.mrc"
    support.save_micrograph(empty, np.ones((301, 333), np.float32))
    Path(bad).write_text("rubbish")
    helpers.pick()
    assert support.run("report", "out").exit_code == 0
    page = Page()
    assert not page.tags & {"script", "link", "a", "iframe"}
    assert bad in page.text.partition("\nFailed\n")[2]
    assert empty in page.text.partition("\nFlagged\n")[2]
    assert f"{empty}: 0 picks" in page.text.partition("\nEmpty (1)\n")[2]
    actions = page.text.partition("To act on")[2].partition("micrographs listed")[0]
    assert "1 micrographs failed" in actions and "gpupick curate out" in actions
    assert sum(name.endswith(" picks") for name in page.pictures) == 4
    (average,) = (picture for name, picture in page.pictures.items() if "mean of" in name)
    assert average[28:36, 28:36].mean() < 60 < 150 < average[:8].mean()
    scores = [float(name) for name in page.pictures if name[0].isdigit()]
    assert len(scores) > 3 and scores == sorted(scores, reverse=True)


def test_histogram_counts_every_peak_and_the_picks_among_them():
    totals = []
    for call in (("--threshold", 0, "--border", "0px"), helpers.stricter()):
        helpers.pick(*call)
        totals.append(sum(int(row["picks"]) for row in helpers.table().values()))
    assert [counts.sum() for counts in Findings(Path("out")).score_counts()] == totals
    assert totals[0] > totals[1]


def test_outliers_stand_out_from_their_neighbours_and_a_drift_does_not():
    count = np.random.default_rng(1).poisson(np.r_[np.full(200, 400), np.linspace(400, 150, 301)])
    count[[40, 333]] = 150, 600
    assert np.flatnonzero(outliers(count, count == 0)[1]).tolist() == [40, 333]


@pytest.mark.parametrize("diameter_px", [21, 133])
def test_tile_is_centred_with_the_picks_angle_along_x(diameter_px):
    y, x = np.indices((301, 467))
    spot = np.array([250, 131]) + diameter_px / 2 * np.array([np.cos(1), np.sin(1)])
    image = np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / (0.1 * diameter_px) ** 2)
    (tile,) = cut_tiles(image, np.array([[250.0, 131]]), np.degrees([1]), diameter_px)
    centre = (np.indices(tile.shape) * tile).sum(axis=(1, 2)) / tile.sum()
    assert centre == pytest.approx([TILE_PX / 2 - 0.5, TILE_PX * 0.75 - 0.5], abs=0.15)


@pytest.mark.parametrize("state", ["no picks", "micrographs gone", "all failed"])
def test_page_is_made_of_whatever_there_is(state):
    if state == "all failed":
        for path in Path("mics").iterdir():
            path.write_text("rubbish")
    helpers.pick(*("--threshold", 1) * (state == "no picks"))
    if state == "micrographs gone":
        shutil.rmtree("mics")
    assert support.run("report", "out", "--out", "page.html").exit_code == 0
    said = {"no picks": "not picked", "micrographs gone": "were moved", "all failed": "truncated"}
    assert said[state] in Page("page.html").text


def test_report_replaces_only_a_report_and_needs_results():
    assert "holds no results" in support.run("report", "mics").stderr
    helpers.pick()
    assert [support.run("report", "out").exit_code for _ in range(2)] == [0, 0]
    Path("out/report.html").write_text("mine")
    assert support.run("report", "out").exit_code == 1
    assert Path("out/report.html").read_text() == "mine"


def test_full_micrographs_are_typical_and_not_worst_where_most_are_empty():
    shutil.rmtree("mics")
    for seed in range(7):
        image = support.micrograph(2 + seed, count=45 * (seed < 2)).image
        support.save_micrograph(f"mics/{'full' if seed < 2 else 'ice'}{seed}.mrc", image)
    helpers.pick()
    found = Findings(Path("out"))
    assert {row.name[:-1] for rows in found.typical_and_fewest(4) for row in rows} == {"full"}
    ((kind, flagged),) = found.flagged().items()
    assert (kind, [row.name[:-1] for row, _ in flagged]) == ("empty", ["ice"] * 5)


def test_page_shows_the_classes_that_the_command_writes():
    helpers.pick()
    support.run("report", "out")
    printed = support.run("classes", "out", "--out", "classes").stdout.splitlines()
    captions = [" ".join(line.split()) for line in printed if line.startswith("Class")]
    assert len(captions) > 1
    assert [name for name in Page().pictures if name.startswith("Class")] == captions
