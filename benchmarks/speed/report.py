"""Turns pytest-benchmark's JSON into a table, a plot and a smaller JSON that name the hardware."""

import json
import platform
from pathlib import Path

from gpupick import BackendError
from gpupick.backends import open_backend
from gpupick.backends.workers import usable_cores

PEERS = {
    "pick round float32": ("bare read", "RELION LoG", "Topaz"),
    "one process, one file": ("RELION LoG",),
    "boosting": ("LightGBM",),
}
# What is compared: (numerator, denominator), each a job and what ran it.
_PICK = "pick round float32/cpu"
RATIOS = {
    "pick over a bare read": (_PICK, "pick round float32/bare read"),
    "RELION LoG over pick": ("pick round float32/RELION LoG", _PICK),
    "Topaz over pick": ("pick round float32/Topaz", _PICK),
    "reference backend over cpu, in pick": ("pick round float32/reference", _PICK),
    "float16 over float32": ("pick round float16/cpu", _PICK),
    "int8 over float32": ("pick round int8/cpu", _PICK),
    "12 orientations over one": ("pick elongated float32/cpu", _PICK),
    "70 Å over 150 Å": ("pick 70A float32/cpu", _PICK),
    "ten times the area": (_PICK, "pick tenth float32/cpu"),
    "a file among ten times as many": ("pick round float32 many files/cpu", _PICK),
    "ten times the labels": ("train round/cpu", "train round, a tenth of the labels/cpu"),
    "boosting over LightGBM": ("boosting/cpu", "boosting/LightGBM"),
    "no rejection over the cascade": ("scan without rejection/cpu", "scan with rejection/cpu"),
    "one process over RELION LoG": (
        "one process, one file/cpu",
        "one process, one file/RELION LoG",
    ),
    "pick on the GPU over a bare read": ("pick 4096 float32/cuda", "pick 4096 float32/bare read"),
}


def write_report(raw: dict, out: Path, tiny: bool) -> str:
    """Write speed.json, speed.md and speed.png; return the table."""
    results = {}
    for entry in raw["benchmarks"]:
        notes = dict(entry["extra_info"])
        if name := notes.pop("name", None):  # a job that failed its check has none
            results[name] = notes | {"seconds": entry["stats"]["median"] / notes["items"]}
    hardware = {
        "cpu": raw["machine_info"]["cpu"].get("brand_raw", platform.machine()),
        "cores": usable_cores(),
        "gpu": _gpu_name(),
        "python": platform.python_version(),
    }
    ratios = {
        label: results[a]["seconds"] / results[b]["seconds"]
        if a in results and b in results
        else None
        for label, (a, b) in RATIOS.items()
    }
    summary = {"tiny": tiny, "hardware": hardware, "results": results, "ratios": ratios}
    (out / "speed.json").write_text(
        json.dumps(summary, indent=1, ensure_ascii=False) + "\n", "utf-8"
    )
    title = f"{hardware['cpu']}, {hardware['cores']} cores; GPU: {hardware['gpu'] or 'none'}"
    title += ". Tiny inputs: these times mean nothing" * tiny
    table = "\n".join([title, "", *_time_rows(results), "", *_ratio_rows(ratios)]) + "\n"
    (out / "speed.md").write_text(table, "utf-8")
    _plot(results, title, out / "speed.png")
    return table


def _gpu_name() -> str | None:
    try:
        return open_backend("cuda").describe()
    except BackendError:
        return None


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _time_rows(results: dict) -> list[str]:
    rows = [
        "| Job, per micrograph or run | reference | cpu | cuda | cpu / cuda | Peers and notes |"
    ]
    rows.append("|---" * 6 + "|")
    for job in dict.fromkeys(name.partition("/")[0] for name in results):
        ran = {
            name.partition("/")[2]: r for name, r in results.items() if name.startswith(f"{job}/")
        }
        cells = [
            _duration(ran[b]["seconds"]) if b in ran else "" for b in ("reference", "cpu", "cuda")
        ]
        both = "cpu" in ran and "cuda" in ran
        cells.append(f"{ran['cpu']['seconds'] / ran['cuda']['seconds']:.1f}" if both else "")
        peers = PEERS.get(job, ["bare read"] if "bare read" in ran else [])
        notes = [f"{p} {_duration(ran[p]['seconds']) if p in ran else 'missing'}" for p in peers]
        cpu = ran.get("cpu", {})
        notes += [f"peak {cpu['peak_mb']:.0f} MB"] if "peak_mb" in cpu else []
        notes += (
            [f"{cpu['lost_share']:.1%} of picks lost to rejection"] if "lost_share" in cpu else []
        )
        rows.append(f"| {job} | {' | '.join(cells)} | {'; '.join(notes)} |")
    return rows


def _ratio_rows(ratios: dict) -> list[str]:
    cells = {
        label: "missing" if ratio is None else f"{ratio:.3g}" for label, ratio in ratios.items()
    }
    return ["| Ratio of times | |", "|---|---|", *(f"| {a} | {b} |" for a, b in cells.items())]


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
