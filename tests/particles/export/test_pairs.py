from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from gpupick import InputError
from gpupick.formats import read_labels, write_star
from gpupick.imaging.image import open_micrograph
from gpupick.particles.export.phase_correlation import align_pair, first_zero_per_angstrom
from gpupick.simulation import Specimen, ctf, simulate
from tests.support import micrograph, run, save_labels, save_micrograph

PAIR = "pair picks --far far --near near --out carried"


def exposure(seed, defocus_um, shift_xy=(0, 0)):
    """A 701 x 803 view at 3 Å of a larger area, whose contents lie `shift_xy` further on."""
    specimen = Specimen((800, 900), 3, count=90, defocus_um=defocus_um, snr=0.1)
    spectrum = ndimage.fourier_shift(np.fft.fft2(simulate(specimen, seed).image), shift_xy[::-1])
    return open_micrograph(np.fft.ifft2(spectrum).real[50:751, 50:853], 3)


@pytest.mark.parametrize("seed", range(8))
def test_the_shift_of_a_faint_pair_is_found_within_a_pixel(seed):
    shift_xy = np.random.default_rng(seed).uniform(-45, 45, 2)
    found = align_pair(exposure(seed, 2.0), exposure(seed, 0.6, shift_xy), 2.0)
    assert np.hypot(*(found.shift_xy - shift_xy)) < 1


@pytest.mark.parametrize("seed", range(4))
def test_different_areas_are_refused(seed):
    with pytest.raises(InputError, match="do not show the same area"):
        align_pair(exposure(seed, 2.0), exposure(seed + 10, 0.6), 2.0)


def test_fine_pixels_are_binned_and_the_shift_is_still_found_within_one():
    field = np.kron(simulate(Specimen((420, 450), 3, count=25, snr=0.2), 0).image, np.ones((3, 3)))
    noise = np.random.default_rng(0).normal(0, field.std(), (2, 1101, 1203))
    views = field[60:1161, 50:1253], field[83:1184, 13:1216]
    far, near = (open_micrograph(view + own, 1.0) for view, own in zip(views, noise, strict=True))
    assert align_pair(far, near, 2.0).shift_xy == pytest.approx((37, -23), abs=1)


def test_a_blank_exposure_is_refused():
    with pytest.raises(InputError, match="do not show the same area"):
        align_pair(exposure(0, 2.0), open_micrograph(np.ones((701, 803)), 3), 2.0)


@pytest.mark.parametrize("defocus_um", [0.6, 2, 4])
def test_the_band_ends_just_below_the_first_zero(defocus_um):
    limit = first_zero_per_angstrom(defocus_um, 300)
    assert (ctf(np.linspace(0, limit, 99), defocus_um) < 0).all()
    assert ctf(1.02 * limit, defocus_um) > 0


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    """Two pairs whose near exposure shows everything 9 px further right and 14 px higher."""
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1):
        far, near = (micrograph(seed, defocus_um=um).image for um in (2.0, 0.6))
        save_micrograph(f"far/f{seed}.mrc", far[:-14, 9:])
        save_micrograph(f"near/n{seed}.mrc", near[14:, :-9])
        save_labels(Path(f"picks/f{seed}.star"), [(100, 200), (300, 5)])


def carried():
    return {m.name: picks.xy for m, picks in read_labels("carried", None).picks.items()}


def test_picks_move_with_the_image_and_those_that_leave_it_are_dropped(pairs):
    assert run(*PAIR.split(), "--defocus", 2).exit_code == 0
    assert list(carried()) == ["n0", "n1"]
    assert_allclose(carried()["n1"], [[109, 186]])


def test_the_defocus_comes_from_the_list(pairs):
    assert "give --defocus" in run(*PAIR.split()).output
    rows = {"rlnMicrographName": ["far/f0.mrc", "far/f1.mrc"], "rlnDefocusU": ["20000"] * 2}
    write_star("far.star", {"micrographs": rows})
    assert run(*PAIR.replace("--far far", "--far far.star").split()).exit_code == 0
    assert_allclose(carried()["n0"], [[109, 186]])


@pytest.mark.parametrize(
    ("rows", "message"), [(slice(14, None), "the same area"), (slice(None), "must agree")]
)
def test_a_wrong_partner_fails_alone(pairs, rows, message):
    save_micrograph("near/n0.mrc", micrograph(5).image[rows, :-9])
    result = run(*PAIR.split(), "--defocus", 2)
    assert result.exit_code == 1
    assert message in result.output
    assert list(carried()) == ["n1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--defocus 20000", "not in Å"),
        ("--defocus 2 --out picks", "holds the picks themselves"),
        ("--defocus 2 --near far/f0.mrc", "--far has 2 micrographs and --near 3"),
    ],
)
def test_mistaken_calls_write_nothing(pairs, words, message):
    result = run(*PAIR.split(), *words.split())
    assert result.exit_code == 2
    assert message in result.output
    assert not list(Path().rglob("*autopick*"))


@pytest.mark.parametrize("name", ["autopick.star", "n1_autopick.star"])
def test_a_rerun_replaces_only_its_own_files(pairs, name):
    run(*PAIR.split(), "--defocus", 2)
    save_labels(Path("picks/f0.star"), [(50, 60)])
    assert run(*PAIR.split(), "--defocus", 2).exit_code == 0
    assert_allclose(carried()["n0"], [[59, 46]])
    Path("carried", name).write_text("mine")
    result = run(*PAIR.split(), "--defocus", 2)
    assert result.exit_code == 1 and f"{name}: gpupick did not write" in result.stderr
    assert Path("carried", name).read_text() == "mine"


def test_the_list_of_a_pick_run_is_not_replaced(pairs, small_model):
    small_model.save("model.npz")
    run("pick", "far", "--model", "model.npz", "--out", "carried")
    assert run(*PAIR.split(), "--defocus", 2).exit_code == 1
    assert list(carried()) == ["f0", "f1"]
