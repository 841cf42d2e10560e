"""How quick class averages are, and how much choosing among them gains on KLH.

    python -m benchmarks.classes [--data ../shared/data]

The labels of train/ stand in for the user's eye: a class is kept if most of it is side views.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from gpupick.formats import find_micrographs, read_labels
from gpupick.formats.picks import CLASS_NUMBER

KLH_DIAMETER_PX = 90
TIMINGS = 3


def gpupick(*arguments) -> float:
    """Run a command, and return its seconds from start to exit."""
    start = time.perf_counter()
    call = [sys.executable, "-m", "gpupick", *map(str, arguments)]
    subprocess.run(call, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def side_view_classes(klh: Path, classes: Path) -> list[int]:
    micrographs = find_micrographs(klh / "train").micrographs
    side, doubtful = (
        read_labels(klh / f"train_{kind}", micrographs).picks for kind in ("labels", "doubtful")
    )
    numbers, votes = [], []
    for micrograph, picks in read_labels(classes, micrographs).picks.items():
        is_side, is_doubtful = (
            cKDTree(truth[micrograph].xy).query(picks.xy)[0] < KLH_DIAMETER_PX / 3
            for truth in (side, doubtful)
        )
        numbers += picks.column(CLASS_NUMBER).tolist()
        votes += np.select([is_side, is_doubtful], [1, 0], -1).tolist()
    return np.flatnonzero(np.bincount(numbers, votes) > 0).tolist()


def klh_f1(data: Path, work: Path, seed: int) -> tuple[float, float]:
    """Return F1 on test/ without labels, and after keeping the classes of side views."""
    klh, given = data / "particles/klh", ("--diameter", f"{KLH_DIAMETER_PX}px", "--seed", seed)
    gpupick("pick", klh / "train", *given, "--out", work / "picks")
    gpupick("classes", work / "picks", "--seed", seed, "--out", work / "classes")
    keep = ",".join(map(str, side_view_classes(klh, work / "classes")))
    chosen = ("--labels", work / "classes", "--keep-classes", keep)
    gpupick("train", klh / "train", *chosen, *given, "--out", work / "kept.npz")
    score = runpy.run_path(str(data.parent / "tools/score.py"))["score"]

    def f1(model: Path) -> float:
        gpupick("pick", klh / "test", "--model", model, "--out", out := work / model.stem)
        truth = klh / "test_labels", klh / "test", KLH_DIAMETER_PX, klh / "test_doubtful"
        return score(out, *truth)["f1"]

    return f1(work / "picks/model.npz"), f1(work / "kept.npz")


def classifying_seconds(data: Path, work: Path) -> float:
    """Return the median time of the whole command on 2,000 of β-galactosidase's labels."""
    betagal = data / "particles/betagal"
    call = ("classes", betagal / "train_labels", "--micrographs", betagal / "train")
    seconds = [gpupick(*call, "--diameter", "27px", "--out", work) for _ in range(1 + TIMINGS)]
    return float(np.median(seconds[1:]))  # the first may compile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        seconds = classifying_seconds(options.data, Path(work, "timed"))
        print(f"Classifying 2,000 picks: {seconds:.1f} s (target: under 4)")
        for seed in range(options.seeds):
            before, after = klh_f1(options.data, Path(work, str(seed)), seed)
            print(f"KLH, seed {seed}: F1 {before:.2f}, then {after:.2f} (target: 0.85)")


if __name__ == "__main__":
    main()
