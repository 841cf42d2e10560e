"""Turns the jobs' times into tables, a plot and a JSON file that name the hardware."""

import functools
import itertools
import json
import platform
from pathlib import Path

import pytest
from pytest_benchmark.plugin import get_cpu_info

from benchmarks.speed.workloads import REAL
from gpupick import BackendError
from gpupick.backends import open_backend
from gpupick.backends.workers import usable_cores
from gpupick.formats.output import write_bytes

BACKENDS = ("reference", "cpu", "cuda")
PEERS = ("RELION LoG", "Topaz")
MISSING = "not run"


class Report:
    """A pytest plugin. It writes after every job, so that a killed run keeps what it measured."""

    def __init__(self, out: Path, tiny: bool) -> None:
        self._out, self._tiny, self.results = out, tiny, {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        yield  # raises if the job failed its check
        benchmark = item.funcargs["benchmark"]
        notes = dict(benchmark.extra_info)
        name = notes.pop("name")
        seconds = notes.pop("seconds", benchmark.stats["median"]) - notes.get("start_up_s", 0)
        assert seconds > 0, "the job took less than its start-up varies; run it again"
        self.results[name] = notes | {"seconds": seconds / notes["items"]}
        summary = {"tiny": self._tiny, "hardware": _hardware(), "results": self.results}
        text = json.dumps(summary, indent=1, ensure_ascii=False) + "\n"
        write_bytes(self._out / "speed.json", text.encode())
        write_bytes(self._out / "speed.md", self.tables().encode())

    def tables(self) -> str:
        unshown = dict(self.results)
        tables = [table(self.results, unshown) for table in (_headline, _commands, _scaling)]
        shown = (_markdown(rows) for rows in (*tables, _others(unshown)) if rows[1:])
        return "\n\n".join([self._title(), *shown]) + "\n"

    def plot(self) -> None:
        _plot(self.results, self._title(), self._out / "speed.png")

    def _title(self) -> str:
        hardware = _hardware()
        title = f"{hardware['cpu']}, {hardware['cores']} cores; GPU: {hardware['gpu'] or 'none'}"
        return title + ". Tiny inputs: these times mean nothing" * self._tiny


@functools.cache
def _hardware() -> dict:
    return {
        "cpu": get_cpu_info().get("brand_raw", platform.machine()),
        "cores": usable_cores(),
        "gpu": _gpu_name(),
        "python": platform.python_version(),
    }


def _gpu_name() -> str | None:
    try:
        return open_backend("cuda").describe()
    except BackendError:
        return None


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _markdown(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _headline(results: dict, unshown: dict) -> list[list[str]]:
    peers = (f"{peer}, over gpupick" for peer in PEERS)
    rows = [["Set", "A file", "Bare read", "Over a bare read", *peers, "Lock held, a file"]]
    for name, backend in itertools.product((*REAL, "faint"), BACKENDS):
        jobs = [f"pick {name}/{runner}" for runner in (backend, "bare read", *PEERS)]
        jobs.append(f"lock {name}/{backend}")
        own, read, *others, lock = map(results.get, jobs)
        if not own:
            continue
        seconds = own["seconds"]
        row = [name if backend == "cpu" else f"{name}, {backend}", _duration(seconds)]
        row += (
            [_duration(read["seconds"]), _times(seconds, read["seconds"])]
            if read
            else [MISSING] * 2
        )
        for peer in others:
            row.append(
                f"{_times(peer['seconds'], seconds)} ({_duration(peer['seconds'])})"
                if peer
                else MISSING
            )
        row.append(_held(lock) if lock else MISSING)
        rows.append(row)
        for job in jobs:
            unshown.pop(job, None)
    return rows


def _commands(results: dict, unshown: dict) -> list[list[str]]:
    """A ratio is the other's time over ours."""
    rows = [["Command or call", "Small", "The release takes", "Large", "The release takes", "Peer"]]
    for job in dict.fromkeys(name.rpartition(" ")[0] for name in results if "`" in name):
        row, peers = [job], []
        for size in ("small", "large"):
            own, release, peer = (
                unshown.pop(f"{job} {size}/{runner}", {}).get("seconds")
                for runner in ("cpu", "release", "RELION")
            )
            row += [_duration(own) if own else "", _times(release, own) if own and release else ""]
            peers += [f"RELION {_times(peer, own)} on the {size}"] if own and peer else []
        rows.append([*row, "; ".join(peers)])
    return rows


def _scaling(results: dict, unshown: dict) -> list[list[str]]:
    rows = [["Scaling", "Result"]]
    if alone := unshown.pop("one process, one file/auto", None):
        rows.append(["One process that picks one file", _duration(alone["seconds"])])
    for count in (100, 1000):
        if run := unshown.pop(f"one process, {count} files/cpu", None):
            rows.append([f"Peak memory over {count:,} files", f"{run['peak_mb']:.0f} MB"])
    for job in [job for job in unshown if job.startswith("parent ")]:
        where = job.removeprefix("parent ").replace("/", ", ")
        rows.append(
            [f"Lock held by the parent of several processes: {where}", _held(unshown.pop(job))]
        )
    large = results.get(job := "pick ten times the area/cpu")
    if large and (usual := results.get(f"pick {large['of']}/cpu")):
        rows.append(
            ["Ten times the area", f"{_times(large['seconds'], usual['seconds'])} the time"]
        )
        del unshown[job]
    return rows


def _held(result: dict) -> str:
    return f"{1e3 * result['held_s']:.2f} ± {1e3 * result['error_s']:.2f} ms"


def _times(seconds: float, unit_s: float) -> str:
    ratio = seconds / unit_s
    return f"{ratio:.1f} ×" if ratio < 20 else f"{ratio:.0f} ×"


def _others(results: dict) -> list[list[str]]:
    used = [backend for backend in BACKENDS if any(n.endswith(f"/{backend}") for n in results)]
    rows = [["Job, a micrograph or a run", *used, "Notes"]]
    for job in dict.fromkeys(name.partition("/")[0] for name in results):
        ran = {n.partition("/")[2]: r for n, r in results.items() if n.startswith(f"{job}/")}
        cells = [_duration(ran[backend]["seconds"]) if backend in ran else "" for backend in used]
        notes = [f"{who} {_duration(r['seconds'])}" for who, r in ran.items() if who not in used]
        for result in ran.values():
            notes += [say(result[note]) for note, say in _NOTES.items() if note in result]
        rows.append([job, *cells, "; ".join(notes)])
    return rows


_NOTES = {
    "peak_mb": lambda mb: f"peak {mb:.0f} MB",
    "host_s": lambda seconds: f"{_duration(seconds)} that a card could not take over",
    "held_s": lambda seconds: f"lock held {_duration(seconds)}",
}


def _plot(results: dict, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    jobs = list(dict.fromkeys(name.partition("/")[0] for name in results))
    figure = Figure((10, 1.5 + 0.28 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for runner in dict.fromkeys(name.partition("/")[2] for name in results):
        rows = [i for i, job in enumerate(jobs) if f"{job}/{runner}" in results]
        axes.scatter([results[f"{jobs[i]}/{runner}"]["seconds"] for i in rows], rows, label=runner)
    axes.set(xscale="log", xlabel="seconds per micrograph or run", title=title)
    axes.set_yticks(range(len(jobs)), jobs)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)
