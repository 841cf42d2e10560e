"""Whatever is done to a folder and its micrographs, it loses no pick and cannot be misread."""

import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpupick.errors import GpupickError, InputError
from gpupick.facility.findings import Findings
from gpupick.facility.job import ComputeOptions, Job
from gpupick.facility.mark_files import MarkFiles
from gpupick.facility.run import pick_all
from gpupick.facility.scanning import LocalScanner
from gpupick.facility.settings import Settings
from gpupick.formats import Picks, find_micrographs, read_labels, read_star
from gpupick.formats.folders import absolute
from gpupick.formats.store import Store
from gpupick.formats.store.entries import Scan, content_digest
from tests.facility.helpers import table

SCORE_AT_Y = {1000: 0.9, 2000: 0.6, 3000: 0.3}
MARKED_Y = 7000
BROKEN_STRIDE = 9
CHOICES = {"threshold": (0.2, 0.5, 0.8), "stride": (1, 2, 3), "format": ("star", "box", "topaz")}


def scan_numbers(scanner, micrographs):
    """A file holds one number. That is the x of its peaks, and their y tells the stride."""
    stride = scanner._pickers[0]._stride
    for place, micrograph in enumerate(micrographs):
        if stride == BROKEN_STRIDE or not micrograph.path.exists():
            yield place, InputError(f"{micrograph.path}: cannot be scanned")
            continue
        xy = np.array([(int(micrograph.path.read_text()), y + stride) for y in SCORE_AT_Y], float)
        scan = Scan((9999, 9999), 10.0, 1.0, "", 0.0, content_digest(micrograph.path))
        yield place, (scan, Picks(xy, np.array([*SCORE_AT_Y.values()]), np.zeros(3)))


