from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from gpupick.errors import InputError, UsageError
from gpupick.simulation import (
    SHAPES,
    DensityMap,
    Specimen,
    ctf,
    project_map,
    simulate,
    view_rotations,
)

SMALL = Specimen(shape_yx=(201, 317), count=9)
NOISELESS = replace(SMALL, count=1, snr=1e8)


def gaussian_map(centre_xyz=(0, 0, 0), sigma_xyz=(8, 8, 8), voxel_size_angstrom=3.0):
    z, y, x = np.mgrid[-25:26, -22:22, -23:24] * voxel_size_angstrom
    offsets = (np.stack([x, y, z], axis=-1) - centre_xyz) / sigma_xyz
    return DensityMap(np.exp(-0.5 * (offsets**2).sum(axis=-1)), voxel_size_angstrom)


def centre_and_axis(weight):
    xy = np.indices(weight.shape)[::-1].reshape(2, -1)
    weight = weight.ravel().clip(0).astype(float)
    axis = np.linalg.eigh(np.cov(xy, aweights=weight))[1][:, -1]
    return np.average(xy, axis=1, weights=weight), np.degrees(np.arctan2(axis[1], axis[0]))


def test_a_seed_fixes_the_micrograph():
    image = simulate(SMALL, 3).image
    assert (image.shape, image.dtype) == (SMALL.shape_yx, np.float32)
    assert_array_equal(image, simulate(SMALL, 3).image)
    assert not np.array_equal(image, simulate(SMALL, 4).image)


@pytest.mark.parametrize("particle", [*SHAPES, gaussian_map()])
def test_a_particle_is_dark_and_its_centre_of_mass_is_the_truth(particle):
    # In focus there are no fringes to wrap around or to leave the image.
    micrograph = simulate(replace(NOISELESS, particle=particle, defocus_um=0), 5)
    assert -micrograph.image.min() > 10 * micrograph.image.max()
    darkness = -micrograph.image - 0.002 * np.ptp(micrograph.image)
    assert_allclose(centre_and_axis(darkness)[0], micrograph.particles.xy[0], atol=0.1)


@pytest.mark.parametrize("particle", ["elongated", gaussian_map(sigma_xyz=(7, 7, 22))])
@pytest.mark.parametrize("seed", range(3))
def test_the_angle_is_the_direction_of_the_long_axis(particle, seed):
    specimen = replace(NOISELESS, particle=particle, top_view_share=0, defocus_um=0)
    micrograph = simulate(specimen, seed)
    _, axis_deg = centre_and_axis(-micrograph.image - 0.05 * np.ptp(micrograph.image))
    assert abs((axis_deg - micrograph.particles.angle_deg[0] + 90) % 180 - 90) < 5


def test_views_are_uniform_unless_side_views_are_preferred():
    many = replace(SMALL, shape_yx=(301, 403), diameter_angstrom=24, count=1000)
    assert_allclose(simulate(many).is_top_view.mean(), 1 - np.cos(np.pi / 6), atol=0.03)
    preferred = simulate(replace(many, top_view_share=0.05))
    assert_allclose(preferred.is_top_view.mean(), 0.05, atol=0.02)
    assert np.abs(preferred.tilt_deg[~preferred.is_top_view] - 90).max() < 30


@pytest.mark.parametrize("seed", range(3))
def test_nothing_overlaps_or_leaves_the_image_in_a_crowd(seed):
    specimen = Specimen((401, 523), count=95, contaminants=4, large_contaminants=1)
    micrograph = simulate(specimen, seed)
    xy = np.r_[micrograph.particles.xy, micrograph.contaminant_xy]
    radius = np.r_[np.full(95, specimen.diameter_px), micrograph.contaminant_diameter_px] / 2
    assert len(xy) == 100
    assert (pdist(xy) >= pdist(radius[:, None], lambda a, b: a[0] + b[0])).all()
    assert (xy >= radius[:, None]).all() and (xy <= [522, 400] - radius[:, None]).all()


