"""How quickly `gpupick gui` responds in Chromium, its memory, and what a choice of classes costs.

python -m benchmarks.gui [--data DATA] [--browse 1000] [--work FOLDER] [--tiny]

It runs with nothing given, on a list of 20,000 links to simulated 5760 x 4092 files, and on betagal
if there is DATA. Times are taken in the browser, from an event to the frame that shows its result.
"""

import argparse
import compileall
import logging
import re
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import gpupick
from benchmarks.accuracy.sets import labelled_sets
from benchmarks.speed.workloads import workloads
from gpupick.backends import open_backend
from gpupick.gui.opening import Setup
from gpupick.gui.workbench import Workbench
from gpupick.particles.acquisition import Acquisition, micrographs_star
from tests.gui.browsers import chromium
from tests.gui.browsing import ROOT, Tab, served
from tests.gui.working import choose, classified, distance_px, finished

N_LISTED, N_CLICKS = 20_000, 15

# A message that is posted in a frame's last callback arrives once the frame has been drawn.
_CLOCKS = """(() => {
  const drawn = (act) => requestAnimationFrame(() => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = act;
    port2.postMessage(null);
  });
  window.clocks = { pointerup: [], click: [], input: [], wheel: [], learned: [] };
  let clicked = null;
  for (const type of ["pointerup", "click", "input", "wheel"]) {
    addEventListener(type, ({ timeStamp }) => {
      if (type === "pointerup") clicked = timeStamp;
      drawn(() => clocks[type].push(performance.now() - timeStamp));
    }, { capture: true });
  }
  const status = document.querySelector("#status");
  new MutationObserver(() => {
    if (status.dataset.status !== "settled" || clicked === null) return;
    clocks.learned.push(performance.now() - clicked);
    clicked = null;
  }).observe(status, { attributes: true });
})()"""


def correct(tab: Tab, n_clicks: int) -> dict[str, list[float]]:
    """On three micrographs, cross out picks and mark peaks that are none, so that each trains."""
    for i in range(n_clicks):
        if i and i % 5 == 0:
            tab.press("ArrowRight")
        picks = tab.settle().picks()
        peaks = tab.ask("store.peaks.candidates.map((peak) => peak.points[0])")
        diameter_px = tab.ask("store.peaks.diameter")
        missed = [xy for xy in peaks[len(picks) :] if distance_px(picks, [xy]) > diameter_px]
        tab.click(*((missed[0],) if missed and i % 2 else (picks[-1 - i], "right")))
        time.sleep(1)  # asking whether it has settled would take a share of the cores
    tab.settle()
    for i in range(n_clicks):
        tab.press("[]"[i % 2])
        tab.window.scroll(-100)
        time.sleep(0.15)
    tab.press("0")
    return _taken(tab)


def sort_and_filter(tab: Tab) -> dict[str, list[float]]:
    """Sort by every column both ways, and type a name and a range, with the plot beside them."""
    tab.click_on("#views label", "Data set")
    tab.window.page.select_option("#plot-x", "defocus")
    tab.window.page.select_option("#plot-y", "fit")
    tab.window.page.select_option("#range-of", "defocus")
    time.sleep(1)
    _taken(tab)
    for index in range(8):
        for _ in range(2):
            tab.click_on("#heads button", index=index)
            time.sleep(0.3)
    sorting = _taken(tab)["click"]
    for box, text in (("#search", "m012"), ("#range-to", "2.1")):
        tab.click_on(box)
        for key in (*text, *["Backspace"] * len(text)):
            tab.press(key)
            time.sleep(0.3)
    filtering = _taken(tab)["input"]
    tab.click_on("#views label", "Micrograph")
    return {"Sorting the table": sorting, "Filtering it": filtering}


def _taken(tab: Tab) -> dict[str, list[float]]:
    emptied = "Object.entries(clocks).map(([name, times]) => [name, times.splice(0)])"
    return dict(tab.evaluate(emptied))


def browser_mb(tab: Tab) -> float:
    """Return the memory of all its processes, with shared pages counted once."""
    session = tab.window.page.context.browser.new_browser_cdp_session()
    processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(_proc_mb(process["id"], "smaps_rollup", "Pss") for process in processes)


def _proc_mb(pid: int, file: str, name: str) -> float:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(re.search(rf"^{name}:\s*(\d+)", text, re.M)[1]) * 1024 / 1e6


def show(what: str, times_ms: list[float], target: str) -> None:
    median, worst = statistics.median(times_ms), max(times_ms)
    print(f"  {what}: median {median:.0f} ms, worst {worst:.0f} ms (target {target})", flush=True)


