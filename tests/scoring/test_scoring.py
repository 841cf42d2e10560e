import runpy

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpupick.scoring import centring_error_px, match, precision_recall, worst_recall

SHAPE_YX = (201, 317)
DIAMETER_PX = 30


def judge(pick_xy, score, label_xy, doubtful_xy=()):
    return match(pick_xy, score, label_xy, SHAPE_YX, DIAMETER_PX, doubtful_xy)


def test_the_higher_score_claims_the_nearest_free_label():
    matching = judge([[50, 50], [53, 50], [51, 50]], [0.5, 0.9, 0.1], [[58, 50], [50, 50]])
    assert matching.label_index.tolist() == [0, 1, -1]
    assert matching.is_false.tolist() == [False, False, True]
    assert matching.found(0.9).tolist() == [False, True]
    assert matching.missed(0.9).tolist() == [True, False]


def test_a_label_is_claimed_from_up_to_a_third_of_a_diameter():
    matching = judge([[56, 58], [110.01, 100]], [1, 1], [[50, 50], [100, 100]])
    assert matching.is_true.tolist() == [True, False]


def test_the_border_and_doubtful_objects_count_neither_way():
    picks = [[31, 50], [100, 171], [200, 100], [286, 100], [29, 120]]
    matching = judge(picks, np.ones(5), [[29, 50], [30, 120]], doubtful_xy=[[205, 100]])
    assert matching.is_true.tolist() == [False, False, False, False, True]
    assert matching.is_false.tolist() == [False, False, False, True, False]
    assert matching.label_counts.tolist() == [False, True]


def test_micrographs_are_pooled_and_tied_scores_form_one_step():
    first = judge([[53, 54], [150, 150]], [0.9, 0.5], [[50, 50], [250, 50]])
    second = judge([[70, 70], [150, 150]], [0.5, 0.2], [[70, 70]])
    curve = precision_recall([first, second])
    assert_allclose(curve.precision, [1, 2 / 3, 1 / 2])
    assert_allclose(curve.recall, [1 / 3, 2 / 3, 2 / 3])
    assert_allclose(curve.average_precision, 1 / 3 + 2 / 9)
    assert_allclose([curve.best.threshold, curve.best.f1], [0.5, 2 / 3])
    assert_allclose([curve.at(0.6).precision, curve.at(0.6).recall], [1, 1 / 3])
    assert curve.at(0.95).f1 == 0
    assert_allclose(centring_error_px([first, second]), np.sqrt(25 / 2))
    assert_allclose(centring_error_px([first, second], 0.6), 5)


@pytest.mark.parametrize(("picks", "labels"), [([], []), ([[50, 50]], []), ([], [[50, 50]])])
def test_no_picks_or_no_labels_score_zero(picks, labels):
    matching = judge(picks, np.ones(len(picks)), labels)
    curve = precision_recall([matching])
    assert curve.average_precision == curve.best.f1 == curve.at().precision == 0
    assert worst_recall([matching]) == 0
    assert np.isnan(centring_error_px([matching]))


def test_worst_recall_is_that_of_a_micrograph_with_ten_labels_clear_of_the_border():
    labels = [[40 + 25 * i, 100] for i in range(10)]
    most = judge(labels[:8], np.arange(8), labels)
    few = judge(labels[:3], np.ones(3), [*labels[:9], [20, 100]])
    whole = judge(labels, np.ones(10), labels)
    assert worst_recall([whole, most, few]) == 0.8
    assert worst_recall([whole, most, few], [1, 5, 1]) == 0.3
    assert worst_recall([few, judge([], [], labels[:3])]) == 0.25


def write_star(path, rows):
    columns = ["CoordinateX", "CoordinateY", "AutopickFigureOfMerit"][: rows.shape[1]]
    header = "data_\n\nloop_\n" + "\n".join(f"_rln{column}" for column in columns)
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, rows, fmt="%.4f", header=header, comments="")


@pytest.mark.shared_data
@pytest.mark.parametrize("seed", range(12))
def test_figures_agree_with_the_independent_script(seed, shared_data, tmp_path):
    score = runpy.run_path(str(shared_data.parent / "tools" / "score.py"))["score"]
    rng = np.random.default_rng(seed)
    matchings = []
    for name in "ab":
        # A coarse grid makes ties of score and of distance, and pairs exactly at the radius.
        labels, doubtful, picks = (
            rng.integers(0, [64, 41], (n, 2)) * 5.0 for n in (200, 15, 100 + 40 * seed)
        )
        scores = rng.integers(0, 20, len(picks)) / 4
        mrcfile.write(tmp_path / f"{name}.mrc", np.zeros(SHAPE_YX, np.float32))
        write_star(tmp_path / "picks" / f"{name}.star", np.c_[picks, scores])
        write_star(tmp_path / "labels" / f"{name}.star", labels)
        write_star(tmp_path / "doubtful" / f"{name}.star", doubtful)
        matchings.append(judge(picks, scores, labels, doubtful))
    curve = precision_recall(matchings)
    figures = {"ap": curve.average_precision, "best_f1": curve.best.f1}
    figures |= {name: getattr(curve.at(), name) for name in ("precision", "recall", "f1")}
    figures["worst_recall"] = worst_recall(matchings)
    assert {name: round(value, 3) for name, value in figures.items()} == score(
        tmp_path / "picks", tmp_path / "labels", tmp_path, DIAMETER_PX, tmp_path / "doubtful"
    )
