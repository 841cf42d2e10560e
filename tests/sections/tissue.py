"""Made-up tissue: cells with dark walls, synapses on some walls, and dark granules inside."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from gpupick import sections
from gpupick.scoring import precision_recall
from gpupick.scoring.regions import match_regions, pixel_agreement
from tests import support


class Tissue(NamedTuple):
    image: np.ndarray
    membranes: np.ndarray
    synapses: np.ndarray
    synapse_xy: np.ndarray
    granule_xy: np.ndarray


@functools.cache
def tissue(seed, shape_yx=(263, 341), zoom=1):
    rng = np.random.default_rng(seed)
    cells = cKDTree(rng.random((shape_yx[0] * shape_yx[1] // 2500, 2)) * shape_yx)
    places = (np.moveaxis(np.indices(np.multiply(shape_yx, zoom)), 0, -1) + 0.5) / zoom - 0.5
    distance, nearest = cells.query(places, 2)
    gap = np.linalg.norm(cells.data[nearest[..., 0]] - cells.data[nearest[..., 1]], axis=-1)
    from_wall = (distance[..., 1] ** 2 - distance[..., 0] ** 2) / (2 * gap)
    tried = rng.integers(12, np.subtract(shape_yx, 12), (3000, 2))
    tried_from_wall = from_wall[tuple((tried * zoom).T)]
    membranes = from_wall < 2.5
    clearance = ndimage.distance_transform_edt(~membranes)[tuple((tried * zoom).T)] / zoom
    synapse_yx, granule_yx = (
        _spread_out(tried[fits], 8) for fits in (tried_from_wall < 0.7, clearance > 13)
    )
    synapses = cKDTree(synapse_yx).query(places)[0] < 7
    granules = cKDTree(granule_yx).query(places)[0] < 5
    clean = ndimage.gaussian_filter(180.0 - 100 * (membranes | synapses | granules), zoom)
    image = (clean + rng.normal(0, 18, clean.shape)).clip(0, 255).astype(np.uint8)
    xy = ((yx[:, ::-1] + 0.5) * zoom - 0.5 for yx in (synapse_yx, granule_yx))
    return Tissue(image, membranes, synapses, *xy)


def _spread_out(points, count):
    kept = points[:1]
    for point in points:
        if np.linalg.norm(kept - point, axis=1).min() > 60:
            kept = np.r_[kept, [point]]
    return kept[:count]


def train(images, **options):
    return sections.train(images, **{"backend": support.backend_named("cpu")} | options)


def detect(image, model, **options):
    return sections.detect(image, model, **{"backend": support.backend_named("cpu")} | options)


@functools.cache
def model_of(kind):
    return train(tissue(0).image, pixel_size_angstrom=40, **{kind: getattr(tissue(0), kind)})


def f1(found, truth):
    return pixel_agreement([(found.mask, truth.membranes)]).f1


def average_precision(found, truth, reach_px=5):
    matching = match_regions(found.xy, found.score, truth.synapses, reach_px)
    return precision_recall([matching]).average_precision


def assert_same(found, expected):
    for name, value in vars(expected).items():
        assert np.any(value)
        np.testing.assert_array_equal(getattr(found, name), value)
