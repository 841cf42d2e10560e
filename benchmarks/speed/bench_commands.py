"""Every command and API call, on a small and a large input, beside the last release.

Each runs in a process of its own. A command's time includes the start, and a call's does not.
"""

import compileall
import functools
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpupick
from benchmarks.speed.bench_peers import installed, relion_lists, run_together
from benchmarks.speed.conftest import headline_names
from benchmarks.speed.workloads import linked
from gpupick.backends.workers import usable_cores
from tests.sections.tissue import tissue

N_FILES, SECTION_TILES = {"small": 2, "large": 200}, {"small": 1, "large": 12}
_CPU = "--backend cpu"

# The words of each, and a file that it must write. With no file, it must print an F1.
COMMANDS = {
    "pick": (f"pick mics --model model.npz {_CPU} --out out", "m00001_autopick.star"),
    "pick --overlay": (
        f"pick mics --model model.npz --overlay {_CPU} --out out",
        "m00001_overlay.jpg",
    ),
    "pick, nothing given": (f"pick mics {_CPU} --out out", "m00001_autopick.star"),
    "watch": (
        f"watch mics --model model.npz --settle 0.01 --idle-exit 0.1 {_CPU} --out out",
        "m00001_autopick.star",
    ),
    "train": (f"train mics --labels picks --diameter SIZE {_CPU} --out out/a.npz", "a.npz"),
    "extract": ("extract mics --picks picks --box 256 --rescale 64 --out out", "m00001.mrcs"),
    "report": ("report picks --out out/report.html", "report.html"),
    "classes": ("classes picks --out out", "*.star"),
    "curate": ("curate curated --reject m00000", "../curated/micrographs.star"),
    "convert": ("convert picks --format box --box-size 200 --out out", "m00001*.box"),
    "merge": ("merge picks picks_again --distance SIZE --out out", "m00001*.star"),
    "evaluate": ("evaluate picks --labels picks_again --micrographs mics --diameter SIZE", ""),
    "pair": ("pair picks --far mics --near near --defocus 2 --out out", "n00001*.star"),
    "sections train": (
        f"sections train tissue --membranes masks {_CPU} --out out/a.npz",
        "a.npz",
    ),
    "sections detect": (f"sections detect tissue --model tissue.npz {_CPU} --out out", "a*"),
    "sections evaluate": ("sections evaluate found --images tissue --membranes masks", ""),
}
OF_ONE_SIZE = {
    "demo": (f"demo {_CPU} --out out", "overlay.png"),
    "inspect": ("inspect model.npz --out out/a.png", "a.png"),
    "compile": ("compile", "../model.npz"),
    "doctor": ("doctor", "../model.npz"),
}
CALLS = {
    "train": "gpupick.train(paths, 'picks', diameter_px=size_px, backend='cpu')",
    "Model.load": "gpupick.Model.load('model.npz')",
    "Picker.pick": "[picker.pick(path) for path in paths]",
    "Picker.pick_many": "list(picker.pick_many(paths))",
    "classify": "gpupick.classify(paths, picks, size_px)",
    "save_picks": "[gpupick.save_picks('a.star', p, paths[0], overwrite=True) for p in picks]",
    "draw_picks": "[gpupick.draw_picks(*pair, size_px) for pair in zip(picks, paths[:20])]",
    "sections.detect": "sections.detect('tissue/a.tif', 'tissue.npz', backend='cpu')",
}
_CALLING = """
import glob, statistics, timeit, gpupick
from gpupick import sections
paths, picker = sorted(glob.glob("mics/*")), gpupick.Picker(gpupick.Model.load("model.npz"), "cpu")
picks, size_px = [found for _, found in picker.pick_many(paths)], {size_px}
assert {call}
print(statistics.median(timeit.repeat(lambda: {call}, number=1, repeat={rounds})))
"""


@dataclass(frozen=True)
class Project:
    """A folder of inputs, and of what the gpupick in `source` made of them."""

    folder: Path
    source: Path
    size_px: float

    def python(self, *words: str) -> str:
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        done = subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        if "No such command" in done.stderr:
            pytest.skip("that release lacks it")
        assert not done.returncode, done.stderr
        return done.stdout

    def gpupick(self, words: str) -> str:
        return self.python("-m", "gpupick", *words.replace("SIZE", f"{self.size_px}px").split())

    def clear(self) -> None:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir()


