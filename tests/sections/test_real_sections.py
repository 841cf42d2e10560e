"""The defaults on the public Drosophila sections, judged by the data's own scorer."""

import json
import subprocess
import sys

import pytest

from gpupick import sections
from tests.support import run

pytestmark = pytest.mark.shared_data


@pytest.mark.parametrize(
    ("kind", "training", "least"),
    [
        ("membranes", [], 0.79),
        ("synapses", [], 0.85),
        ("membranes", None, 0.71),
    ],
)
def test_held_out_sections_reach_their_targets(kind, training, least, shared_data, tmp_path):
    """Each bound lies about 0.05 below the manual's figure, so only a real loss fails."""
    data, model = shared_data / "sections", []
    if training is not None:
        model, labels = ["--model", tmp_path / "model.npz"], [f"--{kind}", data / f"train_{kind}"]
        run("sections", "train", data / "train", *labels, *training, "--out", model[1])
    whole_curve = ["--threshold", 0] * (kind == "synapses")
    run("sections", "detect", data / "test", *model, *whole_curve, "--out", tmp_path)
    scorer = [sys.executable, shared_data.parent / "tools" / "score_sections.py"]
    scores = json.loads(subprocess.check_output([*scorer, kind, tmp_path, data / f"test_{kind}"]))
    figure = scores["f1" if kind == "membranes" else "ap"]
    assert figure >= least
    truth = f"--{kind}", data / f"test_{kind}"
    own = run("sections", "evaluate", tmp_path, "--images", data / "test", *truth).output
    assert f"{'F1' if kind == 'membranes' else 'Average precision'} {figure:.3f}" in own


def test_detect_writes_the_synapses_and_not_every_candidate(shared_data, tmp_path):
    data, model = shared_data / "sections", tmp_path / "model.npz"
    run("sections", "train", data / "train", "--synapses", data / "train_synapses", "--out", model)
    run("sections", "detect", data / "test", "--model", model, "--out", tmp_path / "out")
    written = sections.score_synapses(tmp_path / "out", data / "test_synapses", data / "test").at()
    assert written.n_labels == 20
    assert written.recall >= 0.8 and written.precision >= 0.5