@pytest.mark.parametrize("pixel_size_angstrom", [1.7, 4.0, 6.1])
@pytest.mark.parametrize("count", [4, 12])
def test_snr_means_the_same_at_any_pixel_size_and_crowding(pixel_size_angstrom, count):
    side = round(1500 / pixel_size_angstrom)
    specimen = Specimen((side, side + 7), pixel_size_angstrom, particle="hollow", count=count)
    noise = simulate(replace(specimen, snr=0)).image
    signal = simulate(specimen).image - noise
    power = np.sum(signal**2) / (count * np.pi * specimen.diameter_px**2 / 4)
    # In focus the ice all but vanishes, which leaves the shot noise.
    shot_noise = simulate(replace(specimen, snr=0, defocus_um=0)).image
    variance_at_4_angstrom = shot_noise.var() * (pixel_size_angstrom / 4) ** 2
    assert_allclose(power / variance_at_4_angstrom, specimen.snr, rtol=0.12)


def test_a_focal_pair_shares_its_layout_but_not_its_shot_noise():
    near, far = (simulate(replace(SMALL, defocus_um=um), 1) for um in (0.5, 3))
    assert_array_equal(near.particles.xy, far.particles.xy)
    assert_array_equal(near.tilt_deg, far.tilt_deg)
    assert abs(np.corrcoef(near.image.ravel(), far.image.ravel())[0, 1]) < 0.2


@pytest.mark.parametrize("particle", SHAPES)
def test_contaminants_are_darker_than_particles(particle):
    micrograph = simulate(replace(SMALL, particle=particle, contaminants=3, snr=100))
    y, x = np.indices(SMALL.shape_yx)

    def disc_means(centres):
        return [micrograph.image[np.hypot(x - cx, y - cy) < 18].mean() for cx, cy in centres]

    assert max(disc_means(micrograph.contaminant_xy)) < min(disc_means(micrograph.particles.xy))


def test_an_empty_specimen_is_noise():
    micrograph = simulate(replace(SMALL, count=0))
    assert micrograph.particles.xy.shape == micrograph.contaminant_xy.shape == (0, 2)
    assert 1 < micrograph.image.std() < 1.2


def test_the_ctf_starts_at_the_amplitude_contrast_and_first_vanishes_near_20_angstrom_at_2_um():
    frequency = np.linspace(0, 0.07, 7001)
    transfer = ctf(frequency, 2.0)
    assert_allclose(transfer[0], -0.1, rtol=1e-6)
    assert_allclose(1 / frequency[np.argmax(transfer > 0)], 20.16, atol=0.03)


@pytest.mark.parametrize("pixel_size_angstrom", [1.3, 3.0, 5.2])
def test_a_map_is_projected_with_its_mass_where_the_rotation_puts_it(pixel_size_angstrom):
    rotation = view_rotations(25, 70, 130)[0]
    lump_xyz, box_px = (12, -18, 21), round(150 / pixel_size_angstrom)
    image = project_map(gaussian_map(lump_xyz), rotation, pixel_size_angstrom, box_px, (0.3, -0.4))
    expected_xy = box_px // 2 + (rotation @ lump_xyz)[:2] / pixel_size_angstrom + [0.3, -0.4]
    assert_allclose(centre_and_axis(image)[0], expected_xy, atol=0.05)
    assert_allclose(image.sum() * pixel_size_angstrom**2, (2 * np.pi * 8**2) ** 1.5, rtol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 500}, "do not fit"),
        ({"count": -1}, "count is -1"),
        ({"snr": np.nan}, "snr is nan"),
        ({"pixel_size_angstrom": 0}, "pixel_size_angstrom is 0"),
        ({"diameter_angstrom": 4000}, "1000.0 px across"),
        ({"particle": "cube"}, "'cube'"),
        ({"top_view_share": 5}, "top_view_share is 5"),
    ],
)
def test_impossible_settings_are_refused_by_name(change, message):
    with pytest.raises(UsageError, match=message):
        simulate(replace(SMALL, **change))


@pytest.mark.parametrize(
    ("density", "voxel_size_angstrom", "message"),
    [
        (np.ones((3, 5)), 1, "3-D"),
        (np.full((3, 5, 7), np.nan), 1, "NaN"),
        (np.zeros((3, 5, 7)), 1, "no positive"),
        (np.ones((3, 5, 7)), 0, "voxel size is 0"),
    ],
)
def test_unusable_maps_are_refused(density, voxel_size_angstrom, message):
    with pytest.raises(InputError, match=message):
        DensityMap(density, voxel_size_angstrom)