@pytest.fixture(scope="session")
def project_of(request, work, tiny, tmp_path_factory):
    workload = work[headline_names(request.config)[0]]
    sources = {
        "cpu": Path(gpupick.__file__).parents[1],
        "release": request.config.getoption("--release"),
    }

    @functools.cache
    def project(size, version):
        if not sources[version] or (tiny and size == "large"):
            pytest.skip("needs --release, or more than --tiny")
        compileall.compile_dir(sources[version] / "gpupick", quiet=1)  # as installing does
        made = Project(tmp_path_factory.mktemp("p"), sources[version], workload.diameter_px)
        files = sorted(workload.files(N_FILES[size]).iterdir())
        (made.folder / "mics").symlink_to(files[0].parent)
        near = linked(workload.folder / f"near-{size}", [(f"n{f.name[1:]}", f) for f in files])
        (made.folder / "near").symlink_to(near)
        specimen = workload.specimen
        made.gpupick(
            f"train {workload.training_files()[0].parent.absolute()} "
            f"--labels {workload.labels.absolute()} --diameter {specimen.diameter_angstrom}A "
            f"--pixel-size {specimen.pixel_size_angstrom} --out model.npz"
        )
        made.gpupick("pick mics --model model.npz --out picks")
        made.gpupick("convert picks --out picks_again")
        shutil.copytree(made.folder / "picks", made.folder / "curated")
        for name, plane in ("tissue", tissue(0).image), ("masks", tissue(0).membranes * 255):
            (made.folder / name).mkdir()
            tiled = np.tile(plane.astype(np.uint8), [SECTION_TILES[size]] * 2)
            tifffile.imwrite(made.folder / name / "a.tif", tiled)
        made.gpupick("sections train tissue --membranes masks --out tissue.npz")
        made.gpupick("sections detect tissue --model tissue.npz --out found")
        return made

    return project


versions = pytest.mark.parametrize("version", ["cpu", "release"])
sized = [(name, size) for name in COMMANDS for size in N_FILES]


@versions
@pytest.mark.parametrize(("name", "size"), [*sized, *((name, "small") for name in OF_ONE_SIZE)])
def test_command(timed, project_of, name, size, version):
    project, (words, output) = project_of(size, version), (COMMANDS | OF_ONE_SIZE)[name]

    def check(said):
        assert list((project.folder / "out").glob(output)) if output else "F1" in said

    rounds = 3 if size == "small" else 1
    job = functools.partial(project.gpupick, words)
    timed(f"`{name}` {size}/{version}", job, check, rounds=rounds, setup=project.clear)


@versions
@pytest.mark.parametrize("size", N_FILES)
@pytest.mark.parametrize("name", CALLS)
def test_call(once, project_of, tiny, name, size, version):
    project, rounds = project_of(size, version), 3 if size == "small" and not tiny else 1
    script = _CALLING.format(call=CALLS[name], size_px=project.size_px, rounds=rounds)
    said, notes = once(f"`{name}()` {size}/{version}", lambda: project.python("-c", script), float)
    notes["seconds"] = float(said)


@versions
@pytest.mark.parametrize("name", ["pick", "pick, nothing given"])
def test_first_run(once, project_of, tiny, tmp_path, name, version):
    """From a copy of the package that has no compiled code."""
    if tiny:
        pytest.skip("takes as long on tiny inputs")
    project, (words, output) = project_of("small", version), COMMANDS[name]
    fresh, seconds = Project(project.folder, tmp_path, project.size_px), []
    for _ in range(2):
        shutil.rmtree(tmp_path / "gpupick", ignore_errors=True)
        ignored = shutil.ignore_patterns("*.nb[ic]")
        shutil.copytree(project.source / "gpupick", tmp_path / "gpupick", ignore=ignored)
        fresh.clear()
        start = time.perf_counter()
        fresh.gpupick(words)
        seconds.append(time.perf_counter() - start)
    _, notes = once(f"first `{name}` small/{version}", (fresh.folder / "out" / output).stat, bool)
    notes["seconds"] = statistics.median(seconds)


@pytest.mark.parametrize("size", N_FILES)
def test_relion_extract(once, project_of, first_headline, size):
    """It has one thread, so each core gets a process of its own."""
    executable, project = installed("relion_preprocess"), project_of(size, "cpu")
    names = sorted(f"mics/{path.name}" for path in (project.folder / "mics").iterdir())
    lists = relion_lists(project.folder, names, first_headline[1], min(usable_cores(), len(names)))
    project.clear()
    (project.folder / "out" / "mics").mkdir()
    for star in (project.folder / "picks").glob("m*_autopick.star"):
        shutil.copy(star, project.folder / "out" / "mics")
    options = "--coord_dir out/ --coord_suffix _autopick.star --part_dir out/ --extract "
    options += "--extract_size 256 --scale 64 --norm --bg_radius 24 --invert_contrast"
    commands = [[executable, "--i", listed, *options.split()] for listed in lists]

    def check(_):
        assert len(list(project.folder.glob("out/mics/*.mrcs"))) == len(names)

    once(f"`extract` {size}/RELION", lambda: run_together(commands, project.folder), check)
