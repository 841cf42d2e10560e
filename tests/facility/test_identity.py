"""No pick is lost or listed twice, whatever happens to the files between calls."""

import itertools
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpupick.facility import run
from gpupick.facility.records import Scan, content_digest
from gpupick.facility.settings import Job, SelectionSettings
from gpupick.formats import Picks, find_micrographs, read_star
from tests import support
from tests.facility import helpers
from tests.facility.helpers import coordinate_files, table

pytestmark = pytest.mark.usefixtures("project")


def pick(*inputs):
    result = support.run(
        "pick", *inputs, "--model", "model.npz", "--backend", "cpu", "--out", "out"
    )
    assert result.exit_code == 0, result.output
    return result


def save(path, seed):
    support.save_micrograph(Path(path), helpers.small_image(seed))


def test_calls_that_start_together_keep_equal_names_apart(launch):
    save("grid1/m.mrc", 0), save("grid2/m.mrc", 1)
    calls = [("pick", f"grid{i}/m.mrc", "--model", "model.npz", "--out", "out") for i in (1, 2)]
    for process in [launch(*call, "--backend", "cpu") for call in calls]:
        assert helpers.finish(process)[0] == 0
    assert len(set(coordinate_files("out").values())) == 2


def test_name_of_an_archived_micrograph_is_not_given_to_another():
    save("grid1/m.mrc", 0), save("grid2/m.mrc", 1)
    pick("grid1")
    first = coordinate_files("out")
    shutil.move("grid1", "archive")
    warning = pick("grid2").stderr
    assert f"the picks named m belong to another micrograph, {Path.cwd()}/grid1/m.mrc" in warning
    assert f"saved as out{Path.cwd()}/grid2/m.mrc*" in warning
    assert first.items() < coordinate_files("out").items()
    assert sorted(table()) == ["grid1/m.mrc", "grid2/m.mrc"]


def test_deleted_micrograph_leaves_the_list_and_keeps_its_picks():
    pick("mics")
    Path("mics/m1.mrc").unlink()
    pick("mics")
    assert sorted(table()) == ["mics/m0.mrc", "mics/m2.mrc"]
    assert Path("out/m1_autopick.star").exists()


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_project_that_is_moved_or_copied_lists_each_micrograph_once(carry, monkeypatch):
    shutil.copytree("mics", "old/mics"), shutil.copy("model.npz", "old")
    with monkeypatch.context() as patch:
        patch.chdir("old")
        pick("mics")
        before = coordinate_files("out")
    carry("old", "new")
    monkeypatch.chdir("new")
    pick("mics")
    assert coordinate_files("out") == before and len(table()) == 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("worse", "better"),
    [("a.mrc", "a_DW.mrc"), ("a_noDW.mrc", "a.mrc"), ("a.mrcs", "a.mrc")],
)
def test_only_the_better_copy_is_listed_whichever_comes_first(worse, better, order):
    for seed, name in list(enumerate((worse, better)))[::order]:
        save(f"live/{name}", seed)
        pick(f"live/{name}")
    assert list(table()) == [f"live/{better}"]
    expected = helpers.undisturbed()["m1_autopick.star"]
    assert coordinate_files("out") == {f"{Path(better).stem}_autopick.star": expected}


def test_better_copy_replaces_one_that_was_renamed_since():
    pick("mics")
    Path("mics/m0.mrc").rename("mics/final.mrc")
    save("mics/final_DW.mrc", 5)
    pick("mics")
    assert coordinate_files("out") == helpers.undisturbed()


def test_better_copy_that_is_broken_costs_no_picks():
    pick("mics")
    before = coordinate_files("out")
    Path("mics/m0_DW.mrc").write_text("rubbish")
    assert helpers.pick().exit_code == 1
    assert coordinate_files("out") == before


def test_included_copies_both_stay_even_in_shards():
    save("mics/m0_DW.mrc", 5)
    for shard in range(5):
        pick("mics", "--include", "m0.mrc", "--shard", f"{shard}/5")
    pick("mics/m1.mrc")
    assert len(coordinate_files("out")) == 4


def test_names_of_a_format_1_folder_stay_with_their_micrographs(scanned):
    pick("mics")
    before = coordinate_files("out")
    rows = Path("out/.gpupick/rows.jsonl")
    # Format 1 had 12 fields, no digests, and no row for a file that was once missing.
    rows.write_text(
        "".join(f"{json.dumps(json.loads(r)[:12])}\n" for r in rows.open().readlines()[1:])
    )
    for path in Path("out/.gpupick/peaks").iterdir():
        line, _, peaks = path.read_bytes().partition(b"\n")
        record = json.loads(line)
        del record["scan"]["content"]
        path.write_bytes(json.dumps(record).encode() + b"\n" + peaks)
    shutil.move("mics", "moved")
    save("other/m0.mrc", 7)
    pick("other"), pick("moved")
    assert scanned[3:] == ["m0.mrc"]
    assert before.items() < coordinate_files("out").items() and len(table()) == 4


