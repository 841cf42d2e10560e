"""Projections of a 3-D density map."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpupick.errors import InputError

_OUTLINE_VOXELS = 40  # per side; coarse enough to smooth the solvent's noise
# Protein is density above both that noise and a share of the peak density. Its outline is drawn at
# half its median density. Specks with less than the same share of the main part's mass are dropped.
_NOISE_DEVIATIONS, _PROTEIN_SHARE = 6.0, 0.1


@dataclass(frozen=True, eq=False)
class DensityMap:
    """A (z, y, x) density, positive in protein and near 0 in solvent, centred on `shape // 2`."""

    density: NDArray[np.floating]
    voxel_size_angstrom: float

    def __post_init__(self) -> None:
        if self.density.ndim != 3:
            raise InputError(f"the map has shape {self.density.shape}; give a 3-D density")
        if not np.isfinite(self.density).all():
            raise InputError("the map holds NaN or infinite voxels; replace them with 0")
        if not (self.density > 0).any():
            raise InputError("the map has no positive voxel; protein must be above 0")
        if not 0 < self.voxel_size_angstrom < np.inf:
            raise InputError(
                f"the map's voxel size is {self.voxel_size_angstrom}; give a size above 0 Å"
            )

    def longest_extent_angstrom(self) -> float:
        """Return the protein's greatest length along any of its principal axes."""
        from scipy import ndimage

        coarse = self.coarsened(
            self.voxel_size_angstrom * max(self.density.shape) / _OUTLINE_VOXELS
        )
        density, peak = coarse.density, coarse.density.max()
        noise = _NOISE_DEVIATIONS * np.median(np.abs(density))
        protein = density[density > np.clip(noise, _PROTEIN_SHARE * peak, peak / 2)]
        part = ndimage.label(density > np.median(protein) / 2)[0]
        mass = np.bincount(part.ravel(), (density * (part > 0)).ravel())
        zyx = np.argwhere((mass > _PROTEIN_SHARE * mass.max())[part])
        axes = np.linalg.svd(zyx - zyx.mean(axis=0), full_matrices=False)[2]
        return float((np.ptp(zyx @ axes.T, axis=0).max() + 1) * coarse.voxel_size_angstrom)

    def coarsened(self, voxel_size_angstrom: float) -> Self:
        """Return the map with voxels at least this large, smoothed against aliasing."""
        from scipy import ndimage

        step = voxel_size_angstrom / self.voxel_size_angstrom
        if step <= 1:
            return self
        smooth = ndimage.gaussian_filter(
            self.density.astype(np.float32), np.sqrt(step**2 - 1) / 2, mode="constant"
        )
        centre = np.array(smooth.shape) // 2
        reach = np.ceil(centre / step).astype(int)
        coarse = ndimage.affine_transform(
            smooth, np.eye(3) * step, centre - reach * step, tuple(2 * reach + 1), order=1
        )
        return type(self)(coarse, voxel_size_angstrom)


def project_map(
    density_map: DensityMap,
    rotation: NDArray[np.float64],
    pixel_size_angstrom: float,
    box_px: int,
    shift_xy: tuple[float, float] = (0, 0),
) -> NDArray[np.float32]:
    """Return a (box_px, box_px) projection, centred `shift_xy` from pixel `box_px // 2`.

    `rotation` (3, 3) takes the map's x, y, z to column, row, beam. Values are density × Å, summed
    as deep as the box is wide. For many views, pass a map that is already `coarsened`.
    """
    from scipy import ndimage

    density_map = density_map.coarsened(pixel_size_angstrom)
    density = density_map.density.astype(np.float32, copy=False)
    voxels_per_px = pixel_size_angstrom / density_map.voxel_size_angstrom
    reach = int(np.ceil(box_px / 2 * voxels_per_px))
    to_map_zyx = rotation.T[::-1, ::-1]
    centre_zyx = reach + np.array([0, shift_xy[1], shift_xy[0]]) * voxels_per_px
    offset = np.array(density.shape) // 2 - to_map_zyx @ centre_zyx
    rotated = ndimage.affine_transform(density, to_map_zyx, offset, (2 * reach + 1,) * 3, order=1)
    projection = rotated.sum(axis=0) * np.float32(density_map.voxel_size_angstrom)
    corner = reach - box_px // 2 * voxels_per_px
    return ndimage.affine_transform(projection, np.eye(2) * voxels_per_px, corner, (box_px, box_px))