class World:
    """Files and settings that change at random, and the picks that the output folder owes."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count(100)
        self.out, self.settings = Path("out"), Settings(threshold=0.5)
        self.exposure_of = {}  # copies of one exposure share a value
        self.owed, self.marked = set(), set()
        Path("work/marked_particles").mkdir(parents=True)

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
            old = int(file.read_text())
            self.write(file, self.exposure_of[old])
            self.pick([[file]])
            earlier = (self.out / "earlier_picks").rglob("*.*")
            assert old in [self.read(path).xy[-1, 0] for path in earlier if path.is_file()]

    def move_folder(self, file):
        file.parent.rename(self.new_path().parent)

    def rename(self, file):
        if len(self.copies_of(file)) == 1:
            (path := self.new_path().with_suffix(file.suffix)).parent.mkdir()
            file.rename(path)

    def delete(self, file):
        for copy in self.copies_of(file):
            copy.unlink()

    def mark(self, file):
        number = int(file.read_text())
        if len(self.copies_of(file)) == 1:
            files = MarkFiles(Path("work/marked_particles"), find_micrographs(file).micrographs)
            files.write(0, (((number, MARKED_Y),),))
            self.marked.add((number, file.name))
            self.pick([[file]], {"marks": absolute("work")})

    def carry_output(self, _):
        if self.owed:
            before, new = self.listed(), Path(f"out{next(self.numbers)}")
            self.rng.choice([shutil.move, shutil.copytree])(self.out, new)
            if self.out.exists():  # the original must have no say
                pick_all(
                    Job(self.out, {"threshold": 1}), find_micrographs(self.files()).micrographs
                )
            self.out = new
            assert self.listed() == before

    def some_inputs(self):
        files = self.files()
        choices = [[file] for file in files] + [[file.parent] for file in files] + [["data"]]
        return self.rng.choice(choices)

    def call(self, _):
        self.pick([self.some_inputs() for _ in range(self.rng.choice([1, 2, 4]))])

    def change(self, file):
        name = self.rng.choice([*CHOICES, "marks"])
        value = self.rng.choice(CHOICES.get(name, [None]))
        self.pick([[file]], {name: value})

    def fail(self, file):
        if self.owed:
            before = self.listed()
            job = Job(self.out, {"stride": BROKEN_STRIDE, "format": "cbox", "threshold": 1})
            assert pick_all(job, find_micrographs(file).micrographs).failed
            with pytest.raises(GpupickError):
                pick_all(Job(self.out, {"format": "helicon"}), find_micrographs(file).micrographs)
            assert self.listed() == before

    def pick(self, calls, changes=None):
        changes = dict(changes or {})
        self.settings = self.settings.changed(changes)
        if not self.owed:
            changes |= {"model": "model.npz", "threshold": self.settings.threshold}
        lists = [find_micrographs(inputs, allow_empty=True).micrographs for inputs in calls]
        job = Job(self.out, changes, compute=ComputeOptions("cpu", 1))
        with ThreadPoolExecutor(len(lists)) as pool:
            runs = list(pool.map(lambda listed: pick_all(job, listed), lists))
        assert not [entry.error for one in runs for entry in one.failed]
        picked = {micrograph.path for listed in lists for micrograph in listed}
        self.owed |= {self.exposure_of[int(file.read_text())] for file in picked}
        if picked:
            self.check(picked)
            before = self.listed()
            present = [name for name in before if Path(name).exists()]
            pick_all(Job(self.out), find_micrographs(present, ["*"], allow_empty=True).micrographs)
            assert self.listed() == before

    def read(self, file):
        (picks,) = read_labels(file, None).picks.values()
        return picks

    def listed(self):
        """Return the x, y of each listed micrograph, once sure that all readers agree on them."""
        names, files = read_star(self.out / "autopick.star")["coordinate_files"].values()
        own = (self.out.joinpath(*Path(file).parts[1:]) for file in files)
        listed = {name: self.read(file).xy.tolist() for name, file in zip(names, own, strict=True)}
        assert len(listed) == len(names)
        counts = {name: len(xy) for name, xy in listed.items()}
        assert {
            n: int(row["picks"]) for n, row in table(self.out).items() if row["picks"]
        } == counts
        if listed:
            assert {e.listed_name: e.n_picks for e in Findings(self.out).picked} == counts
            for source in (self.out, self.out / "autopick.star"):
                read = read_labels(source, None).picks
                assert {m.listed_name: picks.xy.tolist() for m, picks in read.items()} == listed
        return listed

    def check(self, picked):
        on_disk = {
            path.with_name(path.stem.removesuffix("_autopick")): self.read(path).xy[-1, 0]
            for ending in ("_autopick.star", ".box", ".txt")
            for path in self.out.rglob(f"*{ending}")
            if "earlier_picks" not in path.parts
        }
        assert sorted(self.exposure_of[number] for number in on_disk.values()) == sorted(self.owed)
        listed, settings = self.listed(), self.settings
        assert Settings.kept_in(Store(self.out)).changed({"model": None}) == settings
        numbers = {name: xy[-1][0] for name, xy in listed.items()}
        assert len(set(numbers.values())) == len(listed)
        exposures = {self.exposure_of[number] for number in numbers.values()}
        assert exposures >= {self.exposure_of[int(file.read_text())] for file in picked}
        wanted = [y + settings.stride for y, s in SCORE_AT_Y.items() if s >= settings.threshold]
        for name, xy in listed.items():
            if Path(name).exists():
                assert int(Path(name).read_text()) == numbers[name]
                assert [y for _, y in xy if y != MARKED_Y] == wanted
                if not settings.marks or (numbers[name], Path(name).name) in self.marked:
                    assert ([numbers[name], MARKED_Y] in xy) == bool(settings.marks)


@pytest.mark.parametrize("seed", range(8))
def test_random_calls_and_changes(seed, project, monkeypatch):
    monkeypatch.setattr(LocalScanner, "scan", scan_numbers)
    world = World(seed)
    steps = [world.add, world.add_better_copy, world.add_better_copy, world.replace, world.mark]
    steps += [world.move_folder, world.rename, world.delete, world.carry_output, world.fail]
    steps += [world.change] * 3 + [world.call] * 4
    for _ in range(50):
        if files := world.files():
            world.rng.choice(steps)(world.rng.choice(files))
        else:
            world.add(None)
    assert world.owed