class NumberScanner:
    """A file holds one number, and its one pick has that for x."""

    def scan(self, micrographs):
        for place, micrograph in enumerate(micrographs):
            scan = Scan((9999, 9999), 10.0, 1.0, "", 0.0, content_digest(micrograph.path))
            xy = np.array([[float(micrograph.path.read_text()), 5000]])
            yield place, (scan, Picks(xy, np.ones(1), np.zeros(1)))

    def close(self):
        pass


class World:
    """Files that change at random, and the numbers whose picks the output folder owes."""

    def __init__(self, seed, model):
        self.rng, self.numbers = random.Random(seed), itertools.count(100)
        self.job = Job(Path("out"), model, selection=SelectionSettings(threshold=0))
        self.exposure_of = {}  # copies of one exposure share a value
        self.owed = set()

    def files(self):
        return sorted(Path("data").rglob("*.mrc*"))

    def write(self, path, exposure=None):
        number = next(self.numbers)
        self.exposure_of[number] = exposure or number
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(number))

    def new_path(self):
        """Names repeat among folders. No folder uses a name twice, but for a better copy."""
        folder = Path("data", f"grid{next(self.numbers)}")
        return folder / f"{self.rng.choice('ab')}.mrcs"

    def add(self, _):
        path = self.new_path()
        self.write(path)
        self.write(path.with_stem("c"))

    def add_better_copy(self, file):
        """A folder's search skips stacks, so .mrcs serves as the worse format."""
        weighted = file.with_name(f"{file.stem.removesuffix('_DW')}_DW.mrc")
        better = self.rng.choice([file.with_suffix(".mrc"), weighted])
        if not better.exists() and not weighted.exists():
            self.write(better, self.exposure_of[int(file.read_text())])

    def copies_of(self, file):
        return list(file.parent.glob(f"{file.name[0]}*"))

    def replace(self, file):
        """The file is picked just before, as one that is moved and changed is a new one."""
        self.pick([[file]])
        if len(self.copies_of(file)) == 1:
            self.write(file, self.exposure_of[int(file.read_text())])
            self.pick([[file]])

    def move_folder(self, file):
        file.parent.rename(self.new_path().parent)

    def rename(self, file):
        if len(self.copies_of(file)) == 1:
            (path := self.new_path().with_suffix(file.suffix)).parent.mkdir()
            file.rename(path)

    def delete(self, file):
        for copy in self.copies_of(file):
            copy.unlink()

    def call(self, _):
        files = self.files()
        folders = [file.parent for file in files]
        choices = [[file] for file in files] + [[folder] for folder in folders] + [["data"]]
        self.pick(self.rng.choices(choices, k=self.rng.choice([1, 2, 4])))

    def pick(self, calls):
        lists = [find_micrographs(inputs, allow_empty=True).micrographs for inputs in calls]
        with ThreadPoolExecutor(len(lists)) as pool:
            runs = list(pool.map(lambda listed: run.pick_all(self.job, listed), lists))
        assert not any(one.failed for one in runs)
        picked = {micrograph.path for listed in lists for micrograph in listed}
        self.owed |= {self.exposure_of[int(file.read_text())] for file in picked}
        self.check(picked)

    def check(self, picked):
        def number_in(file):
            (x,) = read_star(file)[""]["rlnCoordinateX"]
            return int(x)

        on_disk = [number_in(file) for file in Path("out").rglob("*_autopick.star")]
        assert sorted(self.exposure_of[number] for number in on_disk) == sorted(self.owed)
        names, files = read_star("out/autopick.star")["coordinate_files"].values()
        listed = {name: number_in(file) for name, file in zip(names, files, strict=True)}
        assert len(set(listed.values())) == len(names)
        for name, number in listed.items():
            assert not Path(name).exists() or int(Path(name).read_text()) == number
        for file in picked:
            number = int(file.read_text())
            assert any(self.exposure_of[n] == self.exposure_of[number] for n in listed.values())


@pytest.mark.parametrize("seed", range(8))
def test_random_calls_and_changes_lose_no_pick_and_list_none_twice(seed, small_model, monkeypatch):
    monkeypatch.setattr(run.Run, "_open_scanner", lambda *_: NumberScanner())
    world = World(seed, small_model)
    steps = [world.add, world.add_better_copy, world.add_better_copy, world.replace]
    steps += [world.move_folder, world.rename, world.delete, *[world.call] * 5]
    for _ in range(50):
        if files := world.files():
            world.rng.choice(steps)(world.rng.choice(files))
        else:
            world.add(None)
    assert world.owed


def test_link_to_a_given_micrograph_is_skipped_and_a_copy_is_named():
    Path("mics/best.mrc").symlink_to("m1.mrc")
    Path("alias").symlink_to("mics")
    result = pick("mics", "alias")
    assert "5 link to another" in result.stdout and "twice" not in result.stderr
    assert sorted(table()) == [f"mics/m{i}.mrc" for i in range(3)]
    shutil.copy("mics/m0.mrc", "mics/z.mrc")
    assert "is a copy of" in pick("mics", "alias").stderr
    assert len(find_micrographs("mics", ["best.mrc"]).micrographs) == 5
