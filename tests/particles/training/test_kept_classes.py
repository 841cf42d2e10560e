from pathlib import Path

import numpy as np
import pytest

import gpupick
from gpupick.formats import Picks, find_micrographs
from gpupick.formats.picks import CLASS_NUMBER
from gpupick.particles.training.labels import Pooled, read_marks
from gpupick.particles.training.options import TrainingOptions
from tests import support

XY = np.c_[np.arange(20.0) * 11 + 30, np.arange(20.0) * 7 + 50]
NUMBERS = np.array([1, 2, 5, 7] * 5)


def marks(labels, keep_classes, negatives=None):
    micrographs = find_micrographs("mics").micrographs
    return read_marks(labels, negatives, micrographs, TrainingOptions(), keep_classes)


def write_relion_particles():
    rows = "".join(
        f"mics/m1.mrc {x} {y} 10 -15 {k} 1\n" for (x, y), k in zip(XY, NUMBERS, strict=True)
    )
    Path("run_it025_data.star").write_text(
        "data_optics\nloop_\n_rlnOpticsGroup\n_rlnMicrographPixelSize\n_rlnImagePixelSize\n1 5 20\n"
        "data_particles\nloop_\n_rlnMicrographName\n_rlnCoordinateX\n_rlnCoordinateY\n"
        "_rlnOriginXAngst\n_rlnOriginYAngst\n_rlnClassNumber\n_rlnOpticsGroup\n" + rows
    )
    return Path("run_it025_data.star")


def test_relions_classes_become_labels_and_mistakes_at_their_refined_centres(project):
    found, is_kept = marks(write_relion_particles(), [1, 5]), np.isin(NUMBERS, [1, 5])
    assert list(found.labels) == list(found.mistakes) == [1]
    np.testing.assert_allclose(found.label_xy[1], XY[is_kept] + (-2, 3))
    np.testing.assert_allclose(found.mistake_xy[1], XY[~is_kept] + (-2, 3))


def test_plain_labels_and_negatives_count_beside_the_classes(project):
    clicks = support.save_labels(Path("clicks/m1.star"), [(300, 300)])
    found = marks(Pooled((clicks, write_relion_particles())), {1, 2, 7}, [None, [[9, 8]], None])
    assert [len(found.label_xy[1]), len(found.mistake_xy[1])] == [16, 6]
    assert [300, 300] in found.label_xy[1].tolist() and [9, 8] in found.mistake_xy[1].tolist()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("--keep-classes 1", "give those as --labels"),
        ("--labels labels --keep-classes 1", "no pick has a class"),
        ("--labels run_it025_data.star --keep-classes 1,3", "--keep-classes among 1, 2, 5, 7"),
        ("--labels run_it025_data.star --keep-classes 0", "is in class 0"),
        ("--labels run_it025_data.star --keep-classes 2,", "5 labels belong"),
        ("--labels run_it025_data.star --keep-classes 1-3", "'1-3' is not a valid integer"),
    ],
)
def test_classes_that_cannot_be_kept_are_refused(project, call, said):
    write_relion_particles()
    result = support.run("train", "mics", *call.split(), "--out", "m.npz")
    assert result.exit_code and said in result.stderr


def test_model_learns_the_kept_view_from_a_sample_and_leaves_the_other():
    def field(seed):
        """Return top views beside side views."""
        top, side = (
            support.micrograph(seed + share, particle="barrel", top_view_share=share, snr=1.0)
            for share in (1, 0)
        )
        width = top.image.shape[1]
        xy = np.r_[top.particles.xy, np.add(side.particles.xy, (width, 0))]
        return np.hstack([top.image, side.image]), Picks.at(xy), width

    images, picks, (width, _) = zip(field(0), field(2), strict=True)
    classes = gpupick.classify(images, picks, 30, n_classes=5, sample=120)
    sample = Picks.joined(classes.picks)
    n_side_views = np.bincount(sample.column(CLASS_NUMBER), sample.xy[:, 0] > width)[1:]
    keep = np.flatnonzero(n_side_views > classes.counts / 2) + 1
    model = gpupick.train(
        images, classes.picks, keep_classes=keep, diameter_px=30, backend="cpu", **support.QUICK
    )
    is_side_view = gpupick.Picker(model, "cpu").pick(field(4)[0]).xy[:, 0] > width
    assert is_side_view.sum() == pytest.approx(45, abs=6) and (~is_side_view).sum() <= 2