def measure(browser, micrographs: Path, n_clicks: int, n_browsed: int) -> None:
    print(micrographs)
    with tempfile.TemporaryDirectory() as out:
        tab, start = Tab(browser, "about:blank", 1440, 900), time.perf_counter()
        with served(micrographs, "--out", out) as server:
            tab.window.goto(server.url)
            tab.window.page.wait_for_selector("#picture[width]")
            print(
                f"  Command to first micrograph: {time.perf_counter() - start:.2f} s (target 2.5)"
            )
            tab.settle().box(".row")
            print(f"  Command to first picks: {time.perf_counter() - start:.1f} s", flush=True)
            tab.evaluate(_CLOCKS)
            clocks = correct(tab, n_clicks)
            show("Click to new picks", clocks["learned"], "600")
            show("Click to mark", clocks["pointerup"], "50")
            show("Threshold", clocks["input"], "50")
            show("Zoom", clocks["wheel"], "none")
            for what, times_ms in sort_and_filter(tab).items():
                show(what, times_ms, "100")
            if n_browsed:
                n_counted = tab.ask("store.state.survey.counted")
                time.sleep(seconds := n_browsed / 50)
                rate = (tab.ask("store.state.survey.counted") - n_counted) / seconds
                print(f"  The table fills with {rate:.0f} micrographs a second")
                tab.click_on(".row")
                start = time.perf_counter()
                for _ in range(n_browsed):
                    tab.press("ArrowRight")
                    tab.settle()
                each_ms = 1000 * (time.perf_counter() - start) / n_browsed
                print(f"  Browsing {n_browsed}, each until its picks show: {each_ms:.0f} ms each")
            peak_mb = _proc_mb(server.pid, "status", "VmHWM")
            print(f"  Server's peak memory: {peak_mb:.0f} MB (target 800)")
            print(f"  Browser's memory: {browser_mb(tab):.0f} MB")
        tab.window.close()


def as_ctf_list(folder: Path, path: Path) -> Path:
    rng, listed = np.random.default_rng(0), {}
    for file in sorted(folder.iterdir()):
        ctf = {"rlnDefocusU": rng.uniform(5e3, 3e4), "rlnCtfMaxResolution": rng.uniform(3, 9)}
        listed[str(file)] = Acquisition({}, {name: f"{value:.2f}" for name, value in ctf.items()})
    path.write_bytes(micrographs_star(listed))
    return path


def keep_all_classes_but_one(data: Path, scratch: Path) -> None:
    """Reject each class in turn on train/, and score the model on test/."""
    logging.getLogger("gpupick").setLevel(logging.ERROR)
    (s,) = labelled_sets(["betagal"], data, None, scratch, open_backend("auto"))
    setup = Setup(
        [str(s.folder / "train")], s.micrographs("train"), scratch / "work", head_start_s=0
    )

    def f1() -> float:
        return s.score(s.pick(gpupick.Model.load(setup.out / "model.npz"), s.images))["f1"]

    with closing(Workbench(setup)) as bench:
        classes, scores, counts = classified(bench), [], []
        print(f"betagal, {len(classes)} classes: F1 {f1():.3f} at first")
        for rejected in classes:
            act = choose(bench, dict.fromkeys(classes, "kept") | {rejected: "rejected"})
            result = finished(bench, "comparing")["comparing"]["result"]
            scores.append(f1())
            counts.append(result["after"])
            bench.set_undone(act, True)
            finished(bench)
    print(f"  With one rejected: F1 {min(scores):.3f} to {max(scores):.3f} (target: 0.01 less)")
    print(f"  {result['before']} picks become {min(counts)} to {max(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="The folder that holds particles/betagal")
    parser.add_argument("--browse", type=int, default=100, help="How many to browse")
    parser.add_argument("--work", type=Path, help="Keeps the simulated files between runs")
    parser.add_argument("--tiny", action="store_true", help="Only check that this script runs")
    given = parser.parse_args()
    n_listed, n_clicks, n_browsed = (5, 2, 2) if given.tiny else (N_LISTED, N_CLICKS, given.browse)
    compileall.compile_dir(ROOT / "gpupick", quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as temporary:
        with chromium() as browser:
            workload = workloads(given.work or Path(temporary), given.tiny)["round"]
            listed = as_ctf_list(workload.files(n_listed), Path(temporary, "micrographs_ctf.star"))
            if given.data:
                measure(browser, given.data / "particles/betagal/train", n_clicks, 0)
            measure(browser, listed, n_clicks, n_browsed)
        if given.data:
            keep_all_classes_but_one(given.data, Path(temporary))


if __name__ == "__main__":
    main()
