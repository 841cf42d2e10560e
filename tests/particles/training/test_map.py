from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import gpupick
from gpupick.cli import relion
from gpupick.formats import write_star
from gpupick.formats.images.mrc import write_mrc
from gpupick.particles import training
from gpupick.simulation import DensityMap
from gpupick.simulation.shapes import _beads_xyz
from tests.support import f1, micrograph, pick, run

TRAIN = "train mics --map map.mrc --diameter 150A --out m.npz --trees 20 --features 200"


def globular_map():
    """The simulated particle, blurred, in 6 Å voxels over a solvent that is not 0."""
    offset = np.arange(35) - 17 - 25 * _beads_xyz("globular").T[..., None]
    x, y, z = np.exp(-(offset**2) / 4)
    return np.einsum("nz,ny,nx->zyx", z, y, x).astype(np.float32) + 7


def test_a_map_teaches_the_particle_with_no_labels(project):
    write_mrc("map.mrc", globular_map(), 6)
    assert "projections" in run(*TRAIN.split(), "--defocus", 1.5).output
    assert f1(pick(gpupick.Model.load("m.npz"), micrograph(7).image), micrograph(7)) > 0.9


def test_the_map_gives_the_diameter_and_faint_crowded_particles_are_not_left(tmp_path):
    write_mrc(tmp_path / "map.mrc", globular_map(), 6)
    made = [micrograph(seed, snr=0.014, count=110) for seed in range(12)]
    images, unseen = [one.image for one in made[:4]], made[4:]  # one image's count varies by 8
    model = gpupick.train(images, map=tmp_path / "map.mrc", pixel_size_angstrom=5, backend="cpu")
    assert model.diameter_angstrom == pytest.approx(150, rel=0.1)
    assert np.mean([len(pick(model, one.image)) / len(one.particles) for one in unseen]) > 0.7


@pytest.mark.parametrize(("core", "noise_sd"), [(1, 0), (6, 0), (1, 0.2)])
def test_neither_a_dense_core_nor_noisy_solvent_changes_a_maps_extent(core, noise_sd):
    radius = 4 * np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0)
    density = (radius < 60) * np.where(radius < 25, core, 1.0)
    noise = gaussian_filter(np.random.default_rng(0).normal(size=density.shape), 1.5)
    density += noise_sd * noise / noise.std()
    assert DensityMap(density, 4).longest_extent_angstrom() == pytest.approx(120, rel=0.1)


@pytest.mark.parametrize(
    ("density", "voxel_size", "words", "message"),
    [
        (globular_map(), 0, "", "give --map-voxel-size"),
        (globular_map()[17], 6, "", "is 35 x 35 x 1 voxels"),
        (np.zeros((9, 9, 9), "f4"), 6, "", "map.mrc: the map has no positive voxel"),
        (globular_map(), 6, "--labels labels", "not both"),
        (globular_map(), 6, "--defocus 15000", "not in Å"),
        (globular_map(), 6, "--map none.mrc", "none.mrc: no such file"),
        (globular_map(), 6, "--map labels/m0.star", "m0.star: is"),
    ],
)
def test_unusable_maps_are_refused_with_the_cause(project, density, voxel_size, words, message):
    write_mrc("map.mrc", density, voxel_size)
    call = TRAIN.replace("--map map.mrc", "") if "--map" in words else TRAIN
    assert message in run(*call.split(), *words.split()).output
    assert not Path("m.npz").exists()


def test_a_relion_job_trains_from_its_3d_reference_and_again_when_that_changes(
    project, monkeypatch
):
    maps, train = [], training.train

    def quick(*inputs, **options):
        maps.append(options["map"])
        return train(*inputs, trees=20, features=200, **options)

    monkeypatch.setattr(training, "train", quick)
    write_star("mics.star", {"micrographs": {"rlnMicrographName": ["mics/m0.mrc", "mics/m1.mrc"]}})
    call = "--o job/ --in_mics mics.star --in_3dref map.mrc --diameter 150A"
    for solvent in (0, 1):
        write_mrc("map.mrc", globular_map() + solvent, 6)
        relion.main(call.split())
        relion.main(call.replace("3dref", "3Dref").split())  # as the CCP-EM pipeliner spells it
    assert maps == ["map.mrc"] * 2
    model = gpupick.Model.load("job/model.npz")
    assert f1(pick(model, micrograph(7).image), micrograph(7)) > 0.9


def test_a_truncated_map_is_refused(project):
    write_mrc("map.mrc", globular_map(), 6)
    Path("map.mrc").write_bytes(Path("map.mrc").read_bytes()[:9000])
    assert "truncated" in run(*TRAIN.split()).output


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((200, 230)), "blank or masked"),
        (micrograph(0).image[:31, :31], "nothing like the map"),
    ],
)
def test_micrographs_with_no_match_at_all_are_refused(tmp_path, image, message):
    write_mrc(tmp_path / "map.mrc", globular_map(), 6)
    with pytest.raises(gpupick.InputError, match=message):
        gpupick.train(
            image, map=tmp_path / "map.mrc", diameter_px=30, pixel_size_angstrom=5, backend="cpu"
        )
